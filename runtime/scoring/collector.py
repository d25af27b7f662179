"""Gathers a slide's tiles and their answers, from a file or a scan alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.bundle import Manifest
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.execution import Provenance
from dbx_edge.runtime.scoring.audit import Audit
from dbx_edge.runtime.scoring.cell_maps import Cells, named_by_malignancy
from dbx_edge.runtime.scoring.embeddings import Embeddings
from dbx_edge.runtime.scoring.fusion import Answers, by_cellularity
from dbx_edge.runtime.scoring.gallery import Gallery, GalleryTile, LeftOutGallery
from dbx_edge.runtime.scoring.malignancy import Glands
from dbx_edge.runtime.scoring.overview import Overview
from dbx_edge.runtime.scoring.seams import place_cells
from dbx_edge.runtime.slides import (
    SIDES,
    Hues,
    Tile,
    TileGrid,
    TileState,
    check_brightfield,
    is_another_stain,
    seems_swapped,
)


@dataclass(frozen=True, eq=False)
class ScoredSlide:
    """What became of each tile of a slide. Arrays with a row for each scored tile are in the order of `scored`."""

    slide: str
    """The file's or the scan's name."""
    grid: TileGrid
    manifest: Manifest
    provenance: Provenance
    seconds: float
    states: NDArray[np.uint8]
    """The `TileState` of each tile of the grid."""
    probabilities: Floats
    """Each scored tile's, [tiles,classes]."""
    cellularity: Floats | None
    """Each scored tile's, in percent. None if the model's classes have none."""
    cells: Cells | None
    """Records of `x` and `y` in level-0 pixels, `class` (a position in `CELL_CLASSES`) and `score`.
    None if the model finds no cells."""
    overview: Pixels
    galleries: Mapping[str, tuple[GalleryTile, ...]]
    tissue_shares: Floats
    """For each tile of the grid, how much of it is tissue, whether or not it could be scored."""
    seems_swapped: bool = False
    """Whether red and blue seem to have changed places."""
    malignancy: Floats | None = None
    """Of the epithelium in and around each scored tile, from 0 to 1. None if the model has no judge."""
    doubtful: Floats | None = None
    """The percentage of each scored tile that is epithelium which the judge cannot call."""
    audit: Audit | None = None
    """None if the reference itself scored the slide, or the audit was turned off."""
    cells_outside: Cells | None = None
    """Those of the scored tiles that lie outside an outline."""
    uncorrected: "ScoredSlide | None" = None
    """The same tiles and cells as the model scored them, if a pathologist has overridden any."""
    tumour_outside: tuple[int, ...] = ()
    """The tiles that the model takes for tumour, and that lie mostly beyond a drawn bed and any marked area."""
    padded: tuple[int, ...] = ()
    """The scored tiles of a scan that never got all their pixels."""
    cut_short: tuple[int, ...] = ()
    """The tiles of a scan whose tissue runs up to pixels of theirs that never came."""
    unreplaced: tuple[int, ...] = ()
    """The tiles of a scan that keep their earlier answer, since only a part of each was pushed again."""
    overhang: float = 0
    """Of a scan's stained pixels, the share that lay beyond its stated size."""
    reference: str | None = None
    """The host's own name for the slide."""
    bounds_origin_px: tuple[int, int] = (0, 0)
    reading_seconds: Mapping[str, float] = field(default_factory=dict)
    """The processor time of each stage of reading a file, over all threads."""

    def tiles_in(self, state: TileState) -> tuple[int, ...]:
        """The grid's indices of the tiles in this state, rising."""
        return tuple(np.flatnonzero(self.states == state).tolist())

    @cached_property
    def scored(self) -> tuple[int, ...]:
        return self.tiles_in(TileState.TISSUE)

    @cached_property
    def boxes_px(self) -> NDArray[np.int64]:
        """Each scored tile's x, y, width and height in level-0 pixels, cut off at the slide's edge."""
        return self.grid.boxes(self.scored)

    @cached_property
    def by_student(self) -> NDArray[np.bool_]:
        """For each scored tile, whether the answer is a student's."""
        return self.audit.by_student[list(self.scored)] if self.audit else np.zeros(len(self.scored), bool)

    @property
    def is_screened(self) -> bool:
        return self.audit is not None and self.audit.screen is not None

    @property
    def flagged(self) -> bool:
        """Whether a scan holds scores that the audit would have had the reference replace."""
        return self.audit is not None and self.audit.left_over > 0


