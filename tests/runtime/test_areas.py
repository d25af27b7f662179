"""The quick ways to lay areas on tiles and cells, against Shapely's own."""

import numpy as np
import pytest
import shapely

from dbx_edge.runtime.measurements import areas
from dbx_edge.runtime.measurements.areas import clipped, grid_shares, is_intricate, joined, points_inside
from dbx_edge.runtime.results import result_of
from dbx_edge.runtime.slides import TileGrid
from tests.runtime.judged import SURE, judged
from tests.runtime.test_roi import labelled

GRID = TileGrid((1000, 700), (128, 96))


@pytest.mark.parametrize("seed", range(4))
def test_shares_unions_cuts_and_points_are_shapelys(seed):
    rng = np.random.default_rng(seed)
    tangle = shapely.make_valid(shapely.Polygon(rng.uniform(-200, 1200, (7, 2))))
    area = tangle.difference(shapely.box(256, 96, 400, 300)).union(shapely.box(512, 192, 768, 384))
    area = area.segmentize(3)
    assert is_intricate(area)
    x, y, width, height = GRID.boxes(range(len(GRID))).T
    tiles = shapely.box(x, y, x + width, y + height)
    shares = grid_shares(area, GRID)
    assert shares == pytest.approx(shapely.area(shapely.intersection(area, tiles)) / shapely.area(tiles), abs=1e-9)
    assert (shares[shapely.covers(area, tiles)] == 1).all()
    spots = shapely.buffer(shapely.points(rng.uniform(0, 900, (150, 2))), 25, quad_segs=2)
    union = joined(list(spots))
    cut = clipped(union, area)
    assert (union.is_valid, cut.is_valid) == (True, True)
    assert union.symmetric_difference(shapely.union_all(spots)).area < 1e-6
    assert cut.symmetric_difference(union.intersection(area)).area < 1e-6
    points = rng.uniform(0, 1000, (30_000, 2))
    assert (points_inside(points, cut) == shapely.intersects_xy(cut, points)).all()


def test_corrections_give_the_same_figures_by_the_quick_ways(tmp_path, monkeypatch):
    marks = (("30%", (300, 300, 700, 500)), ("healthy", (800, 600, 333, 900)), ("in situ", (1500, 1100, 400, 400)))
    file = labelled(tmp_path / "a.json", *((label, "", box) for label, box in marks))
    scores = judged((1, 1, 8, 8, SURE))

    def figures():
        result = result_of(scores, None).with_roi(file)
        bed = result.tumour_bed
        return [result.mean_cellularity, bed.mean_cellularity, bed.in_situ_percent, *result.cellularity]

    by_overlays = figures()
    monkeypatch.setattr(areas, "_MANY_CORNERS", 0)
    monkeypatch.setattr(areas, "_MANY_POINTS", 1)
    assert figures() == pytest.approx(by_overlays, abs=1e-4)
