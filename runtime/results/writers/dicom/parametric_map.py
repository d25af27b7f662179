"""The cellularity map as a Parametric Map."""

from pathlib import Path

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom.sr.codedict import codes

from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.dicom.source import SourceImage, term
from dbx_edge.runtime.scoring import ScoredSlide
from dbx_edge.runtime.slides import TileGrid

CELLULARITY = term("CELLULARITY", "Tumour cellularity")
_STEPS = 100
"""Stored values for each point of cellularity."""
_GAP_POINTS = 20
"""How far below 0% the stored value 0 lies, which is a tile without a score.

Slim has no clear colour, and ignores a padding value. So only a gap in its window gives 0% a colour of its own.
"""
_STORED_AT_0 = _GAP_POINTS * _STEPS
_STORED_AT_100 = (_GAP_POINTS + 100) * _STEPS
_FRAME_PX = 256


def write_map(source: SourceImage, slide: ScoredSlide, summary: Summary, path: Path) -> None:
    assert slide.cellularity is not None
    by_tile = np.zeros(len(slide.grid), np.uint16)
    by_tile[list(slide.scored)] = _STORED_AT_0 + np.rint(slide.cellularity * _STEPS)
    stored, side_px = _square_pixels(by_tile, slide.grid)
    rows, columns = stored.shape
    # DICOM gives the middle of the first pixel, and a row's spacing before a column's.
    middle, right, below = source.on_slide_mm(np.multiply([(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)], side_px))
    spacing = [float(np.linalg.norm(other - middle)) for other in (below, right)]
    window = hd.VOILUTTransformation(window_center=_STORED_AT_100 / 2, window_width=_STORED_AT_100)
    with source.making(summary, "Cellularity", 1) as series:
        made = hd.pm.ParametricMap(
            source_images=[source.data],
            pixel_array=stored[None],
            contains_recognizable_visual_features=False,
            real_world_value_mappings=_mappings(),
            voi_lut_transformations=[window],
            pixel_measures=hd.PixelMeasuresSequence(spacing, slice_thickness=source.thickness_mm),
            plane_positions=[hd.PlanePositionSequence("SLIDE", middle.tolist(), (1, 1))],
            plane_orientation=hd.PlaneOrientationSequence("SLIDE", source.data.ImageOrientationSlide),
            tile_pixel_array=True,
            tile_size=(min(rows, _FRAME_PX), min(columns, _FRAME_PX)),
            dimension_organization_type="TILED_SPARSE",
            content_label="CELLULARITY",
            content_description=series["series_description"],
            content_qualification="RESEARCH",
            **series,
        )
        made.save_as(path)


def _square_pixels(by_tile: NDArray[np.uint16], grid: TileGrid) -> tuple[NDArray[np.uint16], int]:
    """The map, and the side of its pixels in level-0 pixels.

    Slim stretches a map by one whole number along both axes. So tiles that are not square are sampled more finely.
    """
    width, height = grid.tile_px
    side_px = width if width == height else max(1, min(width, height) // 4)
    across, down = (np.arange(0, extent, side_px) + side_px // 2 for extent in grid.slide_px)
    rows = np.minimum(down // height, grid.rows - 1)
    columns = np.minimum(across // width, grid.columns - 1)
    return by_tile.reshape(grid.rows, grid.columns)[np.ix_(rows, columns)], side_px


def _mappings() -> list[hd.pm.RealWorldValueMapping]:
    """The first holds only scores. Slim's legend spans all mappings, so the second makes it span the window."""
    scores = hd.pm.RealWorldValueMapping(
        "cellularity",
        "Tumour cellularity in percent. Below 0 (black) is no score.",
        codes.UCUM.Percent,
        value_range=(_STORED_AT_0, _STORED_AT_100),
        slope=1 / _STEPS,
        intercept=-_GAP_POINTS,
        quantity_definition=CELLULARITY,
    )
    no_score = hd.pm.RealWorldValueMapping(
        "no score",
        "Glass, or tissue that was not scored.",
        codes.UCUM.NoUnits,
        value_range=(0, 0),
        slope=1 / _STEPS,
        intercept=-_GAP_POINTS,
    )
    return [scores, no_score]
