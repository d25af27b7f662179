"""How far a cell network's maps lie from the dots, or from a teacher's maps."""

import torch
from torch import Tensor
from torch.nn import functional

from dbx_edge.models.cells import CellLogits
from dbx_edge.training.cells.crops import IGNORED, DottedBatch

_KIND_WEIGHTS = (1.0, 2.0, 2.0)
"""Lymphocytes and stromal cells are the fewer, and each kind counts alike in the figures."""
_NUCLEI_WEIGHT = 6.0
_NAMING_WEIGHT = 0.7


def loss_against_dots(logits: CellLogits, batch: DottedBatch) -> Tensor:
    known = batch.known[:, None]
    kinds = batch.kinds.masked_fill(batch.known == 0, IGNORED)
    weights = torch.tensor(_KIND_WEIGHTS, device=kinds.device)
    naming = functional.cross_entropy(logits.kinds, kinds, weights, ignore_index=IGNORED, reduction="sum")
    return (
        _NUCLEI_WEIGHT * cross_entropy(logits.nuclei, functional.pixel_unshuffle(batch.nuclei[:, None], 2), known)
        + _NAMING_WEIGHT * naming / weights[kinds[kinds != IGNORED]].sum().clamp(min=1)
        + cross_entropy(logits.epithelium, batch.epithelium[:, None], known)
    )


def loss_against_teacher(logits: CellLogits, taught: CellLogits) -> Tensor:
    nuclei = taught.nuclei.sigmoid()
    epithelium = taught.epithelium.sigmoid()
    at_nuclei = nuclei.amax(dim=1)
    everywhere = torch.ones_like(epithelium)
    naming = functional.cross_entropy(logits.kinds, taught.kinds.softmax(dim=1), reduction="none")
    return (
        _NUCLEI_WEIGHT * cross_entropy(logits.nuclei, nuclei, everywhere)
        + _NAMING_WEIGHT * (naming * at_nuclei).sum() / at_nuclei.sum().clamp(min=1)
        + cross_entropy(logits.epithelium, epithelium, everywhere)
    )


def cross_entropy(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return (losses.mean(dim=1, keepdim=True) * weights).sum() / weights.sum().clamp(min=1)
