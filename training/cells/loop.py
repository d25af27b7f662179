"""Fits the cell network. A running average of its weights is its teacher on images without dots, and is the result."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from dbx_edge.models.cells import CONTEXT_STRIDE, STRIDE, CellNetwork, Logits, pooled_malignancy
from dbx_edge.runtime.progress import Reporter
from dbx_edge.training.cells.crops import IGNORED, Crops, DiagnosedBatch, DottedBatch
from dbx_edge.training.cells.fields import Field
from dbx_edge.training.embedding import device
from dbx_edge.training.journal import Journal

_DIAGNOSED_SHARE = 0.35
_KIND_WEIGHTS = (1.0, 2.0, 2.0)
"""Lymphocytes and stromal cells are the fewer, and each kind counts alike in the figures."""
_NUCLEI_WEIGHT, _MALIGNANCY_WEIGHT, _TEACHER_WEIGHT = 6.0, 0.5, 0.3
_SAVE_EVERY = 100

_Batch = TypeVar("_Batch", DottedBatch, DiagnosedBatch)


@dataclass(frozen=True)
class CellSchedule:
    epochs: int = 80
    """Each draws crops with the area of the dotted fields."""
    batch: int = 16
    learning_rate: float = 8e-4
    seed: int = 0

    def describe(self) -> str:
        return f"{self.epochs:,} epochs, batch {self.batch}, rate {self.learning_rate:g}."


def train_network(
    network: CellNetwork, examples: Sequence[Field], schedule: CellSchedule, journal: Journal, reporter: Reporter
) -> CellNetwork:
    """Returns the averaged network. It carries on from what the journal holds."""
    crops = Crops(examples, schedule.seed)
    diagnosed = round(_DIAGNOSED_SHARE * schedule.batch) * crops.has_diagnoses
    dotted = schedule.batch - diagnosed
    steps = math.ceil(schedule.epochs * crops.dotted_crops / dotted)
    network = network.to(device(), memory_format=torch.channels_last).train().requires_grad_(True)  # type: ignore[call-overload]
    teacher: CellNetwork = copy.deepcopy(network).eval().requires_grad_(False)
    optimiser = torch.optim.AdamW(
        [
            {"params": [weight for weight in network.parameters() if weight.ndim > 1], "weight_decay": 0.05},
            {"params": [weight for weight in network.parameters() if weight.ndim <= 1], "weight_decay": 0.0},
        ],
        fused=True,
    )
    parts: dict[str, torch.nn.Module | torch.optim.Optimizer] = {
        "network": network,
        "teacher": teacher,
        "adam": optimiser,
    }
    first = 0
    if state := journal.load("cells"):
        first = state["step"]
        reporter.note(f"Carrying on from step {first:,} of {steps:,}.")
        for name, part in parts.items():
            part.load_state_dict(state[name])
    for step in range(first, steps):
        progress = (step + 0.5) / steps
        for group in optimiser.param_groups:
            group["lr"] = schedule.learning_rate * min(progress / 0.05, 1, (1 - progress) / 0.7)
        labelled = _on_device(crops.dotted(step, dotted))
        images = _on_device(crops.diagnosed(step, diagnosed)) if diagnosed else None
        logits = network.logits(torch.cat([labelled.pixels, images.pixels]) if images else labelled.pixels)
        loss = _dotted_loss(Logits(*(part[:dotted] for part in logits)), labelled)
        if images:
            rest = Logits(*(part[dotted:] for part in logits))
            loss = loss + _diagnosed_loss(rest, images, teacher.logits, progress)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimiser.step()
        _follow(teacher, network, max(10 / (step + 10), 1 / 500))
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            journal.save("cells", {"step": step + 1} | {name: part.state_dict() for name, part in parts.items()})
        reporter.advance("Training", step + 1, steps)
    return teacher


def _dotted_loss(logits: Logits, batch: DottedBatch) -> Tensor:
    known = batch.known[:, None]
    kinds = batch.kinds.masked_fill(batch.known == 0, IGNORED)
    weights = torch.tensor(_KIND_WEIGHTS, device=kinds.device)
    naming = functional.cross_entropy(logits.kinds, kinds, weights, ignore_index=IGNORED, reduction="sum")
    epithelium, tumour = (_coarse(area[:, None] * known) for area in (batch.epithelium, batch.tumour))
    return (
        _NUCLEI_WEIGHT * _cross_entropy(logits.nuclei, functional.pixel_unshuffle(batch.nuclei[:, None], 2), known)
        + 0.7 * naming / weights[kinds[kinds != IGNORED]].sum().clamp(min=1)
        + _cross_entropy(logits.epithelium, batch.epithelium[:, None], known)
        + _MALIGNANCY_WEIGHT / 2 * _malignancy_loss(logits, tumour / epithelium.clamp(min=1e-6), epithelium)
    )


def _diagnosed_loss(
    logits: Logits, batch: DiagnosedBatch, teacher: Callable[[Tensor], Logits], progress: float
) -> Tensor:
    """The diagnosis applies to the epithelium that the teacher sees, whose other maps stand in for dots."""
    with torch.no_grad():
        taught = teacher(batch.plain)
    nuclei, epithelium = taught.nuclei.sigmoid(), taught.epithelium.sigmoid()
    at_nuclei, everywhere = nuclei.amax(dim=1), torch.ones_like(epithelium)
    naming = functional.cross_entropy(logits.kinds, taught.kinds.softmax(dim=1), reduction="none")
    agreement = (
        _NUCLEI_WEIGHT * _cross_entropy(logits.nuclei, nuclei, everywhere)
        + 0.7 * (naming * at_nuclei).sum() / at_nuclei.sum().clamp(min=1)
        + _cross_entropy(logits.epithelium, epithelium, everywhere)
    )
    weights = _coarse(epithelium) + 0.01
    # Each crop counts by the root of its epithelium, since carcinoma has more and would outweigh the benign.
    weights = weights / weights.mean(dim=(2, 3), keepdim=True).sqrt()
    diagnosis = _malignancy_loss(logits, batch.malignant[:, None, None, None].expand_as(weights), weights)
    trust = min(1.0, max(0.0, (progress - 0.2) / 0.3))
    return _MALIGNANCY_WEIGHT * diagnosis + _TEACHER_WEIGHT * trust * agreement


def _malignancy_loss(logits: Logits, malignant: Tensor, weights: Tensor) -> Tensor:
    pooled = pooled_malignancy(logits.malignancy, logits.epithelium.detach().sigmoid())
    target = 0.03 + 0.94 * malignant
    return (_cross_entropy(pooled, target, weights) + _cross_entropy(logits.malignancy, target, weights)) / 2


def _cross_entropy(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return (losses.mean(dim=1, keepdim=True) * weights).sum() / weights.sum().clamp(min=1)


def _coarse(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, CONTEXT_STRIDE // STRIDE)


@torch.no_grad()
def _follow(teacher: CellNetwork, network: CellNetwork, rate: float) -> None:
    for average, value in zip(teacher.state_dict().values(), network.state_dict().values(), strict=True):
        if average.is_floating_point():
            average.lerp_(value, rate)


def _on_device(batch: _Batch) -> _Batch:
    return type(batch)(*(getattr(batch, field.name).to(device()) for field in fields(batch)))
