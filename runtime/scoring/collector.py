"""Gathers a slide's tiles and their answers, from a file or a scan alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Indices, Mask, Pixels
from dbx_edge.runtime.bundle import Manifest
from dbx_edge.runtime.errors import SlideError
from dbx_edge.runtime.execution import Provenance
from dbx_edge.runtime.kinds import Answers, AnswerSheet, Cells, Kinds, Surroundings, place_cells
from dbx_edge.runtime.scoring.embeddings import Embeddings
from dbx_edge.runtime.scoring.gallery import Gallery, LeftOutGallery
from dbx_edge.runtime.scoring.label_maps import SlideMap
from dbx_edge.runtime.scoring.overview import Overview
from dbx_edge.runtime.scoring.scale_check import ScaleCheck
from dbx_edge.runtime.scoring.scored_slide import Arrival, Pictures, ScoredSlide
from dbx_edge.runtime.slides import (
    WHOLE_TILE,
    Blanks,
    Hues,
    Tile,
    TileGrid,
    TileState,
    blurred_at_seams,
    check_brightfield,
    is_another_stain,
    section_shares,
    seems_swapped,
    tissue_links,
)

_LEAST_UNDER_INK = 1 / 8


def needed_tiles(grid: TileGrid, kinds: Kinds, outlined: Mask) -> Mask:
    """Those to score for an outline. Some kinds need the neighbours too, or the outline would change the scores."""
    return grid.grown(outlined) if kinds.needs_neighbours else outlined


def _blocks_of(tile: Tile) -> int:
    """A tile is scored whole if it is a sliver or an image that is taken whole, even where no block is tissue."""
    if tile.state is TileState.GLASS:
        return 0
    return tile.blocks or WHOLE_TILE * (tile.state is TileState.TISSUE)


class Collector:
    """Any thread may add tiles. One at a time may pass them to the model, and add the answers."""

    def __init__(
        self,
        grid: TileGrid,
        manifest: Manifest,
        wanted: Mask | None = None,
        scores_all: bool = False,
        embeds: bool = False,
    ) -> None:
        """`wanted` marks the tiles of an outline. Only they are scored, unless `scores_all`, and only they can fail the
        slide. A tile that is never added is glass."""
        self.grid = grid
        self.kinds = Kinds(manifest)
        self.embeddings = Embeddings(self.kinds.embedding_width) if embeds else None
        self.scale_check = ScaleCheck()
        self.answered = 0
        self._manifest = manifest
        self._outlined = wanted
        self._wanted = None if scores_all or wanted is None else needed_tiles(grid, self.kinds, wanted)
        self._states = np.zeros(len(grid), np.uint8)
        if self._wanted is not None:
            self._states[~self._wanted] = TileState.OUTSIDE
        self._overview = Overview(grid)
        self._gallery = Gallery(self.kinds, manifest.tiling)
        self._maps = tuple(SlideMap(output, grid, self._overview.pixels.shape[:2]) for output in self.kinds.maps)
        self._left_out = LeftOutGallery()
        self._sheet = AnswerSheet(self.kinds.example, len(grid))
        self._scored_shares = np.zeros(len(grid), np.float32)
        self._has_answer = np.zeros(len(grid), bool)
        self._shares = np.zeros(len(grid), np.float32)
        self._blocks = np.zeros(len(grid), np.uint64)
        self._has_ink = np.zeros(len(grid), bool)
        self._soft_sides = np.zeros(len(grid), np.uint8)
        self._blanks = Blanks(grid)
        self._hues: dict[int, Hues] = {}
        self._cells: dict[int, Cells] = {}

    def wants(self, index: int) -> bool:
        return self._wanted is None or bool(self._wanted[index])

    def is_outlined(self, index: int) -> bool:
        """True of every tile if there is no outline."""
        return self._outlined is None or bool(self._outlined[index])

    def add_tile(self, tile: Tile) -> None:
        """Of a tile that is added twice, the later pixels hold."""
        self._states[tile.index] = tile.state
        self._scored_shares[tile.index] = tile.tissue_share * (tile.state is TileState.TISSUE)
        self._shares[tile.index] = tile.tissue_share
        self._blocks[tile.index] = _blocks_of(tile)
        self._has_ink[tile.index] = tile.state is TileState.INK or tile.has_ink
        self._soft_sides[tile.index] = tile.soft_sides
        self._blanks.add(tile.index, tile.crossings)
        if tile.state in (TileState.TISSUE, TileState.OTHER_STAIN) and self.is_outlined(tile.index):
            self._hues[tile.index] = tile.hues
        else:
            self._hues.pop(tile.index, None)
        self._overview.paint(tile)
        self._left_out.add(tile)

    def mark_lost(self, unmet: Mask | None = None) -> list[int]:
        """After the last tile, for those that a blank hides or that lack planned pixels.

        They become unscanned. Any that were scored stay so, and are returned, since they are cut short.
        What else only neighbours can show is settled too: black fill is glass, and a soft seam is blur.
        """
        is_fill = self._blanks.black_fill(self._shares)
        self._has_ink[is_fill] = False
        is_bare_fill = is_fill & (self._states == TileState.INK) & (self._shares < _LEAST_UNDER_INK)
        self._states[is_bare_fill] = TileState.GLASS
        self._blocks[is_bare_fill] = 0
        self._states = self._with_blurred_seams()
        self._scored_shares *= self.scored
        lost = self._blanks.dropped(self._shares)
        if unmet is not None:
            lost |= unmet
        if self._wanted is not None:
            lost &= self._wanted
        self._states[lost & ~self.scored] = TileState.UNSCANNED
        return list(np.flatnonzero(lost & self.scored).tolist())

    def blank_band_px(self) -> tuple[int, int, int, int] | None:
        """After `mark_lost`. An outline says where the tissue is."""
        band = self._blanks.wide_band(self._shares) if self._outlined is None else None
        return band.box_px if band and TileState.UNSCANNED not in self._states[band.indices] else None

    def to_be_scored(self, tiles: Iterable[tuple[int, Pixels]]) -> Iterator[tuple[int, Pixels]]:
        """Tiles must pass through here on their way to the model, so that the galleries can keep some."""
        return self._gallery.watch(tiles)

    def add_answers(self, indices: Sequence[int], answers: Answers) -> None:
        """Of a tile that is scored twice, the later answer holds."""
        answers = self.kinds.on_grid(answers, np.array(indices, np.int64), self.grid)
        self.revise(indices, answers)
        for held in self._maps:
            held.add(indices, answers.labels[held.output.name])
        self.scale_check.add(indices, self._gallery.add(indices, answers), answers)
        if self.embeddings and answers.embeddings is not None:
            self.embeddings.add(indices, answers.embeddings)
        self.answered += len(indices) - int(self._has_answer[list(indices)].sum())
        self._has_answer[list(indices)] = True

    def revise(self, indices: Sequence[int], answers: Answers) -> None:
        """For answers that come without pixels. Call `renew_galleries` after the last."""
        self._sheet.put(indices, answers)
        if answers.cells is not None:
            self._cells.update(zip(indices, answers.cells, strict=True))

    def renew_galleries(self, fetch: Callable[[Sequence[int]], Iterable[tuple[int, Pixels]]]) -> None:
        scored = np.flatnonzero(self.scored)
        tiles = self._gallery.take_all() | dict(fetch(self._gallery.candidates(scored, self.answers(scored))))
        indices = [index for index, _ in self._gallery.watch(tiles.items())]
        self._gallery.add(indices, self.answers(np.array(indices, np.int64)))

    @property
    def scored(self) -> Mask:
        return np.asarray(self._states == TileState.TISSUE)

    def has_tissue(self, index: int) -> bool:
        return bool(self._shares[index] > 0)

    def check(self, name: str) -> None:
        """Raises `SlideError` if the slide is of a kind that has no result."""
        check_brightfield(name, self._overview.pixels)
        if TileState.UNREADABLE in self._states and not self.scored.any():
            raise SlideError(f"No tissue in {name} could be decoded. Check that it was copied whole.")
        hues = self._all_hues()
        if is_another_stain(hues):
            raise SlideError(
                f"{name} is not H&E: it has almost no eosin, like an immunostain. Give the H&E slide. If this is "
                f"one, {'check that red and blue are not swapped, or ' * seems_swapped(hues)}use a model that was "
                "exported with --any-stain."
            )

    def slide(
        self, name: str, provenance: Provenance, arrival: Arrival | None = None, with_cells: bool = True
    ) -> ScoredSlide:
        """By the answers so far."""
        states = self._with_blurred_seams()
        indices = np.flatnonzero(states == TileState.TISSUE)
        answers = self.answers(indices)
        if with_cells and self._cells:
            answers = replace(answers, cells=[self._cells[index] for index in indices.tolist()])
        answers = self.kinds.on_slide(answers, indices, self.grid)
        cells = None
        if self.kinds.example.cells is not None:
            by_tile = dict(zip(indices.tolist(), answers.cells, strict=True)) if answers.cells else {}
            cells = place_cells(by_tile, self.grid, self._manifest.tiling.step_um, self.kinds.finds_cells_twice)
            answers = self.kinds.counted(answers, cells, indices, self.grid)
        for held in self._maps:
            held.keep_only(self.scored)
        galleries = self._gallery.tiles(indices, answers) | self._left_out.tiles(self._states)
        is_unseen = np.isin(self._states, (TileState.UNREADABLE, TileState.UNSCANNED, TileState.OUTSIDE_TISSUE))
        blocks = np.where(is_unseen, np.uint64(WHOLE_TILE), self._blocks)
        return ScoredSlide(
            slide=name,
            grid=self.grid,
            manifest=self._manifest,
            provenance=provenance,
            states=states,
            tissue_shares=self._shares,
            section_shares=section_shares(self.grid, blocks),
            # Tissue may go on under ink.
            links=tissue_links(self.grid, np.where(self._has_ink, np.uint64(WHOLE_TILE), blocks)),
            answers=replace(answers, cells=None),
            cells=cells,
            pictures=Pictures(self._overview.pixels, galleries, {own.output.name: own.overview for own in self._maps}),
            maps=self._maps,
            arrival=replace(arrival or Arrival(), seems_swapped=seems_swapped(self._all_hues())),
        )

    def answers(self, indices: Indices) -> Answers:
        """Of these scored tiles, by all that is known of their neighbours so far."""
        surroundings = Surroundings(self.grid, self._sheet.all.measures, self._scored_shares)
        return self.kinds.in_context(self._sheet.all.rows(indices), indices, surroundings)

    def _with_blurred_seams(self) -> NDArray[np.uint8]:
        return np.where(blurred_at_seams(self.grid, self._soft_sides), np.uint8(TileState.BLURRED), self._states)

    def _all_hues(self) -> Floats:
        return np.array(list(self._hues.values()), np.float32).reshape(-1, len(Hues._fields))
