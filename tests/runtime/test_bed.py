import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from shapely import affinity

from dbx_edge.runtime.measurements.areas import grid_shares
from dbx_edge.runtime.measurements.bed import find_tumour, measure_extent, outlines_of
from dbx_edge.runtime.measurements.bed_range import read_beds
from dbx_edge.runtime.measurements.regions import BY_CELLULARITY, BY_PROBABILITY, outline_focus, outline_tiles
from dbx_edge.runtime.measurements.roi import Roi
from dbx_edge.runtime.measurements.tissue import Tissue
from dbx_edge.runtime.slides import label
from dbx_edge.runtime.slides.grid import TileGrid

GRID = TileGrid((64 * 256, 64 * 256), (256, 256))
MPP = (0.5, 0.5)
TILE_MM = 0.128
CELLS = shapely.box(*np.array([(x, y, x + 1, y + 1) for y in range(64) for x in range(64)]).T)


def tissue(percents, scored=True, unreadable=False):
    scored, unreadable = (np.broadcast_to(mask, percents.shape) for mask in (scored, unreadable))
    return Tissue(
        GRID, MPP, scored | unreadable, unreadable, (percents > 0) * 1.0 * scored, percents * scored, BY_PROBABILITY
    )


def painted(*parts):
    """Each tile's true cellularity, for areas given in tiles with their percentages."""
    return sum(percent * shapely.area(shapely.intersection(CELLS, area)) for area, percent in parts).reshape(64, 64)


def ellipse(length, width):
    return affinity.scale(shapely.Point(32, 32).buffer(0.5, 64), length, width)


SHAPES = {
    "ellipse": (ellipse(44, 24), (44, 24)),
    "small ellipse": (ellipse(20, 12), (20, 12)),
    "rhombus": (shapely.Polygon([(10, 32), (32, 20), (54, 32), (32, 44)]), (44, 24)),
    "rectangle": (shapely.box(12, 24.5, 52, 39.5), (np.hypot(40, 15), np.hypot(40, 15) * 15 / 40)),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("angle", [0, 10, 30, 45, 77, 90, 135])
def test_a_known_shape_at_any_angle_has_its_diameters_and_its_mean(shape, angle):
    area, diameters = SHAPES[shape]
    turned = affinity.translate(affinity.rotate(area, angle), angle / 150, 0.3)
    core = affinity.scale(turned, 0.5, 0.5)
    # A rim of 50% around a quarter of the area that has no tumour.
    bed = find_tumour(tissue(painted((turned.difference(core), 50)))).bed
    assert bed.diameters_mm == pytest.approx(np.multiply(diameters, TILE_MM), abs=2 * TILE_MM)
    assert bed.mean_cellularity == pytest.approx(37.5, abs=2)
    assert bed.area_mm2 == pytest.approx(area.area * TILE_MM**2, rel=0.06)


def test_a_far_focus_belongs_to_the_bed_with_the_stroma_between_but_specks_do_not_stretch_it():
    percents = painted((shapely.box(2, 2, 12, 8), 60), (shapely.box(50, 2, 54, 8), 60))
    percents[4, 30] = percents[30, 30] = percents[30, 31] = 90
    found = find_tumour(tissue(percents))
    expected = (52 * 6 * TILE_MM**2, (84 * 60 + 90) / (52 * 6))
    assert (found.bed.area_mm2, found.bed.mean_cellularity) == pytest.approx(expected)
    assert (len(found.specks), found.separate_foci) == (1, ())
    (widest,) = read_beds(tissue(percents), found, None).with_doubt
    assert widest.outline_px.contains(shapely.Point(30.9 * 256, 30.5 * 256))


def test_open_glass_parts_two_beds_and_enclosed_fat_does_not():
    percents = painted((shapely.box(2, 2, 12, 8), 60), (shapely.box(50, 50, 54, 53), 60))
    is_tissue = percents > 0
    assert [focus.diameters_mm[0] for focus in find_tumour(tissue(percents, is_tissue)).separate_foci] == [
        pytest.approx(5 * TILE_MM)
    ]
    is_tissue[[0, -1]] = is_tissue[:, [0, -1]] = True
    assert find_tumour(tissue(percents, is_tissue)).separate_foci == ()


def test_near_regions_share_a_bed_with_the_tissue_between_them():
    found = find_tumour(tissue(painted((shapely.box(2, 2, 12, 12), 60), (shapely.box(22, 2, 32, 12), 60))))
    assert (len(found.regions), found.separate_foci, found.bed.mean_cellularity) == (2, (), pytest.approx(40))


def test_enclosed_fat_counts_as_tumour_free_but_open_glass_and_unreadable_tiles_do_not():
    percents = painted((shapely.box(0, 0, 10, 10), 50))
    gap = np.zeros((64, 64), bool)
    gap[4:6, 3:8] = True
    assert find_tumour(tissue(percents, ~gap)).bed.mean_cellularity == pytest.approx(45)
    assert find_tumour(tissue(percents, ~gap, gap)).bed.mean_cellularity == pytest.approx(50)
    gap[4:6, :3] = True
    bed = find_tumour(tissue(percents, ~gap)).bed
    assert (bed.mean_cellularity, bed.uncounted_mm2) == pytest.approx((50, 16 * TILE_MM**2))


def test_doubtful_tiles_join_a_confident_one_but_start_no_region():
    percents = painted((shapely.box(5, 5, 10, 10), 20))
    doubtful = Tissue(GRID, MPP, percents >= 0, percents < 0, (percents > 0) * 0.6, percents, BY_PROBABILITY)
    assert find_tumour(doubtful).bed is None
    doubtful.evidence[7, 7] = 0.9
    assert find_tumour(doubtful).bed.area_mm2 == pytest.approx(25 * TILE_MM**2)


def test_an_outline_is_the_bed_and_its_edge_tiles_count_by_their_share():
    outline = shapely.box(0, 0, 256 * 1.25, 256)
    percents = painted((shapely.box(0, 0, 1, 1), 20), (shapely.box(1, 0, 9, 9), 70))
    bed = find_tumour(tissue(percents), Roi("", outline, grid_shares(outline, GRID), ())).bed
    assert (bed.mean_cellularity, bed.area_mm2) == pytest.approx((30, 1.25 * TILE_MM**2))


def test_pixels_that_are_not_square_are_measured_in_millimetres():
    stretched = affinity.scale(ellipse(2000, 2000), 1, 4)
    assert measure_extent(stretched, (1.0, 0.5)).diameters_mm == pytest.approx((4, 2), rel=0.01)


@given(mask=arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))), diagonal=st.booleans())
def test_components_are_scipys(mask, diagonal):
    expected, count = ndimage.label(mask, np.ones((3, 3)) if diagonal else None)
    ours = label(mask, diagonal)
    assert len(set(zip(ours[mask], expected[mask], strict=True))) == len(set(ours[mask])) == count
    assert ((ours > 0) == mask).all()


