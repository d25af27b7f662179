"""A whole model that classifies tiles: encoders that see the same tile, and heads on their embeddings."""

from collections.abc import Mapping, Sequence
from typing import cast

from torch import Tensor, nn

from dbx_edge.models.encoders import Encoder
from dbx_edge.models.heads import Heads


class Classifier(nn.Module):
    """Maps uint8 RGB tiles [N,H,W,3] to class probabilities."""

    def __init__(self, encoders: Mapping[str, Encoder], heads: Heads, temperature: float) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict(encoders)
        self.heads = heads
        self.temperature = temperature

    def encoder(self, branch: str) -> Encoder:
        return cast(Encoder, self.encoders[branch])

    def embed(self, tiles: Tensor) -> list[Tensor]:
        return [encoder(tiles) for encoder in self.encoders.values()]

    def probabilities(self, embeddings: Sequence[Tensor]) -> Tensor:
        logits: Tensor = self.heads(*embeddings)
        return (logits.float() / self.temperature).softmax(dim=1)

    def forward(self, tiles: Tensor) -> Tensor:
        return self.probabilities(self.embed(tiles))
