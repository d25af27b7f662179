"""The quick ways to lay areas on tiles and cells, against Shapely's own."""

import numpy as np
import pytest
import shapely

from dbx_edge.runtime.measurements.areas import clipped, grid_shares, joined, points_inside
from dbx_edge.runtime.slides import TileGrid

GRID = TileGrid((1000, 700), (128, 96))


@pytest.mark.parametrize("seed", range(4))
def test_shares_unions_cuts_and_points_are_shapelys(seed):
    rng = np.random.default_rng(seed)
    tangle = shapely.make_valid(shapely.Polygon(rng.uniform(-200, 1200, (7, 2))))
    area = tangle.difference(shapely.box(256, 96, 400, 300)).union(shapely.box(512, 192, 768, 384))
    x, y, width, height = GRID.boxes(range(len(GRID))).T
    tiles = shapely.box(x, y, x + width, y + height)
    shares = grid_shares(area, GRID)
    assert shares == pytest.approx(shapely.area(shapely.intersection(area, tiles)) / shapely.area(tiles), abs=1e-9)
    assert ((shares == 1) == shapely.covers(area, tiles)).all()
    spots = shapely.buffer(shapely.points(rng.uniform(0, 900, (150, 2))), 25, quad_segs=2)
    union = joined(list(spots))
    cut = clipped(union, area)
    assert (union.is_valid, cut.is_valid) == (True, True)
    assert union.symmetric_difference(shapely.union_all(spots)).area < 1e-6
    assert cut.symmetric_difference(union.intersection(area)).area < 1e-6
    points = rng.uniform(0, 1000, (30_000, 2))
    assert (points_inside(points, cut) == shapely.intersects_xy(cut, points)).all()
