"""Pyramids whose levels lack tiles, or are padded to whole ones, in each container that can hold them."""

import io

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.encaps import encapsulate

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import SlideError
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides import TileCutter, TileState, list_slides
from tests.runtime.dicom_slides import item
from tests.runtime.vendor_slides import (
    save_argos,
    save_huron,
    save_leica,
    save_mirax,
    save_philips,
    save_sakura,
    save_trestle,
    save_ventana,
)

TISSUE = Phantom(6, even_cellularity=45).render((0, 0), (1280, 1280), 0.5)
GLASS = 243
CONTAINERS = ["a.tif", "a.svs", "a.ome.tif", "a.dcm"]
VENDORS = {
    "a.mrxs": save_mirax,
    "philips.tiff": save_philips,
    "a.avs": save_argos,
    "huron.tif": save_huron,
    "trestle.tif": save_trestle,
    "a.svslide": save_sakura,
}


def shrunk(pixels, factor):
    return np.asarray(Image.fromarray(pixels).reduce(factor))


def padded(pixels, side):
    return np.pad(pixels, ((0, -len(pixels) % side), (0, -pixels.shape[1] % side), (0, 0)), constant_values=255)


def jpeg_tiles(pixels, side, is_left_out):
    for row, column in np.ndindex(-(-len(pixels) // side), -(-pixels.shape[1] // side)):
        tile = pixels[row * side :, column * side :][:side, :side]
        file = io.BytesIO()
        Image.fromarray(padded(tile, side)).save(file, "JPEG", quality=92)
        yield column, row, b"" if is_left_out(column, row, tile) else file.getvalue()


def save(path, levels, left_out=None, side=256, mpp=0.5, marked=True):
    """`levels` has the pixels of each downsample, and `left_out` says for some which tiles are not stored."""
    tiles = {
        factor: list(jpeg_tiles(pixels, side, (left_out or {}).get(factor, lambda *_: False)))
        for factor, pixels in levels.items()
    }
    if path.suffix == ".dcm":
        for factor, pixels in levels.items():
            save_dicom_level(path.with_stem(f"a{factor}"), tiles[factor], pixels.shape, side, mpp * factor)
        return path.with_stem("a1")
    if path.name in VENDORS:
        shaped = {factor: (pixels.shape, tiles[factor]) for factor, pixels in levels.items()}
        return VENDORS[path.name](path, shaped, side, mpp)
    is_ome = path.name.endswith(".ome.tif")
    with tifffile.TiffWriter(path, ome=is_ome) as tiff:
        for factor, pixels in levels.items():
            options = {"shape": pixels.shape, "dtype": "u1", "tile": (side, side), "compression": "jpeg"}
            options |= {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "CENTIMETER"}
            if is_ome:
                options |= {"subifds": len(levels) - 1} if factor == 1 else {}
            else:
                options |= {"metadata": None, "description": f"Aperio x|MPP = {mpp}" if path.suffix == ".svs" else None}
            tiff.write((data for _, _, data in tiles[factor]), subfiletype=int(marked and factor > 1), **options)
    return path


def save_dicom_level(path, tiles, shape, side, mpp):
    stored = [tile for tile in tiles if tile[2]]
    positions = [
        item(ColumnPositionInTotalImagePixelMatrix=column * side + 1, RowPositionInTotalImagePixelMatrix=row * side + 1)
        for column, row, _ in stored
    ]
    data = item(
        SOPClassUID=pydicom.uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=pydicom.uid.generate_uid(),
        SeriesInstanceUID="1.2.3",
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        DimensionOrganizationType="TILED_SPARSE",
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        NumberOfFrames=len(stored),
        Rows=side,
        Columns=side,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        TotalPixelMatrixColumns=shape[1],
        TotalPixelMatrixRows=shape[0],
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[item(PixelSpacing=[mpp / 1e3] * 2)])],
        PerFrameFunctionalGroupsSequence=[item(PlanePositionSlideSequence=[own]) for own in positions],
        PixelData=encapsulate([frame for _, _, frame in stored]),
    )
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    data["PixelData"].VR = "OB"
    data["PixelData"].is_undefined_length = True
    data.save_as(path, enforce_file_format=True)


def pyramid(pixels, *factors):
    return {factor: shrunk(pixels, factor) for factor in (1, *factors)}


def at(*places):
    return lambda column, row, _: (column, row) in places


def left_out_in(path):
    """The state of each tile that is not scored, by its column and row."""
    with TileCutter(path, Tiling()) as cutter:
        tiles = cutter.cut_several(range(len(cutter.grid)))
        unscored = (tile for tile in tiles if tile.state is not TileState.TISSUE)
        return {divmod(tile.index, cutter.grid.columns)[::-1]: tile.state for tile in unscored}


def tiles_in(path, state):
    return {place for place, own in left_out_in(path).items() if own is state}


