"""The training loop. It keeps the epoch that is best on the validation tiles."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dbx_edge.calibration.temperature import TEMPERATURES
from dbx_edge.models.classifier import LinearHead
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.progress import Reporter
from dbx_edge.training.data.dataset import Indices
from dbx_edge.training.data.splits import Split
from dbx_edge.training.embedding import device
from dbx_edge.training.features import Features
from dbx_edge.training.journal import Journal

SAVE_SECONDS = 20.0
_ADAPTING_TILES = 256
_LARGEST_GRADIENT = 1.0

HeadMaker = Callable[[Sequence[int]], nn.Module]
"""Makes untrained heads for embeddings of these widths."""


@dataclass(frozen=True)
class Schedule:
    """AdamW, with a rate that falls along a cosine."""

    epochs: int = 250
    batch: int = 32
    learning_rate: float = 1e-3
    encoder_rate: float = 3e-5
    weight_decay: float = 0.05
    label_smoothing: float = 0.0
    fits_temperature: bool = True


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    features: Features
    make_heads: HeadMaker
    targets: Floats
    """The probability of each class, [tiles,views,classes], with one view if all have the same."""
    split: Split
    seed: tuple[int, ...]


class Learner:
    def __init__(self, task: Task, schedule: Schedule) -> None:
        self._task, self._schedule, self.features = task, schedule, task.features
        with torch.random.fork_rng(devices=[]):
            rng = self._seed(0)
            sample = self.embed(rng.permutation(task.split.train)[:_ADAPTING_TILES])
            self.heads = task.make_heads([branch.shape[1] for branch in sample]).to(device())
        if isinstance(self.heads, LinearHead):
            self.heads.adapt(*sample)
        groups = [
            {"params": list(self.heads.parameters()), "peak": schedule.learning_rate},
            {"params": list(task.features.tuned.values()), "peak": schedule.encoder_rate},
        ]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
        self.best_epoch = 0

    def fit(self, journal: Journal, reporter: Reporter) -> None:
        """Carry on from the journal, and end with the best epoch's weights."""
        name, epochs = self._task.name, self._schedule.epochs
        state: dict[str, Any] = journal.load(name) or {"epoch": 0, "best_loss": math.inf}
        if state["epoch"]:
            reporter.note(f"{name} resumes after epoch {state['epoch']}.")
        if 0 < state["epoch"] < epochs:
            self._restore(state.pop("weights"))
            self._optimiser.load_state_dict(state.pop("optimiser"))
        saved = time.monotonic()
        for epoch in range(state["epoch"] + 1, epochs + 1):
            self._train(epoch)
            state["epoch"] = epoch
            if (loss := self._validation_loss()) < state["best_loss"]:
                state |= {"best_loss": loss, "best_epoch": epoch, "best": self._weights()}
            if epoch == epochs:
                journal.save(name, state)
            elif time.monotonic() - saved >= SAVE_SECONDS:
                journal.save(name, state | {"weights": self._weights(), "optimiser": self._optimiser.state_dict()})
                saved = time.monotonic()
            reporter.advance(name, epoch, epochs)
        if "best" not in state:
            raise ModelError("Training gave infinite or NaN values from its first epoch. Lower --learning-rate.")
        self._restore(state["best"])
        self.best_epoch = state["best_epoch"]
        self.heads.eval()

    @torch.no_grad()
    def embed(self, tiles: Indices) -> list[Tensor]:
        """Each branch's embeddings, without augmentation."""
        parts = [self.features(batch, np.zeros_like(batch)) for batch in self._batches(tiles)]
        return [torch.cat(branch) for branch in zip(*parts, strict=True)]

    @torch.no_grad()
    def logits(self, tiles: Indices) -> Floats:
        self.heads.eval()
        parts = [self.heads(*self.features(batch, np.zeros_like(batch))).cpu() for batch in self._batches(tiles)]
        return torch.cat(parts).numpy()

    def _batches(self, tiles: Indices) -> list[Indices]:
        """Of nearly one size, since batch norm cannot take a last batch of one."""
        return np.array_split(tiles, -(-len(tiles) // self._schedule.batch))

    def _seed(self, epoch: int) -> np.random.Generator:
        """Each epoch has its own seed, so a resumed run is the unbroken one."""
        rng = np.random.default_rng([*self._task.seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        return rng

    def _train(self, epoch: int) -> None:
        task, schedule = self._task, self._schedule
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * (1 + math.cos(math.pi * (epoch - 1) / schedule.epochs)) / 2
        norms = [module for module in self.heads.train().modules() if isinstance(module, nn.BatchNorm1d)]
        with torch.random.fork_rng(devices=[]):
            rng = self._seed(epoch)
            batches = self._batches(rng.permutation(task.split.train))
            for step, tiles in enumerate(batches, (epoch - 1) * len(batches) + 1):
                # A plain mean at first. The starting variance of 1 is thousands of times too large, and would
                # spoil the validation of the first hundred steps.
                for norm in norms:
                    norm.momentum = max(0.1, 1 / step)
                views = rng.integers(self.features.views, size=len(tiles))
                wanted = torch.from_numpy(task.targets[tiles, views % task.targets.shape[1]]).to(device())
                logits = self.heads(*self.features(tiles, views))
                self._optimiser.zero_grad()
                functional.cross_entropy(logits, wanted, label_smoothing=schedule.label_smoothing).backward()
                nn.utils.clip_grad_norm_(list(self.features.tuned.values()), _LARGEST_GRADIENT)
                self._optimiser.step()

    def _validation_loss(self) -> float:
        """At the temperature that suits it best, as it will be stored with. Else mere confidence would decide."""
        tiles = self._task.split.validation
        logits, wanted = torch.from_numpy(self.logits(tiles)), torch.from_numpy(self._task.targets[tiles, 0])
        temperatures = TEMPERATURES[::20].tolist() if self._schedule.fits_temperature else [1]
        return min(float(functional.cross_entropy(logits / t, wanted)) for t in temperatures)

    def _weights(self) -> dict[str, dict[str, Tensor]]:
        parts = {"heads": self.heads.state_dict(), "tuned": self.features.tuned}
        return {part: {k: v.detach().to("cpu", copy=True) for k, v in held.items()} for part, held in parts.items()}

    @torch.no_grad()
    def _restore(self, weights: dict[str, dict[str, Tensor]]) -> None:
        self.heads.load_state_dict(weights["heads"])
        for name, value in weights["tuned"].items():
            self.features.tuned[name].copy_(value)
