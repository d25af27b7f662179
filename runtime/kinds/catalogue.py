"""The list of kinds, and those of one model taken together."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Floats, Indices, Mask, Outputs
from dbx_edge.runtime.bundle import GateFigures, Manifest, Output
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.kinds import area_map, classes, embedding, label_map, malignancy, named_points, points, value
from dbx_edge.runtime.kinds.answers import Answers, Cells, SlideAnswers
from dbx_edge.runtime.kinds.contract import (
    LEAST_CERTAIN,
    MOST_CELLULAR,
    MOST_MIXED,
    Kind,
    Mark,
    Ranks,
    Shading,
    Surroundings,
)
from dbx_edge.runtime.slides import TileGrid

KINDS: dict[str, type[Kind]] = {
    "classes": classes.Classes,
    "map": area_map.AreaMap,
    "points": points.Points,
    "malignancy": malignancy.Malignancy,
    "value": value.Value,
    "embedding": embedding.Embedding,
}
"""By the name that a manifest uses. They read a batch in this order, so each may build on those above it."""

WITH_NAMED_CHANNELS: dict[str, type[Kind]] = {"map": label_map.LabelMap, "points": named_points.NamedPoints}
"""These read the outputs that name their own classes. Our cell models' channels have fixed meanings instead."""

KIND_FILES = tuple({name: None for kind in (*KINDS.values(), *WITH_NAMED_CHANNELS.values()) for name in kind.files})


