"""The cellularity map as a Parametric Map, with one pixel for each tile."""

from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes

from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.dicom.source import SourceImage, term
from dbx_edge.runtime.scoring import ScoredSlide

CELLULARITY = term("CELLULARITY", "Tumour cellularity")
_STEPS = 100
"""For each point. The stored value 0 is a tile without a score, and lies outside the mapping."""


def write_map(source: SourceImage, slide: ScoredSlide, summary: Summary, path: Path) -> None:
    assert slide.cellularity is not None
    grid, top = slide.grid, 100 * _STEPS + 1
    stored = np.zeros(len(grid), np.uint16)
    stored[list(slide.scored)] = np.rint(slide.cellularity * _STEPS) + 1
    # DICOM gives the middle of the first pixel, and a row's spacing before a column's.
    middle, right, below = source.on_slide_mm(np.multiply([(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)], grid.tile_px))
    spacing = [float(np.linalg.norm(other - middle)) for other in (below, right)]
    with source.making(summary, "Cellularity", 1) as series:
        made = hd.pm.ParametricMap(
            source_images=[source.data],
            pixel_array=stored.reshape(1, grid.rows, grid.columns),
            contains_recognizable_visual_features=False,
            real_world_value_mappings=[
                hd.pm.RealWorldValueMapping(
                    *("cellularity", "Tumour cellularity. Stored 0 is a tile with no score.", codes.UCUM.Percent),
                    value_range=(1, top),
                    slope=1 / _STEPS,
                    intercept=-1 / _STEPS,
                    quantity_definition=CELLULARITY,
                )
            ],
            voi_lut_transformations=[hd.VOILUTTransformation(window_center=top / 2, window_width=top)],
            pixel_measures=hd.PixelMeasuresSequence(spacing, slice_thickness=source.thickness_mm),
            plane_positions=[hd.PlanePositionSequence("SLIDE", middle.tolist(), (1, 1))],
            plane_orientation=hd.PlaneOrientationSequence("SLIDE", source.data.ImageOrientationSlide),
            tile_pixel_array=True,
            tile_size=(min(grid.rows, 256), min(grid.columns, 256)),
            dimension_organization_type="TILED_SPARSE",
            content_label="CELLULARITY",
            content_description=series["series_description"],
            content_qualification="RESEARCH",
            **series,
        )
        made.save_as(path)
