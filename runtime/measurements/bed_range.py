"""How far the bed depends on the specks and the doubtful epithelium that nobody has reviewed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dbx_edge.runtime.measurements.bed import Findings, TumourBed, beds_around, measure_bed, tiles_of
from dbx_edge.runtime.measurements.doubt import patches_of_doubt
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.tissue import Tissue

Interval = tuple[float, float]

MATERIAL_POINTS = 10.0
"""A pathologist estimates a cellularity in steps of about this."""
MATERIAL_STRETCH = 0.2
"""Of a diameter. Both so much longer move a burden's term for the breast by 3%."""
_FEWEST_TILES = 2
"""A diameter that grows by less has only a blurred edge."""


@dataclass(frozen=True)
class BedRange:
    diameters_mm: tuple[Interval, Interval]
    mean_cellularity: Interval

    @property
    def words(self) -> tuple[str, str, str]:
        """The two diameters and the cellularity, without their units."""
        length, width = (_span(ends, 2) for ends in self.diameters_mm)
        return length, width, _span(self.mean_cellularity, 0)


@dataclass(frozen=True, eq=False)
class BedReadings:
    """The slide's beds, one for each piece of tissue, read in two other ways. The one with the most tumour is first."""

    with_doubt: tuple[TumourBed, ...] = ()
    """If the specks and the doubtful epithelium are all carcinoma. Empty if there are none."""
    without_doubt: tuple[TumourBed, ...] = ()
    """If the doubtful epithelium is all benign. Empty if there is none."""
    range: BedRange | None = None
    """What these allow for the slide's own bed, if that differs materially from its figures."""


def read_beds(tissue: Tissue, found: Findings, roi: Roi | None) -> BedReadings:
    """A drawn bed keeps its outline, so only its cellularity can be in doubt."""
    is_doubtful = np.zeros(len(tissue.grid), bool)
    if tissue.doubtful is not None:
        is_doubtful = patches_of_doubt(tissue.grid, tissue.mpp, tissue.doubtful)
    if not (found.specks or is_doubtful.any()):
        return BedReadings()
    malignant = tissue.with_doubt_as_tumour(is_doubtful)
    with_doubt: tuple[TumourBed, ...]
    if roi and roi.is_bed:
        with_doubt = (measure_bed(malignant, roi.outline_px, roi),)
    else:
        with_doubt = beds_around(malignant, np.union1d(tiles_of(found.invasive_regions), is_doubtful.nonzero()), roi)
    if found.bed is None:
        return BedReadings(with_doubt)
    without_doubt: tuple[TumourBed, ...] = ()
    if is_doubtful.any():
        benign = tissue.with_doubt_as_benign(is_doubtful)
        without_doubt = tuple(measure_bed(benign, own.outline_px, roi) for own in (found.bed, *found.separate_foci))
    tile_mm = tissue.grid.tile_px[0] * tissue.mpp[0] / 1e3
    return BedReadings(with_doubt, without_doubt, _range(found.bed, [with_doubt[0], *without_doubt[:1]], tile_mm))


def _range(bed: TumourBed, others: list[TumourBed], tile_mm: float) -> BedRange | None:
    if bed.mean_cellularity is None:
        return None
    lengths_mm, widths_mm = zip(*(own.diameters_mm for own in (bed, *others)), strict=True)
    percents = [own.mean_cellularity or 0 for own in (bed, *others)]
    stretches_mm = np.ptp([lengths_mm, widths_mm], axis=1)
    allowed_mm = np.maximum(np.multiply(bed.diameters_mm, MATERIAL_STRETCH), _FEWEST_TILES * tile_mm)
    shift = max(abs(percent - bed.mean_cellularity) for percent in percents)
    if (stretches_mm <= allowed_mm).all() and shift <= MATERIAL_POINTS:
        return None
    return BedRange((_ends(lengths_mm), _ends(widths_mm)), _ends(percents))


def _span(ends: Interval, decimals: int) -> str:
    return " to ".join(dict.fromkeys(f"{end:.{decimals}f}" for end in ends))


def _ends(values: Sequence[float]) -> Interval:
    return min(values), max(values)
