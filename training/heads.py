"""Fits the Knowledge Block and the vision branch's linear layer on embeddings."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dbx_edge.models.dual_branch import Heads

BATCH = 32
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.05
LABEL_SMOOTHING = 0.1
"""An overconfident head magnifies the error of INT8."""


def fit_heads(embeddings: Sequence[Tensor], labels: Tensor, classes: int, epochs: int, turns: Iterable[int]) -> Heads:
    """Fit on both branches' embeddings [views,tiles,width]. An epoch shows one random view of each tile.

    `turns` yields once for each epoch, which lets the caller show progress.
    """
    views, count = embeddings[0].shape[:2]
    heads = Heads((embeddings[0].shape[2], embeddings[1].shape[2]), classes).train()
    optimiser = torch.optim.AdamW(heads.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in turns:
        # Batches of nearly one size: batch norm cannot take a last batch of one.
        for batch in torch.randperm(count).tensor_split(-(-count // BATCH)):
            view = torch.randint(views, batch.shape)
            logits = heads(*(branch[view, batch] for branch in embeddings))
            optimiser.zero_grad()
            functional.cross_entropy(logits, labels[batch], label_smoothing=LABEL_SMOOTHING).backward()
            optimiser.step()
        schedule.step()
    return heads.eval().requires_grad_(False)
