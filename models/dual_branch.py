"""The dual-branch model of Balaha et al. (doi:10.1038/s41598-025-24877-w)."""

from torch import Tensor, nn

from dbx_edge.models.encoders import Encoder


class KnowledgeBlock(nn.Sequential):
    """The paper's Eq. 8: two hidden layers with batch norm after the activation, then one without bias."""

    def __init__(self, width: int, classes: int) -> None:
        layers: list[nn.Module] = []
        for hidden in (1024, 512):
            layers += [nn.Linear(width, hidden), nn.LeakyReLU(), nn.BatchNorm1d(hidden), nn.Dropout(0.5)]
            width = hidden
        super().__init__(*layers, nn.Linear(width, classes, bias=False))


class Heads(nn.Module):
    """All that is trained: maps the two branches' embeddings to their summed logits."""

    def __init__(self, widths: tuple[int, int], classes: int) -> None:
        super().__init__()
        self.knowledge_block = KnowledgeBlock(widths[0], classes)
        self.vision = nn.Linear(widths[1], classes)

    def forward(self, embedding: Tensor, vision: Tensor) -> Tensor:
        logits: Tensor = self.knowledge_block(embedding) + self.vision(vision)
        return logits


class DualBranch(nn.Module):
    """Maps uint8 RGB tiles [N,H,W,3] to class probabilities."""

    def __init__(self, embedding: Encoder, vision: Encoder, heads: Heads, temperature: float) -> None:
        super().__init__()
        self.embedding = embedding
        self.vision = vision
        self.heads = heads
        self.temperature = temperature

    def forward(self, tiles: Tensor) -> Tensor:
        return self.probabilities(self.embedding(tiles), self.vision(tiles))

    def probabilities(self, embedding: Tensor, vision: Tensor) -> Tensor:
        logits: Tensor = self.heads(embedding, vision)
        return (logits.float() / self.temperature).softmax(dim=1)
