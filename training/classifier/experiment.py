"""Runs one recipe over the trials and folds of a protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dbx_edge.calibration.gating.temperature import fit_temperature
from dbx_edge.runtime.arrays import Floats, softmax
from dbx_edge.runtime.kinds import cellularity
from dbx_edge.runtime.progress import Reporter
from dbx_edge.training.augmentation.views import Views
from dbx_edge.training.classifier.loop import Learner, Task, entry_for
from dbx_edge.training.classifier.network import Network
from dbx_edge.training.classifier.recipe import Recipe
from dbx_edge.training.data.dataset import Dataset, Indices
from dbx_edge.training.data.splits import Protocol, Split, Splitter
from dbx_edge.training.embeddings import swin_tail
from dbx_edge.training.embeddings.backbone import Backbone
from dbx_edge.training.embeddings.features import CachedFeatures, Features, LiveFeatures, unfrozen
from dbx_edge.training.fitting.journal import Journal
from dbx_edge.training.reports.predictions import Predictions

_FRESH_VIEWS = 2**31


@dataclass(frozen=True, eq=False)
class Outcome:
    """Of one fold of one trial."""

    predictions: Predictions
    validation_loss: float


class Experiment:
    """An ablation overrides `make_heads`, `features` or `labels`, and says how it differs in `change`."""

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        protocol: Protocol,
        reporter: Reporter,
        title: str = "",
        change: object = None,
    ) -> None:
        self.dataset = dataset
        self.recipe = recipe
        self.protocol = protocol
        self.reporter = reporter
        self.splitter = Splitter(dataset, protocol)
        self._title = title
        branches = zip(recipe.architecture.branches(len(recipe.encoders)), recipe.encoders, strict=True)
        self.backbones = {branch: Backbone.resolve(source, branch) for branch, source in branches}
        # Not the classifier, so that all three share one network; nor the trials, so that a rerun can add some.
        facts = (replace(recipe, classifier=None), replace(protocol, trials=1), change)
        self._journal = Journal(dataset.identity, [backbone.identity for backbone in self.backbones.values()], *facts)

    @cached_property
    def embeddings(self) -> list[Floats]:
        return [backbone.embed(self._views(self.recipe.views), self.reporter) for backbone in self.backbones.values()]

    def labels(self, trial: int) -> Indices:
        return self.dataset.labels

    def features(self, split: Split) -> Features:
        recipe = self.recipe
        if not recipe.unfreeze:
            return CachedFeatures(self.embeddings)
        frozen = recipe.architecture.frozen_encoders
        blocks = {branch: 0 if at < frozen else recipe.unfreeze for at, branch in enumerate(self.backbones)}
        side = self.dataset.tiling.input_px
        views = self._views(recipe.views)
        tuned = {branch: backbone.build(side) for branch, backbone in self.backbones.items() if blocks[branch]}
        if not all(swin_tail.has_tail(encoder, recipe.unfreeze) for encoder in tuned.values()):
            encoders = {b: tuned[b] if b in tuned else backbone.build(side) for b, backbone in self.backbones.items()}
            return LiveFeatures(encoders, blocks, self._views(_FRESH_VIEWS))
        cached = [
            swin_tail.tail_inputs(backbone, tuned[branch], recipe.unfreeze, views, self.reporter)
            if branch in tuned
            else backbone.embed(views, self.reporter)
            for branch, backbone in self.backbones.items()
        ]
        tails = {at: swin_tail.tail(tuned[b], recipe.unfreeze) for at, b in enumerate(self.backbones) if b in tuned}
        return CachedFeatures(cached, tails, unfrozen(tuned, blocks))

    def make_heads(self, widths: Sequence[int]) -> nn.Module:
        return self.recipe.architecture.heads.untrained(widths, len(self.dataset.class_names))

    def train(self, split: Split, trial: int, fold: int | None) -> Network:
        targets = np.eye(len(self.dataset.class_names), dtype=np.float32)[self.labels(trial), None]
        title = f"{self._title}, trial {trial + 1}" if self._title else f"Trial {trial + 1}"
        if self.protocol.folds:
            title += ", all folds" if fold is None else f", fold {fold + 1}"
        task = Task(title, self.features(split), self.make_heads, targets, split, self._seed(trial, fold))
        return Learner(task, self.recipe.schedule).fit(self._journal, self.reporter)

    def learn(self, split: Split, trial: int, fold: int | None) -> tuple[Network, float]:
        """The fitted network and its temperature. A fold of None is the fit on all folds."""
        network = self.train(split, trial, fold)
        # Added phantoms are easy, and would make the model too sure of real tissue.
        own = split.validation[[not self.dataset.samples[tile].added for tile in split.validation]]
        temperature = fit_temperature(network.logits(own), self.labels(trial)[own])
        # Below 1 it would undo the smoothing, which is there to keep INT8's error small.
        return network, max(1.0, temperature) if self.recipe.schedule.label_smoothing else temperature

    @cached_property
    def stored(self) -> tuple[Split, Network, float]:
        """The model to keep. It is never chosen by its test figures."""
        split = self.splitter.stored()
        return split, *self.learn(split, 0, None if self.protocol.folds else 0)

    def outcomes(self, storing: bool = False) -> list[Outcome]:
        """`storing` holds on to the first trial's model, where that is the stored one."""
        found = []
        for trial in range(self.protocol.trials):
            for fold, split in enumerate(self.splitter.trial(trial)):
                name = f"tested {trial} {fold} {self.recipe.classifier}"
                tested = self._journal.load(name)
                if tested is None:
                    is_stored = storing and not trial and not self.protocol.folds
                    network, temperature = self.stored[1:] if is_stored else self.learn(split, trial, fold)
                    tested = self._test(network, temperature, split, trial)
                    self._journal.save(name, tested)
                    # The network may yet serve another classifier.
                    if not is_stored and not self.recipe.classifier:
                        self._journal.drop(entry_for(self._seed(trial, fold)))
                predictions = self._rows(split, trial, softmax(tested["logits"].numpy()))
                found.append(Outcome(predictions, tested["validation_loss"]))
        return found

    def forget(self) -> None:
        """Delete what was kept for resuming."""
        self._journal.delete()

    def _test(self, network: Network, temperature: float, split: Split, trial: int) -> dict[str, Any]:
        """The test tiles' logits and the validation loss, as the journal keeps them."""
        test = torch.from_numpy(network.logits(split.test)) / temperature
        validation = torch.from_numpy(network.logits(split.validation)) / temperature
        loss = functional.cross_entropy(validation, torch.from_numpy(self.labels(trial)[split.validation]))
        return {"logits": test, "validation_loss": float(loss)}

    def _seed(self, trial: int, fold: int | None) -> tuple[int, ...]:
        return self.protocol.seed, trial, 0 if fold is None else fold + 1

    def _views(self, count: int) -> Views:
        kind = self.recipe.augmentation
        return Views(self.dataset.pixels, self.dataset.fingerprints, kind, 1 if kind == "none" else count)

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


def pooled(outcomes: Sequence[Outcome]) -> Predictions:
    return Predictions.join([outcome.predictions for outcome in outcomes])