@given(arrays(float, (64, 64), elements=st.sampled_from([0, 0.1, 15, 85])), st.integers(0, 9))
def test_any_map_gives_valid_outlines_and_a_mean_within_its_values(percents, seed):
    percents = percents * (np.random.default_rng(seed).random((64, 64)) < 0.1 + seed / 10)
    found = find_tumour(tissue(percents))
    assert all(
        region.outline_px.is_valid and region.outline_px.area == 256**2 * len(region.tiles) for region in found.regions
    )
    if found.bed:
        assert 0 < found.bed.mean_cellularity <= percents.max()
        assert found.bed.diameters_mm[0] >= found.bed.diameters_mm[1] - 1e-9 > 0


def by_cells(percents):
    return find_tumour(Tissue(GRID, MPP, percents >= 0, percents < 0, percents, percents, BY_CELLULARITY))


@pytest.mark.parametrize("seed", range(5))
def test_stray_false_cells_neither_make_a_bed_nor_stretch_one(seed):
    stray = np.random.default_rng(seed).poisson(0.9, (64, 64)) * 2.0
    stray[:2, :2] = 12
    assert by_cells(stray).bed is None
    found = by_cells(np.maximum(stray, painted((ellipse(20, 12), 60))))
    assert found.bed.diameters_mm == pytest.approx((20 * TILE_MM, 12 * TILE_MM), abs=3 * TILE_MM)
    assert (len(found.specks) > 0, found.separate_foci) == (True, ())


def test_sparse_tumour_over_a_wide_area_is_a_bed():
    percents = painted((ellipse(20, 12), 7))
    percents[32, 32] = 12
    assert by_cells(percents).bed.mean_cellularity == pytest.approx(7, abs=1)


def test_a_bed_holds_all_the_cells_of_its_tiles_so_that_uneven_tumour_keeps_its_mean():
    percents = np.zeros((64, 64))
    percents[10:12, 10:13] = [[80, 30, 30], [30, 30, 30]]
    cells = np.random.default_rng(0).uniform((2560, 2560), (3328, 3072), (400, 2))
    with_a_stray = np.vstack([cells, (9000, 9000)])
    maps = (percents >= 0, percents < 0, percents, percents)
    bed = find_tumour(Tissue(GRID, MPP, *maps, BY_CELLULARITY, with_a_stray, GRID.tiles_at(with_a_stray))).bed
    assert shapely.intersects_xy(bed.outline_px, with_a_stray).tolist() == [True] * 400 + [False]
    assert bed.mean_cellularity == pytest.approx(percents.sum() / 6, abs=2)


def test_a_focus_is_outlined_by_its_outer_cells_as_by_all():
    rng = np.random.default_rng(0)
    percents = np.zeros((64, 64))
    percents[10:20, 10:20] = rng.uniform(10, 90, (10, 10))
    tiles = np.flatnonzero(percents)
    cells = rng.uniform(2560, 5120, (200, 2))
    maps = (percents >= 0, percents < 0, percents, percents)
    (hull,) = outlines_of(Tissue(GRID, MPP, *maps, BY_CELLULARITY, cells, GRID.tiles_at(cells)), [tiles])
    assert hull.equals(outline_focus(GRID, tiles, percents, cells, MPP))


@pytest.mark.parametrize("share", [0.6, 0.9, 1])
def test_many_tiles_are_outlined_as_their_union(share):
    grid = TileGrid((4000, 2900), (128, 96))
    tiles = np.flatnonzero(np.random.default_rng(0).random(len(grid)) < share)
    x, y, width, height = grid.boxes(tiles).T
    outline = outline_tiles(grid, tiles)
    assert outline.is_valid
    assert outline.equals(shapely.union_all(shapely.box(x, y, x + width, y + height)))
