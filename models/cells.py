"""The cell network: it finds each nucleus, names it, and maps the area that belongs to tumour cells."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbx_edge.models.heads import GraphPlan, Heads

EPITHELIUM, LYMPHOCYTE, STROMA = range(3)
"""The kinds that dots can tell apart. Epithelium is then benign or tumour, by its surroundings."""

STRIDE, CONTEXT_STRIDE = 4, 16
_WIDTH = 64
_CONTEXT = 9
"""The side, in steps of `CONTEXT_STRIDE`, of the window over which epithelium is judged benign or malignant."""

_AREA_DOUBT, _MALIGNANCY_DOUBT = 0.2, 0.25
"""A probability this close to 0 or 1 is taken as 0 or 1, so that tissue without tumour scores exactly 0."""


class Logits(NamedTuple):
    nuclei: Tensor
    """[N,4,H/4,W/4], which `pixel_shuffle` turns into one map of twice the side."""
    kinds: Tensor
    epithelium: Tensor
    """Whether a place belongs to an epithelial cell."""
    malignancy: Tensor
    """[N,1,H/16,W/16]"""


class _Trunk(nn.Module):
    """The first three stages of a ResNet-18, and a top-down path back to the first."""

    def __init__(self) -> None:
        super().__init__()
        from timm.models.resnet import resnet18

        resnet = resnet18()
        self.conv1, self.bn1 = resnet.conv1, resnet.bn1
        self.layer1, self.layer2, self.layer3 = resnet.layer1, resnet.layer2, resnet.layer3
        self.lateral3, self.lateral2, self.lateral1 = (_unit(width, 1) for width in (256, 128, 64))
        self.merge2, self.merge1 = _unit(_WIDTH, 3), _unit(_WIDTH, 3)
        self.context = _unit(256, 1)
        self.fine, self.coarse = nn.Conv2d(_WIDTH, 8, 1), nn.Conv2d(_WIDTH, 1, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        merged, third = self.features(images)
        return self.fine(merged), self.coarse(self.context(third))

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        first = self.layer1(functional.max_pool2d(self.bn1(self.conv1(images)).relu(), 3, 2, 1))
        second = self.layer2(first)
        third = self.layer3(second)
        merged = self.merge2(self.lateral2(second) + _enlarged(self.lateral3(third), 2))
        return self.merge1(self.lateral1(first) + _enlarged(merged, 2)), third


class CellNetwork(Heads):
    """Maps uint8 RGB tiles [N,H,W,3] to the maps of `runtime.cell_maps`. Only `trunk` may be lowered to FP16."""

    nucleus_threshold: Tensor
    """The logit from which a peak is a nucleus."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = _Trunk()
        self.register_buffer("nucleus_threshold", torch.tensor(-1.0))

    @classmethod
    def untrained(cls, widths: Sequence[int] = (), classes: int = 0) -> Self:
        network = cls()
        # Most places hold no nucleus. Starting there saves the first steps.
        nn.init.constant_(network.trunk.get_parameter("fine.bias")[:4], -3.0)
        return network

    @classmethod
    def shaped_as(cls, state: Mapping[str, Tensor], classes: int) -> Self:
        return cls()

    def graphs(self, branches: Sequence[str]) -> list[GraphPlan]:
        return [GraphPlan("cells", self, lowered=(self.trunk,))]

    def stored_state(self) -> dict[str, Tensor]:
        """Kernels are stored in half precision, which halves the file and changes no figure."""
        return {key: (v.half() if v.ndim == 4 else v).contiguous() for key, v in self.state_dict().items()}

    def scaled(self, tiles: Tensor) -> Tensor:
        # TensorRT accepts a uint8 input only if a cast is the first thing to touch it.
        return ((tiles.float().permute(0, 3, 1, 2) - 160) / 64).to(self.trunk.conv1.weight.dtype)

    def tumour_area(self, merged: Tensor, third: Tensor) -> Tensor:
        """From the trunk's features, the map that `forward` ends with. Its gradient is not lost where it is firm."""
        epithelium = self.trunk.fine(merged)[:, 7:].sigmoid()
        malignant = pooled_malignancy(self.trunk.coarse(self.trunk.context(third)), epithelium).sigmoid()
        malignant = _enlarged(malignant, CONTEXT_STRIDE // STRIDE)
        soft: Tensor = epithelium * malignant
        return soft + (_firm(epithelium, _AREA_DOUBT) * _firm(malignant, _MALIGNANCY_DOUBT) - soft).detach()

    def logits(self, tiles: Tensor) -> Logits:
        fine, coarse = (part.float() for part in self.trunk(self.scaled(tiles)))
        return Logits(fine[:, :4], fine[:, 4:7], fine[:, 7:], coarse)

    def forward(self, tiles: Tensor) -> Tensor:
        logits = self.logits(tiles)
        epithelium, kinds = logits.epithelium.sigmoid(), logits.kinds.softmax(dim=1)
        malignant = _firm(pooled_malignancy(logits.malignancy, epithelium).sigmoid(), _MALIGNANCY_DOUBT)
        malignant = _enlarged(malignant, CONTEXT_STRIDE // STRIDE)
        # Scaled so that the likelier of tumour and benign competes with the other kinds as all epithelium does.
        epithelial = kinds[:, :1] / torch.maximum(malignant, 1 - malignant)
        maps = [
            (logits.nuclei - self.nucleus_threshold).sigmoid(),
            epithelial * malignant,
            epithelial * (1 - malignant),
            kinds[:, 1:],
            _firm(epithelium, _AREA_DOUBT) * malignant,
        ]
        return torch.cat(maps, dim=1).flatten(1)


def pooled_malignancy(logits: Tensor, epithelium: Tensor) -> Tensor:
    """Each place's logit as the mean over the epithelium around it. One cell alone does not show what it is."""
    weights = functional.avg_pool2d(epithelium, CONTEXT_STRIDE // STRIDE) + 0.01
    totals = functional.avg_pool2d(torch.cat([weights * logits, weights], dim=1), _CONTEXT, 1, _CONTEXT // 2)
    return totals[:, :1] / totals[:, 1:]


def _unit(inputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, _WIDTH, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU())


def _enlarged(maps: Tensor, factor: int) -> Tensor:
    enlarged: Tensor = functional.interpolate(maps, scale_factor=factor, mode="nearest")
    return enlarged


def _firm(probabilities: Tensor, doubt: float) -> Tensor:
    return ((probabilities - doubt) / (1 - 2 * doubt)).clamp(0, 1)
