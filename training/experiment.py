"""Runs one recipe over the trials and folds of a protocol."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import nn

from dbx_edge.calibration.temperature import fit_temperature
from dbx_edge.models.checkpoint import branch_names
from dbx_edge.models.classifier import new_heads
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.fusion import cellularity, softmax
from dbx_edge.runtime.progress import Reporter
from dbx_edge.training.data.dataset import Dataset, Indices
from dbx_edge.training.data.splits import Protocol, Split, Splitter
from dbx_edge.training.embedding import Backbone, Views, embed
from dbx_edge.training.features import CachedFeatures, Features, LiveFeatures
from dbx_edge.training.journal import Journal
from dbx_edge.training.loop import Learner, Task
from dbx_edge.training.predictions import Predictions
from dbx_edge.training.recipe import Recipe

_FRESH_VIEWS = 2**31


class Experiment:
    """An ablation overrides `make_heads`, `features` or `labels`, and names itself in `variant`."""

    def __init__(
        self, dataset: Dataset, recipe: Recipe, protocol: Protocol, reporter: Reporter, variant: str = ""
    ) -> None:
        self.dataset, self.recipe, self.protocol, self.reporter = dataset, recipe, protocol, reporter
        self.splitter, self._variant = Splitter(dataset, protocol), variant
        branches = zip(branch_names(recipe.architecture, len(recipe.encoders)), recipe.encoders, strict=True)
        self.backbones = {branch: Backbone.resolve(source, branch) for branch, source in branches}
        specs = [backbone.spec for backbone in self.backbones.values()]
        # The number of trials is left out, so that more can be added to an interrupted run.
        drawn = (protocol.unit, protocol.folds, protocol.seed, protocol.validation_share)
        self.journal = Journal(dataset.identity, recipe, specs, drawn, variant)

    @cached_property
    def embeddings(self) -> list[Floats]:
        views = self._views(1 if self.recipe.augmentation == "none" else self.recipe.views)
        return [embed(backbone, views, self.reporter) for backbone in self.backbones.values()]

    def labels(self, trial: int) -> Indices:
        return self.dataset.labels

    def features(self, split: Split) -> Features:
        if self.recipe.unfreeze:
            return LiveFeatures(self.backbones, self.recipe.unfreeze, self._views(_FRESH_VIEWS))
        return CachedFeatures(self.embeddings)

    def make_heads(self, widths: Sequence[int]) -> nn.Module:
        return new_heads(self.recipe.architecture, widths, len(self.dataset.class_names))

    def learn(self, split: Split, trial: int, fold: int | None) -> tuple[Learner, float]:
        """The fitted network and its temperature. A fold of None is the fit on all folds."""
        labels = self.labels(trial)
        targets = np.eye(len(self.dataset.class_names), dtype=np.float32)[labels, None]
        seed = (self.protocol.seed, trial, 0 if fold is None else fold + 1)
        task = Task(self._name(trial, fold), self.features(split), self.make_heads, targets, split, seed)
        learner = Learner(task, self.recipe.schedule)
        learner.fit(self.journal, self.reporter)
        return learner, fit_temperature(learner.logits(split.validation), labels[split.validation])

    @cached_property
    def stored(self) -> tuple[Split, Learner, float]:
        """The model to keep. It is never chosen by its test figures."""
        split = self.splitter.stored()
        return split, *self.learn(split, 0, None if self.protocol.folds else 0)

    def predictions(self, keep_first: bool = False) -> Predictions:
        """`keep_first` holds on to the first trial's model, where that is the stored one."""
        parts = []
        for trial in range(self.protocol.trials):
            for fold, split in enumerate(self.splitter.trial(trial)):
                name = self._name(trial, fold)
                if (done := self.journal.load(f"{name} tested")) is None:
                    keep = keep_first and not trial and not self.protocol.folds
                    learner, temperature = self.stored[1:] if keep else self.learn(split, trial, fold)
                    done = {"logits": torch.from_numpy(learner.logits(split.test) / np.float32(temperature))}
                    self.journal.save(f"{name} tested", done)
                    if not keep:
                        self.journal.forget(name)
                parts.append(self._rows(split, trial, softmax(done["logits"].numpy())))
        return Predictions.join(parts)

    def _name(self, trial: int, fold: int | None) -> str:
        part = "" if not self.protocol.folds else ", all folds" if fold is None else f", fold {fold + 1}"
        return f"{self._variant}{', trial' if self._variant else 'Trial'} {trial + 1}{part}"

    def _views(self, count: int) -> Views:
        return Views(self.dataset.pixels, self.dataset.fingerprints, self.recipe.augmentation, count)

    def _rows(self, split: Split, trial: int, probabilities: Floats) -> Predictions:
        test = split.test
        estimates = cellularity(self.dataset.classes(split.train), probabilities)
        return Predictions(
            tile=test,
            trial=np.full(len(test), trial),
            group=self.splitter.groups[test],
            label=self.labels(trial)[test],
            percent=self.dataset.percents[test],
            probabilities=probabilities,
            cellularity=np.full(len(test), np.nan, np.float32) if estimates is None else estimates,
        )