MIDDLE = {(column, row) for column in (1, 2, 3) for row in (1, 2, 3)}


@pytest.mark.parametrize("coarse", ["whole", "absent", 0, 255, GLASS], ids=str)
@pytest.mark.parametrize("name", CONTAINERS)
def test_a_hole_in_tissue_is_lost_whatever_a_coarser_level_was_filled_with(name, coarse, tmp_path):
    levels = {1: TISSUE} if coarse == "absent" else pyramid(TISSUE, 4)
    if isinstance(coarse, int):
        levels[4] = levels[4].copy()
        levels[4][64:256, 64:256] = coarse
    assert tiles_in(save(tmp_path / name, levels, {1: at(*MIDDLE)}), TileState.UNSCANNED) == MIDDLE


@pytest.mark.parametrize("name", VENDORS)
def test_a_vendors_gap_is_lost_where_tissue_runs_up_to_it_and_glass_elsewhere(name, tmp_path):
    pixels = TISSUE.copy()
    pixels[1000:] = GLASS
    levels = pyramid(pixels, 4, 16)
    for factor in (4, 16):
        levels[factor] = levels[factor].copy()
        levels[factor][256 // factor : 512 // factor, 256 // factor : 768 // factor] = 255
    path = save(tmp_path / name, levels, {1: lambda column, row, _: row == 4 or (row == 1 and column in (1, 2))})
    lost = TileState.UNREADABLE if name in ("huron.tif", "trestle.tif") else TileState.UNSCANNED
    glass = {(column, 4): TileState.GLASS for column in range(5)}
    assert left_out_in(path) == {(1, 1): lost, (2, 1): lost} | glass


def stored(pixels):
    return {factor: (own.shape, list(jpeg_tiles(own, 256, at()))) for factor, own in pyramid(pixels, 4).items()}


@pytest.mark.parametrize("vendor", ["leica", "ventana"])
def test_the_gap_between_scanned_areas_is_lost_only_where_it_cuts_tissue_off(vendor, tmp_path):
    pixels = TISSUE[:768].copy()
    pixels[250:, 400:900] = GLASS
    if vendor == "leica":
        areas = {(0, 0): stored(pixels[:, :512]), (768, 0): stored(pixels[:, 768:])}
        path = save_leica(tmp_path / "a.scn", areas, (1536, 1024), 256, 0.5)
    else:
        path = save_ventana(tmp_path / "a.bif", stored(pixels), 256, 0.5, [(0, 2), (3, 2)])
    left_out = left_out_in(path)
    assert left_out.pop((2, 0)) is TileState.UNSCANNED
    assert set(left_out.values()) == {TileState.GLASS}
    assert {(column, row) for column, row in left_out if column < 5 and row < 3} == {(2, 1), (2, 2)}


@pytest.mark.parametrize("factors", [(), (4,)])
def test_a_hole_at_the_edge_of_tissue_is_lost_but_not_the_unstored_glass_beyond(factors, tmp_path):
    pixels = TISSUE.copy()
    pixels[768:] = GLASS
    path = save(tmp_path / "a.tif", pyramid(pixels, *factors), {1: at((2, 2), (2, 3), (2, 4), (0, 4))})
    assert tiles_in(path, TileState.UNSCANNED) == {(2, 2)}


def test_a_piece_that_only_a_coarser_level_still_shows_is_lost(tmp_path):
    pixels = np.full_like(TISSUE, GLASS)
    pixels[550:730, 550:730] = TISSUE[:180, :180]
    assert tiles_in(save(tmp_path / "a.tif", pyramid(pixels, 4), {1: at(*MIDDLE)}), TileState.UNSCANNED) == {(2, 2)}


def test_a_file_that_stores_no_tile_is_refused_and_not_called_glass(tmp_path):
    with pytest.raises(SlideError, match="stores no pixels"):
        TileCutter(save(tmp_path / "a.tif", pyramid(TISSUE, 4), {1: lambda *_: True}), Tiling())


def test_a_hole_of_part_of_a_tile_is_lost_too(tmp_path):
    assert tiles_in(save(tmp_path / "a.svs", {1: TISSUE}, {1: at((2, 5))}, side=128), TileState.UNSCANNED) == {(1, 2)}


@pytest.mark.parametrize(("side", "factors"), [(256, ()), (240, (4,)), (64, (2, 4))])
@pytest.mark.parametrize("name", CONTAINERS)
def test_unstored_glass_is_glass_even_within_a_ring_of_tissue(name, side, factors, tmp_path):
    def is_glass(column, row, tile):
        return (tile == GLASS).all()

    y, x = np.ogrid[:1280, :1280]
    radius = np.hypot(x - 600, y - 610)
    levels = pyramid(np.where(((radius > 230) & (radius < 400))[..., None], TISSUE, np.uint8(GLASS)), *factors)
    twin = tiles_in(save(tmp_path / "twin.tif", levels, side=side), TileState.GLASS)
    assert tiles_in(save(tmp_path / name, levels, dict.fromkeys(levels, is_glass), side), TileState.GLASS) == twin


def test_glass_in_a_coarser_level_clears_a_hole_that_tissue_runs_up_to(tmp_path):
    pixels = TISSUE.copy()
    pixels[1024:] = GLASS
    path = save(tmp_path / "a.tif", pyramid(pixels, 4), {1: lambda column, row, _: row == 4})
    assert tiles_in(path, TileState.GLASS) == {(column, 4) for column in range(5)}


@pytest.mark.parametrize("factor", [1, 2, 4])
@pytest.mark.parametrize("name", CONTAINERS)
def test_tiles_that_one_level_lacks_are_read_from_another_that_is_fine_enough(name, factor, tmp_path):
    levels = pyramid(np.asarray(Image.fromarray(TISSUE[:768, :512]).resize((1024, 1536))), 2, 4)
    with TileCutter(save(tmp_path / name, levels, {factor: at((0, 0))}, mpp=0.25), Tiling()) as cutter:
        expected = np.array(Image.fromarray(TISSUE[:256, :256]).resize((224, 224)), int)
        assert np.abs(cutter.cut(0).pixels - expected).mean() < 6
        assert np.abs(cutter.read(0) - expected).mean() < 6


@pytest.mark.parametrize("fill", [0, GLASS, 255])
@pytest.mark.parametrize(("name", "blank"), [("a.tif", (4,)), ("a.svs", (2, 4)), ("a.dcm", (2,))])
def test_a_level_that_is_blank_by_mistake_hides_no_tissue(name, blank, fill, tmp_path):
    levels = pyramid(np.asarray(Image.fromarray(TISSUE[:768, :512]).resize((1024, 1536))), 2, 4)
    levels |= {factor: np.full_like(levels[factor], fill) for factor in blank}
    with TileCutter(save(tmp_path / name, levels, mpp=0.25), Tiling()) as cutter:
        tiles = cutter.cut_several(range(len(cutter.grid)))
    assert [tile.state for tile in tiles] == [TileState.TISSUE] * 6
    assert np.abs(tiles[0].pixels - np.array(Image.fromarray(TISSUE[:256, :256]).resize((224, 224)), int)).mean() < 6


def test_the_black_that_fills_a_coarser_levels_gap_is_not_tissue_outside_an_outline(tmp_path):
    levels = {1: np.full((512, 512, 3), GLASS, np.uint8), 4: np.zeros((128, 128, 3), np.uint8)}
    with TileCutter(save(tmp_path / "a.tif", levels, {1: at((1, 1))}), Tiling()) as cutter:
        assert (cutter.cut_outside(3).state, cutter.cut(3).state) == (TileState.OUTSIDE, TileState.GLASS)


@pytest.mark.parametrize(
    ("height", "width", "factors"), [(1280, 1280, (2, 4)), (768, 768, (4,)), (700, 1250, (2, 4)), (1152, 640, (3,))]
)
@pytest.mark.parametrize("name", [*CONTAINERS, "unmarked.tif"])
def test_padded_levels_have_their_true_scale(name, height, width, factors, tmp_path):
    levels = pyramid(TISSUE[:height, :width], *factors)
    stored = {factor: padded(pixels, 128) for factor, pixels in levels.items()}
    path = save(tmp_path / name, stored, side=128, marked=name != "unmarked.tif")
    assert len(list_slides([path]).slides[0].scenes()) == 1
    with TileCutter(path, Tiling()) as cutter:
        assert cutter.slide.downsamples == (1, *factors)
        for level, factor in enumerate(factors, 1):
            start = 480 // factor
            pixels = cutter.slide.read((480, 480), level, (32, 32)).astype(int)
            assert np.abs(pixels - levels[factor][start:, start:][:32, :32]).mean() < 8


@pytest.mark.parametrize("name", ["a.tif", "a.svs", "a.ome.tif"])
def test_levels_that_padding_makes_alike_are_not_taken_for_one_another(name, tmp_path):
    levels = pyramid(TISSUE[:1024, :1024], 2, 8, 16)
    path = save(tmp_path / name, {factor: padded(pixels, 128) for factor, pixels in levels.items()}, side=128)
    with TileCutter(path, Tiling()) as cutter:
        for level, factor in enumerate(cutter.slide.downsamples):
            start = int(512 // factor)
            pixels = cutter.slide.read((512, 512), level, (32, 32)).astype(int)
            assert np.abs(pixels - levels[factor][start:, start:][:32, :32]).mean() < 8


def test_levels_that_are_whole_tiles_without_padding_keep_their_scale(tmp_path):
    with TileCutter(save(tmp_path / "a.tif", pyramid(TISSUE[:768, :768], 3, 6), side=128), Tiling()) as cutter:
        assert cutter.slide.downsamples == (1, 3, 6)