def needed_tiles(grid: TileGrid, manifest: Manifest, outlined: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Those to score for an outline. A judge needs their neighbours too, or the outline would change the scores."""
    return grid.grown(outlined) if manifest.fusion.judge else outlined


class Collector:
    """Any thread may add tiles. One at a time may pass them to the model, and add the answers."""

    def __init__(
        self,
        grid: TileGrid,
        manifest: Manifest,
        wanted: NDArray[np.bool_] | None = None,
        scores_all: bool = False,
        embeds: bool = False,
    ) -> None:
        """`wanted` marks the tiles of an outline. Only they are scored, unless `scores_all`, and only they can fail the
        slide. A tile that is never added is glass."""
        self.grid, self._manifest, self._outlined = grid, manifest, wanted
        self._wanted = wanted = None if scores_all or wanted is None else needed_tiles(grid, manifest, wanted)
        self.embeddings = Embeddings(manifest) if embeds else None
        self._states = np.zeros(len(grid), np.uint8)
        if wanted is not None:
            self._states[~wanted] = TileState.OUTSIDE
        self._overview, self._gallery, self._left_out = Overview(grid), Gallery(), LeftOutGallery()
        self._probabilities = np.zeros((len(grid), len(manifest.classes)), np.float32)
        self._percents = np.zeros(len(grid), np.float32)
        self._glands = Glands(*np.zeros((2, len(grid)), np.float32))
        self._shares, self._sides = np.zeros(len(grid), np.float32), np.zeros(len(grid), np.uint8)
        self._hues: dict[int, Hues] = {}
        self._cells: dict[int, Cells] = {}
        self._has_answer, self.answered = np.zeros(len(grid), bool), 0

    def wants(self, index: int) -> bool:
        return self._wanted is None or bool(self._wanted[index])

    def is_outlined(self, index: int) -> bool:
        """True of every tile if there is no outline."""
        return self._outlined is None or bool(self._outlined[index])

    def add_tile(self, tile: Tile) -> None:
        """Of a tile that is added twice, the later pixels hold."""
        self._states[tile.index], self._shares[tile.index] = tile.state, tile.tissue_share
        self._sides[tile.index] = tile.sides * (tile.state not in (TileState.GLASS, TileState.INK))
        if tile.state is not TileState.TISSUE:
            self._glands.epithelium[tile.index] = 0
        if tile.state in (TileState.TISSUE, TileState.OTHER_STAIN) and self.is_outlined(tile.index):
            self._hues[tile.index] = tile.hues
        else:
            self._hues.pop(tile.index, None)
        self._overview.paint(tile)
        self._left_out.add(tile)

    def add_unscanned(self, missing: NDArray[np.bool_]) -> None:
        """Of the tiles that a scan never got, mark those that tissue runs up to, and those in line beyond them."""
        shape = (self.grid.rows, self.grid.columns)
        open_ground = (missing & (self._states == TileState.GLASS)).reshape(shape)
        for side, (across, down) in enumerate(SIDES):
            # Turned so that this side faces down the rows.
            turn = np.s_[:: across or down]
            cut, blank, states = (
                (held.T if across else held)[turn]
                for held in ((self._sides >> side & 1).reshape(shape), open_ground, self._states.reshape(shape))
            )
            reached = np.zeros(cut.shape[1], bool)
            for row in range(1, len(cut)):
                reached = (reached | (cut[row - 1] > 0)) & blank[row]
                states[row, reached] = TileState.UNSCANNED

    def to_be_scored(self, tiles: Iterable[tuple[int, Pixels]]) -> Iterator[tuple[int, Pixels]]:
        """Tiles must pass through here on their way to the model, so that the galleries can keep some."""
        return self._gallery.watch(tiles)

    def add_answers(self, indices: Sequence[int], answers: Answers) -> None:
        """Of a tile that is scored twice, the later answer holds."""
        self.revise(indices, answers)
        self._gallery.add(indices, answers)
        if self.embeddings and answers.embeddings is not None:
            self.embeddings.add(indices, answers.embeddings)
        self.answered += len(indices) - int(self._has_answer[list(indices)].sum())
        self._has_answer[list(indices)] = True

    def revise(self, indices: Sequence[int], answers: Answers) -> None:
        """For answers that come without pixels. Call `renew_galleries` after the last."""
        self._probabilities[list(indices)] = answers.probabilities
        if answers.cellularity is not None:
            self._percents[list(indices)] = answers.cellularity
        if answers.cells is not None:
            self._cells.update(zip(indices, answers.cells, strict=True))
        if answers.glands is not None:
            # A tile that was scanned again meanwhile may be tissue no longer.
            is_tissue = self._states[list(indices)] == TileState.TISSUE
            self._glands.epithelium[list(indices)] = answers.glands.epithelium * is_tissue
            self._glands.logits[list(indices)] = answers.glands.logits

    def renew_galleries(self, fetch: Callable[[Sequence[int]], Iterable[tuple[int, Pixels]]]) -> None:
        scored = np.flatnonzero(self.scored)
        tiles = self._gallery.take_all() | dict(fetch(self._gallery.candidates(scored, self.answers(scored))))
        indices = [index for index, _ in self._gallery.watch(tiles.items())]
        self._gallery.add(indices, self.answers(np.array(indices, np.int64)))

    @property
    def scored(self) -> NDArray[np.bool_]:
        return np.asarray(self._states == TileState.TISSUE)

    def check(self, name: str) -> None:
        """Raises `SlideError` if the slide is of a kind that has no result."""
        check_brightfield(name, self._overview.pixels)
        if TileState.UNREADABLE in self._states and not self.scored.any():
            raise SlideError(f"No tissue in {name} could be decoded. Check that it was copied whole.")
        if is_another_stain(hues := self._all_hues()):
            raise SlideError(
                f"{name} is not H&E: it has almost no eosin, like an immunostain. Give the H&E slide. If this is "
                f"one, {'check that red and blue are not swapped, or ' * seems_swapped(hues)}use a model that was "
                "exported with --any-stain."
            )

    def slide(self, name: str, provenance: Provenance, with_cells: bool = True) -> ScoredSlide:
        """By the answers so far."""
        manifest, scored = self._manifest, self.scored
        indices = np.flatnonzero(scored)
        answers = self.answers(indices)
        cells = {index: found for index, found in self._cells.items() if with_cells and scored[index]}
        galleries = self._gallery.tiles(scored)
        malignancy = doubtful = None
        if manifest.fusion.doubt:
            judged = self._glands.in_context(self.grid, indices)
            malignancy = judged.malignancy
            doubtful = judged.doubtful(manifest.fusion.doubt)
            by_tile = dict(zip(indices.tolist(), malignancy.tolist(), strict=True))
            cells = {index: named_by_malignancy(found, by_tile[index]) for index, found in cells.items()}
            galleries = self._gallery.judged_tiles(indices, judged.cellularity, doubtful * malignancy)
        return ScoredSlide(
            *(name, self.grid, manifest, provenance, 0, self._states, answers.probabilities),
            cellularity=answers.cellularity,
            cells=place_cells(cells, self.grid, manifest.tiling.size_um) if manifest.finds_cells else None,
            overview=self._overview.pixels,
            galleries=galleries | self._left_out.tiles(self._states),
            tissue_shares=self._shares,
            seems_swapped=seems_swapped(self._all_hues()),
            malignancy=malignancy,
            doubtful=doubtful,
        )

    def answers(self, indices: NDArray[np.int64]) -> Answers:
        """These scored tiles' probabilities and cellularity, by all that is known of their neighbours so far."""
        manifest = self._manifest
        if manifest.fusion.judge:
            return by_cellularity(manifest, self._glands.in_context(self.grid, indices).cellularity)
        return Answers(self._probabilities[indices], self._percents[indices] if manifest.has_cellularity else None)

    def _all_hues(self) -> Floats:
        return np.array(list(self._hues.values()), np.float32).reshape(-1, len(Hues._fields))
