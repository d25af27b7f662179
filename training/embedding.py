"""Embeds a fixed number of augmented views of each tile, so that fitting never touches an encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.transforms import v2

from dbx_edge.models.encoders import Encoder
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.progress import Reporter

_BATCH = 16


def augmentation(side_px: int) -> v2.Transform:
    """The paper's flips, rotation and translation, and a change of colour. Corners are filled by reflection."""
    return v2.Compose(
        [
            v2.RandomHorizontalFlip(),
            v2.RandomVerticalFlip(),
            v2.Pad(side_px // 2, padding_mode="reflect"),
            # The padded image is twice as wide, so 5% of it is the paper's 10% of the tile.
            v2.RandomAffine(45, translate=(0.05, 0.05), interpolation=v2.InterpolationMode.BILINEAR),
            v2.CenterCrop(side_px),
            v2.ColorJitter(brightness=0.15, contrast=0.2, saturation=0.35, hue=0.04),
        ]
    )


def embed_views(encoders: Sequence[Encoder], tiles: Sequence[Pixels], views: int, reporter: Reporter) -> list[Tensor]:
    """For each encoder, embeddings [views,tiles,width]. View 0 is the tile as inference sees it."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    augment = augmentation(len(tiles[0]))
    found: list[list[Tensor]] = [[] for _ in encoders]
    batches = [(view, start) for view in range(views) for start in range(0, len(tiles), _BATCH)]
    for view, start in reporter.track("Embedding batches", batches):
        images = [torch.tensor(tile) for tile in tiles[start : start + _BATCH]]
        if view:
            images = [augment(image.permute(2, 0, 1)).permute(1, 2, 0) for image in images]
        with torch.no_grad():
            for encoder, parts in zip(encoders, found, strict=True):
                parts.append(encoder.to(device)(torch.stack(images).to(device)).cpu())
    return [torch.cat(parts).unflatten(0, (views, len(tiles))) for parts in found]
