import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbx_edge.runtime import BundleError
from dbx_edge.runtime.bundle import Bundle, Output
from dbx_edge.runtime.kinds import Kinds, by_cellularity, find_cells, place_cells, tumour_percents
from dbx_edge.runtime.kinds.answers import CELL
from dbx_edge.runtime.slides.grid import TileGrid

SIDE = 48


def maps_with(cells):
    """One tile's heat maps, one for each class, with a bell at each x, y and class."""
    y, x = (np.mgrid[: 2 * SIDE, : 2 * SIDE] + 0.5) / (2 * SIDE)
    maps = np.zeros((1, 4, *x.shape), np.float32)
    for across, down, kind in cells:
        bell = 0.95 * np.exp(-((x - across) ** 2 + (y - down) ** 2) / (2 * 0.016**2))
        maps[0, kind] = np.maximum(maps[0, kind], bell)
    return maps


@given(st.floats(0.02, 0.98), st.floats(0.02, 0.98), st.integers(0, 3), st.booleans())
def test_a_bell_gives_one_cell_at_its_centre_from_one_output_or_two(x, y, kind, are_two):
    maps = np.vstack([maps_with([]), maps_with([(x, y, kind)])])
    outputs = (maps.max(axis=1, keepdims=True), maps[..., ::2, ::2]) if are_two else (maps, maps)
    empty, (cell,) = find_cells(*outputs)
    assert len(empty) == 0
    assert (cell["x"], cell["y"], cell["class"]) == (pytest.approx(x, abs=0.002), pytest.approx(y, abs=0.002), kind)


def test_touching_lymphocytes_are_two_and_a_flat_top_is_one():
    touching = maps_with([(0.5, 0.5, 2), (0.5 + 5 / 128, 0.5, 2)])
    flat = np.minimum(maps_with([(0.5, 0.5, 0)]), 0.7)
    assert [len(find_cells(maps, maps)[0]) for maps in (touching, flat)] == [2, 1]


@pytest.mark.parametrize("radius", [1, 2])
def test_a_peak_is_the_first_of_the_highest_values_around_it(radius):
    maps = np.random.default_rng(0).integers(0, 8, (3, 1, 16, 16)).astype(np.float32) / 8
    rows, columns = np.mgrid[:16, :16]
    for heat, cells in zip(maps[:, 0], find_cells(maps, maps, radius=radius), strict=True):
        peaks = []
        for row, column in np.argwhere(heat >= 0.5):
            is_near = (rows - row) ** 2 + (columns - column) ** 2 <= radius**2 + 1
            if (heat * is_near).argmax() == row * 16 + column:
                peaks.append((row, column))
        assert np.column_stack([cells["y"], cells["x"]]) * 16 == pytest.approx(np.add(peaks, 0.5), abs=0.5)


def test_cellularity_is_the_mean_of_the_tumour_map():
    maps = np.zeros((1, 1, SIDE, SIDE), np.float32)
    maps[0, 0, : SIDE // 4] = 1
    assert tumour_percents(maps) == pytest.approx([25])


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"classes": (3,)}, "one logit for each class"),
        ({"map": (2, 8, 8)}, "one map, of one channel"),
        ({"map": (1, 8, 8), "points": (3, 8, 8)}, "a channel for each of"),
        ({"classes": (4,), "malignancy": (1,)}, "needs a map"),
        ({"embedding": (64,)}, "No output of cells gives a tile's class"),
        ({"classes": (4,), "hologram": (1,)}, "'hologram'.*Upgrade"),
    ],
)
def test_outputs_that_make_no_sense_are_refused_with_the_rule_that_they_break(outputs, message):
    manifest = Bundle.built_in().manifest
    named = tuple(Output(name=kind, kind=kind, shape=shape) for kind, shape in outputs.items())
    graph = manifest.graphs[0].model_copy(update={"outputs": named})
    with pytest.raises(BundleError, match=message):
        Kinds(manifest.model_copy(update={"graphs": (graph,)}))


@given(st.floats(0, 100).filter(lambda percent: min(abs(percent - limit) for limit in (2, 30, 70)) > 0.3))
def test_the_likeliest_class_is_the_one_that_the_cutoffs_give(percent):
    (probabilities,) = by_cellularity(np.float32([percent]), (2, 30, 70), 0.06)
    assert probabilities.sum() == pytest.approx(1)
    assert probabilities.min() >= 0
    assert probabilities.argmax() == np.searchsorted((2, 30, 70), percent)


def found_by_tiles(nuclei_um, grid):
    """Each tile reports every nucleus that reaches into it, at the middle of the part that it sees."""
    by_tile = {}
    for index in range(len(grid)):
        corner = np.array(grid.box(index)[:2]) / grid.tile_px * 128
        low, high = (np.clip(nuclei_um + reach - corner, 0, 128) for reach in (-3, 3))
        centres = ((low + high) / 2)[(high - low).min(axis=1) > 0.5] / 128
        by_tile[index] = np.array([(x, y, 0, 0.5 + 0.1 * x + 0.01 * y) for x, y in centres], CELL)
    return by_tile


@given(st.integers(0, 10**6), st.sampled_from([(256, 256), (186, 186), (512, 500)]))
def test_a_nucleus_on_a_seam_or_a_corner_is_counted_once(seed, tile_px):
    rng, grid = np.random.default_rng(seed), TileGrid((3 * tile_px[0], 2 * tile_px[1]), tile_px)
    nuclei_um = np.mgrid[16:380:16, 16:250:16].reshape(2, -1).T + rng.uniform(-2.5, 2.5, (23 * 15, 2))
    cells = place_cells(found_by_tiles(nuclei_um, grid), grid, 128)
    places_um = np.column_stack([cells["x"], cells["y"]]) / tile_px * 128
    distances = np.linalg.norm(places_um[:, None] - nuclei_um, axis=2)
    assert sorted(distances.argmin(axis=1)) == list(range(len(nuclei_um)))


def test_neighbours_across_a_seam_stay_two_and_a_mirror_image_is_dropped():
    grid = TileGrid((400, 256), (256, 256))
    by_tile = {0: np.array([(0.97, 0.5, 2, 0.9)], CELL), 1: np.array([(0.03, 0.5, 2, 0.8), (0.7, 0.5, 0, 0.9)], CELL)}
    assert place_cells(by_tile, grid, 128)["x"] == pytest.approx([248.3, 263.7], abs=0.1)
    assert len(place_cells({}, grid, 128)) == 0
