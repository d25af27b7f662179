"""The judge: a small network that says whether a tile's epithelium looks malignant."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbx_edge.models.slim_cells import in_runs

SHRINK = 2
"""It sees a tile with half the pixels a side, since the shape of a gland tells more than the detail of a nucleus."""

MIDDLE_WIDTH = 112
WIDTH = 512

_MIDDLE_BLOCKS = 12
_NOISE = 10.0
"""In grey levels. It keeps a blank tile's grain from being blown up."""


class JudgeTrunk(nn.Module):
    """The first 13 blocks of a MobileNetV3, on one channel, and a wide layer."""

    def __init__(self, pretrained: nn.Module | None = None) -> None:
        super().__init__()
        from timm.models.mobilenetv3 import mobilenetv3_large_100

        mobile = pretrained or mobilenetv3_large_100()
        blocks = [block for stage in mobile.get_submodule("blocks").children() for block in stage.children()]
        stem = nn.Conv2d(1, 16, 3, 2, 1, bias=False)
        stem.weight.data = mobile.get_parameter("conv_stem.weight").data.sum(dim=1, keepdim=True)
        self.early = nn.Sequential(stem, mobile.get_submodule("bn1"), *blocks[:_MIDDLE_BLOCKS])
        self.late = nn.Sequential(
            blocks[_MIDDLE_BLOCKS], nn.Conv2d(160, WIDTH, 1, bias=False), nn.BatchNorm2d(WIDTH), nn.Hardswish()
        )


class Judge(nn.Module):
    """Maps uint8 RGB tiles [N,H,W,3] to logits [N,1]. Only `trunk` may be lowered to FP16."""

    def __init__(self, pretrained: nn.Module | None = None) -> None:
        super().__init__()
        self.trunk = JudgeTrunk(pretrained)
        self.head = nn.Linear(WIDTH, 1)

    def maps(self, grey: Tensor) -> tuple[Tensor, Tensor]:
        """From images [N,1,H,W] at the judge's own scale, its features at a 16th and at a 32nd of that size."""
        middle = self.trunk.early(standardised(grey).to(self.trunk.get_parameter("early.0.weight").dtype))
        return middle, self.trunk.late(middle)

    def features(self, tiles: Tensor) -> Tensor:
        # The mean of the colours and of 2 × 2 pixels, as the convolution that runtimes compute fastest.
        mean = torch.full((1, 3 * SHRINK, SHRINK, 1), 1 / (3 * SHRINK**2), device=tiles.device)
        _, last = self.maps(functional.conv2d(in_runs(tiles.float(), SHRINK), mean, stride=(SHRINK, 1)))
        return last.float().mean(dim=(2, 3))

    def forward(self, tiles: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(tiles))
        return logits


def grey_of(tiles: Tensor) -> Tensor:
    """Colour says more about the laboratory than about the diagnosis, so the judge gets none."""
    return tiles.float().mean(dim=3)[:, None]


def standardised(grey: Tensor) -> Tensor:
    """Without each image's own brightness and contrast, which are also the laboratory's."""
    centred = grey - grey.mean(dim=(2, 3), keepdim=True)
    return centred / (torch.sqrt((centred * centred).mean(dim=(2, 3), keepdim=True)) + _NOISE)
