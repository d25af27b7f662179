"""The augmented views of a tile. A view depends only on the tile's pixels and the view's number."""

import hashlib
from typing import Literal, TypeAlias

import torch
from torch import Tensor
from torchvision.transforms import v2

from dbx_edge.runtime.arrays import Pixels

Augmentation: TypeAlias = Literal["paper", "colour", "none"]

VERSION = 1
"""Part of the embedding cache's key: raise it when a view's pixels change."""


def view(pixels: Pixels, fingerprint: str, number: int, kind: Augmentation) -> Tensor:
    """uint8 [H,W,3]. View 0 is the tile as inference sees it."""
    image = torch.tensor(pixels)
    if number == 0 or kind == "none":
        return image
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            int(hashlib.sha256(f"{fingerprint} {number}".encode()).hexdigest()[:15], 16)
        )
        changed: Tensor = _transform(kind, len(pixels))(image.permute(2, 0, 1))
    return changed.permute(1, 2, 0)


def _transform(kind: Augmentation, side_px: int) -> v2.Transform:
    """The paper's flips, rotation to 45° and translation to 10%. Corners are filled by reflection."""
    margin = side_px * 3 // 8
    shift = 0.1 * side_px / (side_px + 2 * margin)
    steps = [
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.Pad(margin, padding_mode="reflect"),
        v2.RandomAffine(45, translate=(shift, shift), interpolation=v2.InterpolationMode.BILINEAR),
        v2.CenterCrop(side_px),
    ]
    if kind == "colour":
        steps.append(v2.ColorJitter(brightness=0.15, contrast=0.2, saturation=0.35, hue=0.04))
    return v2.Compose(steps)
