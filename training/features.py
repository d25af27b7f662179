"""Where the heads get their inputs: from cached embeddings, or from encoders that are being fine-tuned."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from dbx_edge.models.blocks import last_blocks
from dbx_edge.runtime.arrays import Floats
from dbx_edge.training.data.dataset import Indices
from dbx_edge.training.embedding import Backbone, Views, device


class Features(Protocol):
    @property
    def views(self) -> int: ...

    @property
    def tuned(self) -> Mapping[str, Tensor]:
        """The encoders' parameters that are trained, by `branch.name`."""

    def __call__(self, tiles: Indices, views: Indices) -> list[Tensor]:
        """Each branch's embedding of these views of these tiles."""


class CachedFeatures:
    def __init__(self, embeddings: Sequence[Floats]) -> None:
        self._embeddings = embeddings
        self.views: int = embeddings[0].shape[1]
        self.tuned: dict[str, Tensor] = {}

    def __call__(self, tiles: Indices, views: Indices) -> list[Tensor]:
        return [torch.from_numpy(branch[tiles, views]).to(device()) for branch in self._embeddings]


class LiveFeatures:
    """The encoders stay in evaluation mode: statistics of batch norm taken from a few patients would not carry over."""

    def __init__(self, backbones: Mapping[str, Backbone], unfreeze: int, views: Views) -> None:
        self._views, self.views = views, views.count
        self._encoders = {branch: backbone.build(views.pixels.shape[1]) for branch, backbone in backbones.items()}
        self.tuned = {
            f"{branch}.{name}": parameter.requires_grad_()
            for branch, encoder in self._encoders.items()
            for name, parameter in last_blocks(encoder, unfreeze).items()
        }

    def __call__(self, tiles: Indices, views: Indices) -> list[Tensor]:
        batch = self._views.batch(tiles.tolist(), views.tolist()).to(device())
        return [encoder(batch) for encoder in self._encoders.values()]
