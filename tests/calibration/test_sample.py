import shutil

import numpy as np
import pytest

from dbx_edge.calibration.tiles.sample import draw_sample
from dbx_edge.runtime import InputError, SlideError
from dbx_edge.runtime.bundle.schema import Tiling
from dbx_edge.runtime.slides import TileCutter, fingerprint
from tests.samples import save_masked_images


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """48 tiles in six images, a copy of one of them, their masks, and a table."""
    folder = save_masked_images(tmp_path_factory.mktemp("sample") / "images", count=6)
    shutil.copyfile(folder / "case0.png", folder / "copy.png")
    (folder / "labels.csv").write_text("file,label\n")
    return folder


def test_no_tile_is_used_twice_and_other_files_are_skipped(images):
    drawn = draw_sample([images], Tiling(), mpp=0.5)
    tiles = [tile.tobytes() for tile in (*drawn.calibration, *drawn.gate)]
    assert len(set(tiles)) == len(tiles) == 48
    assert drawn.real
    np.testing.assert_array_equal(draw_sample([images], Tiling(), mpp=0.5).gate, drawn.gate)


def test_each_tile_is_found_again_at_its_place(images):
    drawn = draw_sample([images], Tiling(), mpp=0.5, gate_tiles=32, calibration_tiles=16)
    assert (len(drawn.calibration), len(drawn.gate)) == (16, 32)
    for tile in drawn.gate[:4]:
        place = drawn.places[fingerprint(tile)]
        with TileCutter(place.file, Tiling(), mpp=0.5) as cutter:
            np.testing.assert_array_equal(cutter.read_at(place.corner_px), tile)


def test_a_phantom_slide_is_never_counted_as_real_tissue(images, slide):
    assert not draw_sample([slide], Tiling()).real
    mixed = draw_sample([slide, images], Tiling(), mpp=0.5)
    assert len(mixed.calibration) + len(mixed.gate) == 48


def test_images_without_a_pixel_size_are_refused(images):
    with pytest.raises(SlideError, match="--mpp"):
        draw_sample([images], Tiling())


def test_too_little_tissue_is_refused_with_the_count(images):
    with pytest.raises(InputError, match="holds 8 tissue tiles"):
        draw_sample([images / "case0.png"], Tiling(), mpp=0.5)
