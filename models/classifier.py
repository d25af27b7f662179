"""A whole model of any architecture: encoders that see the same tile, and heads on their embeddings."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from dbx_edge.models.checkpoint import Architecture
from dbx_edge.models.dual_branch import Heads
from dbx_edge.models.encoders import Encoder
from dbx_edge.models.hybrid import HybridHeads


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

    def adapt(self, *branches: Tensor) -> None:
        """One deviation for all channels, since a channel that is silent in training may not be later."""
        embeddings = torch.cat(branches, dim=1)
        self.mean, self.deviation = embeddings.mean(dim=0), embeddings.var(dim=0).mean().sqrt().clamp(min=1e-6)

    @torch.no_grad()
    def cooled(self, temperature: float) -> "LinearHead":
        """With a temperature folded into its weights."""
        for parameter in self.parameters():
            parameter.div_(temperature)
        return self

    def forward(self, *branches: Tensor) -> Tensor:
        logits: Tensor = self.linear((torch.cat(branches, dim=1) - self.mean) / self.deviation)
        return logits


class VoteHeads(nn.ModuleList):
    """Soft voting. Its logits are the logarithms of the members' summed probabilities."""

    def forward(self, *embeddings: Tensor) -> Tensor:
        members = [head(embedding).log_softmax(dim=1) for head, embedding in zip(self, embeddings, strict=True)]
        return torch.stack(members).logsumexp(dim=0)


def new_heads(architecture: Architecture, widths: Sequence[int], classes: int) -> nn.Module:
    """Untrained heads. They take each encoder's embedding, and give logits."""
    if architecture == "dual-branch":
        return Heads((widths[0], widths[1]), classes)
    if architecture == "hybrid":
        return HybridHeads(widths, classes)
    return LinearHead(widths[0], classes)


def heads_shaped_as(architecture: Architecture, state: Mapping[str, Tensor], classes: int) -> nn.Module:
    """Heads that these stored weights fit."""
    if architecture == "dual-branch":
        return Heads((state["knowledge_block.0.weight"].shape[1], state["vision.weight"].shape[1]), classes)
    if architecture == "hybrid":
        return HybridHeads.shaped_as(state, classes)
    if architecture == "vote":
        return VoteHeads(LinearHead(len(state[f"{n}.mean"]), classes) for n in range(sum(".mean" in k for k in state)))
    return LinearHead(len(state["mean"]), classes)


class Classifier(nn.Module):
    """Maps uint8 RGB tiles [N,H,W,3] to class probabilities."""

    def __init__(self, encoders: Mapping[str, Encoder], heads: nn.Module, temperature: float) -> None:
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
