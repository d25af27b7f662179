"""What the runtime asks of a kind of output. Each method has a default, so a kind overrides only what it needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from dbx_edge.runtime.arrays import Floats, Indices, Mask, Outputs, Tiles
from dbx_edge.runtime.bundle import GateFigures, Manifest, Output
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.kinds.answers import Answers, Cells, SlideAnswers
from dbx_edge.runtime.slides import TileGrid

MOST_CELLULAR = "Most cellular"
LEAST_CERTAIN = "Least certain"
MOST_MIXED = "Most mixed"

Ranks = dict[str, Floats]
"""For each gallery's title, a number for each tile. The lowest are shown, and an infinite one never is."""


@dataclass(frozen=True, eq=False)
class Mark:
    """Tiles that every picture of the slide shows in a colour of their own, with a line in its legend."""

    name: str
    meaning: str
    colour: tuple[int, int, int]
    tiles: Mask


@dataclass(frozen=True, eq=False)
class Shading:
    """What colours the tiles of a model that has no classes."""

    name: str
    values: Floats
    starts_at_zero: bool = False

    @property
    def ends(self) -> tuple[float, float]:
        """The values at the two ends of the colour ramp."""
        if not len(self.values):
            return 0, 1
        low = 0 if self.starts_at_zero else float(self.values.min())
        return low, max(float(self.values.max()), low + 1e-9)

    @property
    def shares(self) -> Floats:
        low, high = self.ends
        return (self.values - low) / (high - low)

    @property
    def ticks(self) -> list[str]:
        return [f"{value:.3g}" for value in np.linspace(*self.ends, 3)]


@dataclass(frozen=True, eq=False)
class Surroundings:
    """What each tile of a grid has said by itself so far."""

    grid: TileGrid
    measures: Mapping[str, Floats]
    tissue_shares: Floats
    """How much of each tile is tissue. It is 0 for one that is not scored."""


def column_names(prefix: str, outputs: Iterable[Output], taken: Iterable[str] = ()) -> dict[str, list[str]]:
    """For each output, a column for each class. A class whose name is taken gets its output's name as well."""
    names = {}
    seen = set(taken)
    for output in outputs:
        names[output.name] = [f"{prefix}_{f'{output.name}_' * (own in seen)}{own}" for own in output.classes]
        seen.update(output.classes)
    return names


class Kind:
    """Stands for all of one model's outputs that have this kind."""

    files: ClassVar[tuple[str, ...]] = ()
    """The names of the files that `write` adds to a slide's folder."""
    needs_neighbours: ClassVar[bool] = False
    """Whether `in_context` reads the eight tiles around each."""
    stays_in_float: ClassVar[bool] = False
    """Whether INT8 leaves the graphs that give it alone."""
    is_second_look: ClassVar[bool] = False
    """Whether its graph sees only the `chosen_tiles`. The others get zeros from it."""
    is_only_an_embedding: ClassVar[bool] = False
    """Whether it is fetched from the device only when embeddings are asked for."""

    def __init__(self, manifest: Manifest, outputs: Sequence[Output]) -> None:
        self.manifest = manifest
        self.outputs = outputs
        self.check()

    def check(self) -> None:
        """Call `require` for each rule that the outputs' shapes and the manifest must keep."""

    def require(self, holds: bool, rule: str) -> None:
        if not holds:
            given = ", ".join(f"{output.name} {list(output.shape)}" for output in self.outputs)
            raise BundleError(f"The model {self.manifest.name} gives {given}, but {rule}. Correct it, and export it.")

    # Measuring

    @property
    def allows_student(self) -> bool:
        """Whether nothing is lost if a student answers in the model's place. A student gives only classes."""
        return False

    @property
    def gives_shares(self) -> bool:
        """Whether the tile's `probabilities` come from it, and are shares of the tile's area."""
        return False

    @property
    def cell_classes(self) -> tuple[str, ...]:
        """Those of the cells that it finds."""
        return ()

    @property
    def finds_cells_twice(self) -> bool:
        """Whether the tiles on both sides of a seam may find the nucleus that it cuts."""
        return bool(self.cell_classes)

    @property
    def share_names(self) -> Mapping[str, Sequence[str]]:
        """For each of its maps of labels, the measures that hold its classes' shares of a tile."""
        return {}

    def chosen_tiles(self, outputs: Outputs) -> Mask:
        """For a second look: the tiles that are worth it, by the other outputs."""
        return np.ones(len(next(iter(outputs.values()))), bool)

    def second_view(self, tiles: Tiles) -> Tiles:
        """For a second look: what its graph is shown of those tiles."""
        return tiles

    def read(self, outputs: Outputs, answers: Answers) -> Answers:
        """Add what a batch's outputs say to the answers of the kinds before this one."""
        return answers

    def on_grid(self, answers: Answers, indices: Indices, grid: TileGrid) -> Answers:
        """A batch's answers, once it is known where its tiles lie."""
        return answers

    def counted(self, answers: Answers, cells: Cells, scored: Indices, grid: TileGrid) -> Answers:
        """A slide's answers, once its cells have been placed and none is there twice."""
        return answers

    def in_context(self, answers: Answers, indices: Indices, surroundings: Surroundings) -> Answers:
        """The answers of these tiles of the grid, once their neighbours have had their say."""
        return answers

    def on_slide(self, answers: Answers, scored: Indices, grid: TileGrid) -> Answers:
        """The last word, on all of a slide's scored tiles at once. It is what is saved and drawn."""
        return answers

    def is_provisional(self, answers: Answers) -> Mask:
        """The tiles whose answers `in_context` may still change. A scan reports those again."""
        return np.zeros(len(answers.probabilities), bool)

    def student_features(self, outputs: Outputs, answers: Answers) -> list[Floats]:
        """Arrays [tiles,width] that help to predict a teacher, when this model screens for one."""
        return []

    def embeddings(self, outputs: Outputs) -> list[Floats]:
        """Arrays [tiles,width] for `embeddings.h5`."""
        return []

    # The gate and the audit

    def differences(self, fast: Answers, exact: Answers) -> dict[str, float]:
        """Named figures for how far a faster precision lies from the reference, on the same tiles.

        The audit has cells and labels for only some of its tiles, so it asks once with them and once without.
        """
        return {}

    def faults(self, figures: GateFigures) -> list[str]:
        """A sentence for each of those figures that is beyond its limit. `figures.get(name)` gives one."""
        return []

    def described(self, figures: GateFigures) -> dict[str, str]:
        """Those figures for a reader, by their titles."""
        return {}

    # Saving

    def columns(self, answers: Answers) -> dict[str, list[str]]:
        """Its columns of `tiles.csv`."""
        return {}

    def write(self, slide: SlideAnswers, path: Path) -> None:
        """Write the one of its `files` that `path` names."""

    # Drawing

    def marks(self, answers: Answers) -> list[Mark]:
        return []

    def shading(self, answers: Answers) -> Shading | None:
        return None

    def ranks(self, answers: Answers, usual: Ranks) -> Ranks:
        """Which tiles the report's galleries show. It is asked of each batch, and then of the whole slide."""
        return usual

    def caption(self, gallery: str, answers: Answers, row: int) -> list[str]:
        """Two short lines under a tile of one of its own galleries. Without any, the tile's class is named."""
        return []
