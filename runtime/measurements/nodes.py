"""Measures the deposits in a lymph node. A node has no bed."""

from dataclasses import replace

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements.areas import grid_shares, only_areas
from dbx_edge.runtime.measurements.bed import Deposit, Findings, measure_extent, outlines_of
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.tissue import Tissue


def find_in_node(tissue: Tissue, roi: Roi | None) -> Findings:
    """What a pathologist has outlined, and then what else looks like tumour, which is for them to look at."""
    outlined_px = _outlined(tissue, roi)
    rest = tissue.without(outlined_px)
    regions = rest.regions()
    solid = [region for region in regions if not region.is_speck]
    pieces = tissue.pieces

    def deposit(outline_px: BaseGeometry) -> Deposit:
        overlaps = np.bincount(pieces, grid_shares(outline_px, tissue.grid) * (pieces > 0))
        return Deposit(**vars(measure_extent(outline_px, tissue.mpp)), source="roi", piece=int(overlaps.argmax()))

    deposits = [deposit(part) for part in shapely.get_parts(outlined_px) if part.area]
    deposits += [replace(deposit(hull), source="model") for hull in outlines_of(rest, [own.tiles for own in solid])]
    return Findings(
        bed=None,
        regions=tuple(solid),
        specks=tuple(region for region in regions if region.is_speck),
        deposits=tuple(sorted(deposits, key=lambda own: -own.diameters_mm[0])),
        tumour_tiles=sum(len(region.tiles) for region in tissue.regions()),
    )


def _outlined(tissue: Tissue, roi: Roi | None) -> BaseGeometry:
    """On a node, any area that says tumour is a deposit. A drawn bed that holds such areas only says where to look."""
    if roi is None:
        return shapely.Polygon()
    marked = shapely.union_all([roi.deposits_px, *(own.area_px for own in roi.overrides if own.score.percent)])
    if marked.is_empty and roi.is_bed:
        marked = roi.outline_px
    frame = shapely.box(0, 0, *tissue.grid.slide_px)
    return only_areas(marked.difference(roi.healthy_px).intersection(frame))