class Kinds:
    """The methods are those of `Kind`, for all of a model's outputs. Raises `BundleError` if these make no sense."""

    def __init__(self, manifest: Manifest) -> None:
        for output in manifest.outputs:
            if output.kind not in KINDS:
                raise BundleError(
                    f"The model {manifest.name} has an output of the kind {output.kind!r}, and this dbx-edge knows "
                    f"only {', '.join(KINDS)}. Upgrade dbx-edge."
                )
        self._manifest = manifest
        given = (manifest.outputs_of(name) for name in KINDS)
        self._kinds = [_kind_of(outputs)(manifest, outputs) for outputs in given if outputs]
        if self.example.probabilities.shape[1] != len(manifest.classes):
            raise BundleError(f"No output of {manifest.name} gives a tile's class. Export it with classes or a map.")
        self.needs_neighbours = any(kind.needs_neighbours for kind in self._kinds)
        self.allows_student = all(kind.allows_student for kind in self._kinds)
        self.only_embeds = all(kind.is_only_an_embedding for kind in self._kinds)
        self.gives_shares = any(kind.gives_shares for kind in self._kinds)
        self.cell_classes = tuple(name for kind in self._kinds for name in kind.cell_classes)
        self.knows_tumour_cells = any(isinstance(kind, points.Points) for kind in self._kinds)
        """Whether its cells are of `CELL_CLASSES`, whose meanings the measurements rely on."""
        self.finds_cells_twice = any(kind.finds_cells_twice for kind in self._kinds)
        self.share_names = {name: own for kind in self._kinds for name, own in kind.share_names.items()}
        self.maps = tuple(output for output in manifest.outputs if output.name in self.share_names)
        """The outputs that give labels."""
        self.second_look = next((kind for kind in self._kinds if kind.is_second_look), None)

    @cached_property
    def example(self) -> Answers:
        """The answers for one tile of zeros. They show what all answers hold."""
        return self.read(self._blank_outputs())

    @cached_property
    def embedding_width(self) -> int:
        """0 if the model has no embedding."""
        return sum(part.shape[1] for kind in self._kinds for part in kind.embeddings(self._blank_outputs()))

    @property
    def float_graphs(self) -> set[str]:
        """Those that INT8 leaves alone."""
        outputs = {output for kind in self._kinds if kind.stays_in_float for output in kind.outputs}
        return {graph.name for graph in self._manifest.graphs if outputs.intersection(graph.outputs)}

    def wanted(self, embeds: bool = False) -> list[str]:
        """The outputs that `read` needs."""
        fetched = [kind for kind in self._kinds if embeds or not kind.is_only_an_embedding]
        return [output.name for kind in fetched or self._kinds for output in kind.outputs]

    def read(self, outputs: Outputs, embeds: bool = False) -> Answers:
        """Each tile's answer by itself."""
        tiles = len(next(iter(outputs.values())))
        answers = Answers(np.ones((tiles, 0 if self._manifest.has_classes else 1), np.float32))
        for kind in self._kinds:
            answers = kind.read(outputs, answers)
        if not embeds:
            return answers
        return replace(answers, embeddings=np.hstack([part for own in self._kinds for part in own.embeddings(outputs)]))

    def on_grid(self, answers: Answers, indices: Indices, grid: TileGrid) -> Answers:
        for kind in self._kinds:
            answers = kind.on_grid(answers, indices, grid)
        return answers

    def counted(self, answers: Answers, cells: Cells, scored: Indices, grid: TileGrid) -> Answers:
        for kind in self._kinds:
            answers = kind.counted(answers, cells, scored, grid)
        return answers

    def in_context(self, answers: Answers, indices: Indices, surroundings: Surroundings) -> Answers:
        for kind in self._kinds:
            answers = kind.in_context(answers, indices, surroundings)
        return answers

    def on_slide(self, answers: Answers, scored: Indices, grid: TileGrid) -> Answers:
        for kind in self._kinds:
            answers = kind.on_slide(answers, scored, grid)
        return answers

    def is_provisional(self, answers: Answers) -> Mask:
        return np.asarray(np.any([kind.is_provisional(answers) for kind in self._kinds], axis=0))

    def student_features(self, outputs: Outputs, answers: Answers) -> list[Floats]:
        return [part for kind in self._kinds for part in kind.student_features(outputs, answers)]

    def differences(self, fast: Answers, exact: Answers) -> dict[str, float]:
        return {name: value for kind in self._kinds for name, value in kind.differences(fast, exact).items()}

    def faults(self, figures: GateFigures) -> list[str]:
        return [fault for kind in self._kinds for fault in kind.faults(figures)]

    def described(self, figures: GateFigures) -> dict[str, str]:
        return {title: text for kind in self._kinds for title, text in kind.described(figures).items()}

    def probability_columns(self, answers: Answers) -> dict[str, Floats]:
        """There are none if they would only repeat a map's shares, or the model has no classes."""
        if self.gives_shares or not self._manifest.has_classes:
            return {}
        names = (f"prob_{tile_class.name}" for tile_class in self._manifest.classes)
        return dict(zip(names, answers.probabilities.T, strict=True))

    def columns(self, answers: Answers) -> dict[str, list[str]]:
        return {name: column for kind in self._kinds for name, column in kind.columns(answers).items()}

    def writers(self, slide: SlideAnswers) -> dict[str, Callable[[Path], None]]:
        return {name: partial(kind.write, slide) for kind in self._kinds for name in kind.files}

    def marks(self, answers: Answers) -> list[Mark]:
        """Those that some tile has."""
        return [mark for kind in self._kinds for mark in kind.marks(answers) if mark.tiles.any()]

    def shading(self, answers: Answers) -> Shading | None:
        """None if the model has classes, which then colour the tiles."""
        if self._manifest.has_classes:
            return None
        return next(filter(None, (kind.shading(answers) for kind in self._kinds)), None)

    def ranks(self, answers: Answers) -> Ranks:
        ranks = {} if answers.cellularity is None else {MOST_CELLULAR: -answers.cellularity}
        if self._manifest.has_classes:
            ranks[MOST_MIXED if self.gives_shares else LEAST_CERTAIN] = classes.margins(answers.probabilities)
        for kind in self._kinds:
            ranks = kind.ranks(answers, ranks)
        return ranks

    def caption(self, gallery: str, answers: Answers, row: int) -> list[str]:
        return [line for kind in self._kinds for line in kind.caption(gallery, answers, row)]

    def _blank_outputs(self) -> Outputs:
        return {output.name: np.zeros((1, *output.shape), np.float32) for output in self._manifest.outputs}


def _kind_of(outputs: Sequence[Output]) -> type[Kind]:
    """For outputs of one kind."""
    name = outputs[0].kind
    return WITH_NAMED_CHANNELS.get(name, KINDS[name]) if any(own.classes for own in outputs) else KINDS[name]
