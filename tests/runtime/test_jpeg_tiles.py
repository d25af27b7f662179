from contextlib import closing

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.bundle.schema import Tiling
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides import open_slide
from dbx_edge.runtime.slides.readers.pyramid import PyramidSlide
from dbx_edge.runtime.slides.resizing import resize
from tests.samples import PUBLIC_DATA, needs_public_data

TISSUE = Phantom(3, even_cellularity=50).render((0, 0), (600, 440), 0.5)
FORMS = {
    "ycbcr 420": {"subsampling": (2, 2)},
    "ycbcr 422": {"subsampling": (2, 1)},
    "ycbcr 444": {"subsampling": (1, 1)},
    "rgb": {"photometric": "rgb", "compressionargs": {"outcolorspace": "rgb"}},
}


def save(path, **options):
    """An SVS is read with OpenSlide behind it, and any other TIFF without."""
    options |= {"description": "Aperio x|MPP = 0.5", "metadata": None} if path.suffix == ".svs" else {}
    with tifffile.TiffWriter(path) as tiff:
        for factor in (1, 4):
            level = np.asarray(Image.fromarray(TISSUE).reduce(factor))
            tiff.write(level, tile=(96, 128), compression="jpeg", subfiletype=int(factor > 1), **options)
    return path


def same_as_openslide_without_it(path, regions):
    with closing(PyramidSlide(path)) as slow:
        expected = [slow.read(*region) for region in regions]
    with closing(open_slide(path)) as fast, pytest.MonkeyPatch.context() as patch:
        patch.delattr(PyramidSlide, "read")
        for region, pixels in zip(regions, expected, strict=True):
            np.testing.assert_array_equal(fast.read(*region), pixels)


@pytest.fixture(scope="module", params=[*((form, "a.tiff") for form in FORMS), ("rgb", "a.svs")], ids=str)
def stored(request, tmp_path_factory):
    form, name = request.param
    return save(tmp_path_factory.mktemp("jpeg") / name, **FORMS[form])


@given(x=st.integers(0, 640), y=st.integers(0, 480), size=st.tuples(st.integers(1, 300), st.integers(1, 300)))
def test_any_region_has_openslides_very_pixels(stored, x, y, size):
    same_as_openslide_without_it(stored, [((x, y), 0, size), ((x // 4 * 4, y // 4 * 4), 1, size)])


@needs_public_data
def test_a_real_svs_with_shared_tables_and_rgb_tiles_has_them_too():
    path = PUBLIC_DATA / "slides/cmu-1-small-region.svs"
    with tifffile.TiffFile(path) as tiff:
        assert tiff.pages[0].jpegtables and tiff.pages[0].photometric == tifffile.PHOTOMETRIC.RGB
    same_as_openslide_without_it(path, [((0, 0), 0, (2300, 3000)), ((1001, 903), 0, (257, 257))])


def test_a_missing_tile_is_glass_and_a_half_decodable_one_is_unreadable(tmp_path):
    path = save(tmp_path / "a.tiff")
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        page = tiff.pages[0]
        page.tags["TileByteCounts"].overwrite((page.databytecounts[0], 0, *page.databytecounts[2:]))
        middle = page.dataoffsets[2] + page.databytecounts[2] // 2
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(b"\xff\xd9")
    with closing(open_slide(path)) as slide:
        region = slide.read((0, 0), 0, (256, 96))
        assert (region[:, 128:] == 255).all() and region[:, :128].mean() < 220
        with pytest.raises(UnreadableRegionError):
            slide.read((256, 0), 0, (128, 96))


@given(side=st.integers(16, 430), kernel=st.sampled_from(["bicubic", "bilinear"]))
def test_the_resize_is_pillows_but_for_rare_rounding(side, kernel):
    tile = TISSUE[:side, : side + side % 10]
    expected = np.array(Image.fromarray(tile).resize((224, 224), Image.Resampling[kernel.upper()]), int)
    error = np.abs(resize(tile, Tiling(resize=kernel)) - expected)
    assert (error.max() <= 2, error.mean() < 0.05) == (True, True)
