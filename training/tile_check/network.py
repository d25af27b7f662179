"""The tile check as a torch module, its training, and its weights as the runtime takes them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.slides import BLOCKS, SIDE_PX, Block, Stain, averaged, features
from dbx_edge.training.cells.steps import fast_arithmetic
from dbx_edge.training.fitting.seeding import seeded
from dbx_edge.training.tile_check.scenes import Scene

_FINE_WIDTH = 32
_WIDTH = 48
_BATCH = 64
_TISSUE_WEIGHT = 1.4
"""To lose tissue is the worse mistake."""
_CAUTION = 2.25
"""Taken off the log odds that tissue is covered, which is far rarer on slides than in the scenes."""
_STAIN_WEIGHT = 0.4
_FOCUS_WEIGHT = 0.15


class BlockNetwork(nn.Module):
    """What both looks have in common. A block has `patches` rows of `features` along its side."""

    def __init__(self, patches: int, fine_width: int, classes: int) -> None:
        super().__init__()
        convolutions = {
            "pixels": nn.Conv2d(51, fine_width, 1),
            "detail": nn.Conv2d(fine_width, fine_width, 1),
            "blocks": nn.Conv2d(fine_width, fine_width, patches, patches),
            "around": nn.Conv2d(fine_width, _WIDTH, 3, padding=1, padding_mode="replicate"),
        }
        self.layers = nn.ModuleDict(
            {name: nn.Sequential(c, nn.BatchNorm2d(c.out_channels), nn.ReLU()) for name, c in convolutions.items()}
        )
        self.whole = nn.Conv2d(2 * _WIDTH, _WIDTH, 1, bias=False)
        self.mixed = nn.Conv2d(_WIDTH, _WIDTH, 1)
        self.classes = nn.Conv2d(_WIDTH, classes, 1)

    def block_logits(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """[N,8,8,C], and what it gathered of each whole tile [N,D,1,1]."""
        values = rows.permute(0, 3, 1, 2)
        for layer in self.layers.values():
            values = layer(values)
        whole = torch.cat([values.mean(dim=(2, 3), keepdim=True), values.amax(dim=(2, 3), keepdim=True)], dim=1)
        blocks = self.classes((self.mixed(values) + self.whole(whole)).relu())
        return blocks.permute(0, 2, 3, 1), whole

    def weights(self) -> dict[str, Floats]:
        """Each layer as a matrix whose rows go by row, column and channel."""
        self.eval()
        units: dict[str, Any] = dict(self.layers.items())
        layers = {name: fuse_conv_bn_eval(unit[0], unit[1]) for name, unit in units.items()}
        layers |= {name: layer for name, layer in self.named_children() if isinstance(layer, nn.Conv2d)}
        found = {}
        for name, layer in layers.items():
            found[name] = layer.weight.detach().permute(2, 3, 1, 0).flatten(0, 2).contiguous().numpy()
            if layer.bias is not None:
                found[f"{name}_bias"] = layer.bias.detach().numpy()
        return found


class TileCheck(BlockNetwork):
    """From `features` [N,16,16,51] to the logits of the blocks [N,8,8,5], the stain [N,3] and the focus [N,2]."""

    def __init__(self) -> None:
        super().__init__(SIDE_PX // (4 * BLOCKS), _FINE_WIDTH, len(Block))
        self.tile = nn.Conv2d(2 * _WIDTH, _WIDTH, 1)
        self.looks = nn.Conv2d(_WIDTH, len(Stain) + 2, 1)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        blocks, whole = self.block_logits(rows)
        looks = self.looks(self.tile(whole).relu()).flatten(1)
        return blocks, looks[:, : len(Stain)], looks[:, len(Stain) :]


def fit_tile_check(scenes: Iterable[Scene], epochs: int, reporter: Reporter) -> TileCheck:
    shrunk = (scene._replace(pixels=averaged(scene.pixels, SIDE_PX)) for scene in scenes)
    tiles, blocks, stains, focuses = map(np.stack, zip(*shrunk, strict=True))
    rng = np.random.default_rng(0)
    steps = max(10, epochs * len(tiles) // _BATCH)
    with seeded(0):
        network = TileCheck().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=steps, pct_start=0.15)
    for _ in reporter.track("Training the tile check", range(steps)):
        chosen = rng.integers(len(tiles), size=_BATCH)
        turns = int(rng.integers(4))
        flip = rng.choice([-1, 1])
        pixels, truth = (np.rot90(part[chosen][:, ::flip], turns, (1, 2)).copy() for part in (tiles, blocks))
        with fast_arithmetic():
            of_blocks, of_stain, of_focus = network(torch.from_numpy(features(pixels)))
        weights = torch.where(torch.from_numpy(truth == 1 << Block.TISSUE), _TISSUE_WEIGHT, 1)
        loss = (weights * _surprise(of_blocks, truth)).mean()
        loss += _STAIN_WEIGHT * _surprise(of_stain, stains[chosen]).mean()
        loss += _FOCUS_WEIGHT * _surprise(of_focus, focuses[chosen]).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    network.classes.get_parameter("bias").data[Block.COVERED] -= _CAUTION
    checked: TileCheck = network.eval()
    return checked


def _surprise(logits: Tensor, labels: np.ndarray) -> Tensor:
    """The cross-entropy, where a label has a bit for each class that would be right."""
    is_right = torch.from_numpy((labels[..., None] >> np.arange(logits.shape[-1])) % 2 == 1)
    logits = logits.float()
    return logits.logsumexp(-1) - logits.masked_fill(~is_right, -30).logsumexp(-1)
