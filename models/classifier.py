"""A whole model of any architecture: encoders that see the same tile, and heads on their embeddings."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from dbx_edge.models.checkpoint import Architecture
from dbx_edge.models.dual_branch import Heads
from dbx_edge.models.encoders import Encoder


class LinearHead(nn.Module):
    """Standardises first: the channels of an L2-normalised embedding vary too little to learn from quickly."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(()))
        self.linear = nn.Linear(width, classes)
        nn.init.zeros_(self.linear.weight)

    def adapt(self, embeddings: Tensor) -> None:
        """One deviation for all channels, since a channel that is silent in training may not be later."""
        self.mean, self.deviation = embeddings.mean(dim=0), embeddings.var(dim=0).mean().sqrt().clamp(min=1e-6)

    def forward(self, embedding: Tensor) -> Tensor:
        logits: Tensor = self.linear((embedding - self.mean) / self.deviation)
        return logits


def new_heads(architecture: Architecture, widths: Sequence[int], classes: int) -> nn.Module:
    """Untrained heads. They take each encoder's embedding, and give logits."""
    if architecture == "dual-branch":
        return Heads((widths[0], widths[1]), classes)
    return LinearHead(widths[0], classes)


class Classifier(nn.Module):
    """Maps uint8 RGB tiles [N,H,W,3] to class probabilities."""

    def __init__(self, encoders: Mapping[str, Encoder], heads: nn.Module, temperature: float) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict(encoders)
        self.heads = heads
        self.temperature = temperature

    def embed(self, tiles: Tensor) -> list[Tensor]:
        return [encoder(tiles) for encoder in self.encoders.values()]

    def probabilities(self, embeddings: Sequence[Tensor]) -> Tensor:
        logits: Tensor = self.heads(*embeddings)
        return (logits.float() / self.temperature).softmax(dim=1)

    def forward(self, tiles: Tensor) -> Tensor:
        return self.probabilities(self.embed(tiles))
