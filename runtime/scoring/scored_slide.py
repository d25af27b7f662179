"""What became of each tile of a slide."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Indices, Labels, Mask, Pixels
from dbx_edge.runtime.bundle import Manifest
from dbx_edge.runtime.execution import Provenance
from dbx_edge.runtime.kinds import DOUBTFUL, MALIGNANCY, Answers, Cells, Kinds
from dbx_edge.runtime.scoring.audit.record import Audit
from dbx_edge.runtime.scoring.gallery import GalleryTile
from dbx_edge.runtime.scoring.label_maps import SlideMap
from dbx_edge.runtime.slides import TileGrid, TileState


@dataclass(frozen=True)
class Arrival:
    """How the slide's pixels came, and what was wrong with them."""

    bounds_origin_px: tuple[int, int] = (0, 0)
    is_mpp_confirmed: bool = False
    """Whether the user has insisted on the pixel size, so that it is not doubted."""
    mpp_factor: float = 1
    """The pixel size that the nuclei suggest, over the stated one."""
    seems_swapped: bool = False
    """Whether red and blue seem to have changed places."""
    padded: tuple[int, ...] = ()
    """The scored tiles of a scan that never got all their pixels."""
    cut_short: tuple[int, ...] = ()
    """The tiles whose tissue runs up to pixels of theirs that never came or came blank, or that lack planned ones."""
    unreplaced: tuple[int, ...] = ()
    """The tiles of a scan that keep their earlier answer, since only a part of each was pushed again."""
    overhang: float = 0
    """Of a scan's stained pixels, the share that lay beyond its stated size."""
    unfinished_px: tuple[int, int, int, int] | None = None
    """The box that a scan without a plan never reached, if it had skipped nothing until it stopped."""
    blank_band_px: tuple[int, int, int, int] | None = None
    """The box of a wide blank that was taken for glass, since it cuts no tissue and no plan or outline says more."""
    has_dropped_rescan: bool = False
    """Whether a region that the verdict asked for was pushed again without `replace`."""


@dataclass(frozen=True)
class Timing:
    seconds: float = 0
    reading_seconds: Mapping[str, float] = field(default_factory=dict)
    """The processor time of each stage of reading, over all threads."""
    most_cores: int | None = None
    """What the slide's work was held to, which holds for saving it too."""


@dataclass(frozen=True, eq=False)
class Pictures:
    overview: Pixels
    galleries: Mapping[str, tuple[GalleryTile, ...]]
    maps: Mapping[str, Labels] = field(default_factory=dict)
    """Each map's labels at the overview's size."""
    tiles: Mapping[int, bytes] = field(default_factory=dict)
    """Further ones as JPEG, by their indices in the grid."""


@dataclass(frozen=True, eq=False)
class OutlineEffects:
    """What an outline has taken out of the scores, or changed in them."""

    cells_outside: Cells | None = None
    tumour_outside: tuple[int, ...] = ()
    """The tiles of tumour or doubt that lie mostly beyond a drawn bed and any marked area."""
    is_outside_scored: bool = True
    whole_doubt: Floats | None = None
    """Each scored tile's doubt, with the part that lies beyond the outline or in a marked area."""
    uncorrected: "ScoredSlide | None" = None
    """The same tiles and cells as the model scored them, if a pathologist has overridden any."""


@dataclass(frozen=True, eq=False)
class ScoredSlide:
    slide: str
    """The file's or the scan's name."""
    grid: TileGrid
    manifest: Manifest
    provenance: Provenance
    states: NDArray[np.uint8]
    """The `TileState` of each tile of the grid."""
    tissue_shares: Floats
    """For each tile of the grid, how much of it is tissue, whether or not it could be scored."""
    answers: Answers
    """In the order of `scored`."""
    cells: Cells | None
    """In level-0 pixels. None if the model finds no cells."""
    pictures: Pictures
    section_shares: Floats | None = None
    """For each tile of the grid, how much of it is not open glass. None for scores from before release 0.4.0."""
    links: NDArray[np.uint8] | None = None
    """Each tile's `tissue_links`. None for scores of release 0.4.0 or before."""
    audit: Audit | None = None
    """None if the reference itself scored the slide, or the audit was turned off."""
    maps: tuple[SlideMap, ...] = ()
    """Empty for scores that were read back, whose maps are in their own files."""
    arrival: Arrival = Arrival()
    timing: Timing = Timing()
    outline: OutlineEffects = OutlineEffects()

    def tiles_in(self, state: TileState) -> tuple[int, ...]:
        """The grid's indices of the tiles in this state, rising."""
        return tuple(np.flatnonzero(self.states == state).tolist())

    @cached_property
    def scored(self) -> tuple[int, ...]:
        return self.tiles_in(TileState.TISSUE)

    @cached_property
    def boxes_px(self) -> Indices:
        """Each scored tile's x, y, width and height in level-0 pixels, cut off at the slide's edge."""
        return self.grid.boxes(self.scored)

    @cached_property
    def tiles_of_cells(self) -> Indices:
        """The grid's index of each cell's tile."""
        points_px = np.empty((0, 2)) if self.cells is None else np.column_stack([self.cells["x"], self.cells["y"]])
        return self.grid.tiles_at(points_px)

    @cached_property
    def kinds(self) -> Kinds:
        return Kinds(self.manifest)

    @property
    def probabilities(self) -> Floats:
        """Each scored tile's, [tiles,classes]."""
        return self.answers.probabilities

    @property
    def cellularity(self) -> Floats | None:
        """Each scored tile's, in percent. None if the model's classes have none."""
        return self.answers.cellularity

    @property
    def malignancy(self) -> Floats | None:
        """Of the epithelium in and around each scored tile, from 0 to 1. None if the model has no judge."""
        return self.answers.measures.get(MALIGNANCY)

    @property
    def doubtful(self) -> Floats | None:
        """The percentage of each scored tile that is epithelium which the judge cannot call."""
        return self.answers.measures.get(DOUBTFUL)

    @property
    def padded(self) -> tuple[int, ...]:
        return self.arrival.padded

    @property
    def uncorrected(self) -> "ScoredSlide | None":
        return self.outline.uncorrected

    @cached_property
    def by_student(self) -> Mask:
        """For each scored tile, whether the answer is a student's."""
        return self.audit.by_student[list(self.scored)] if self.audit else np.zeros(len(self.scored), bool)

    @property
    def is_screened(self) -> bool:
        return self.audit is not None and self.audit.screen is not None

    @property
    def flagged(self) -> bool:
        """Whether a scan holds scores that the audit would have had the reference replace."""
        return self.audit is not None and self.audit.left_over > 0
