"""Files as converters write them. Each must give the pixels that went into it."""

import io
from contextlib import closing

import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import tifffile
from PIL import Image, ImageFilter, ImageOps
from pydicom.encaps import encapsulate

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import SlideError
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.errors import UnreadableRegionError
from dbx_edge.runtime.slides import TileCutter, list_slides, open_slide
from tests.runtime.cohorts import rows
from tests.runtime.dicom_slides import save_dicom_slide
from tests.samples import PUBLIC_DATA, invoke, needs_public_data, save_tiff

TISSUE = Phantom(6, even_cellularity=45).render((0, 0), (512, 384), 0.5)
PLANES = np.moveaxis(TISSUE, 2, 0).copy()
OME = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
TILED = {"tile": (128, 128), "compression": "zlib"}


def whole(path, level=0, scene=None):
    with closing(open_slide(path, scene)) as slide:
        return slide.read((0, 0), level, tuple(round(side / slide.downsamples[level]) for side in slide.size_px))


def assert_shows(pixels, expected=TISSUE, error=4):
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() <= error


def jpegs(pixels, **options):
    for top in range(0, len(pixels), 128):
        for left in range(0, pixels.shape[1], 128):
            file = io.BytesIO()
            Image.fromarray(pixels[top : top + 128, left : left + 128]).save(file, "JPEG", quality=95, **options)
            yield file.getvalue()


def relabelled(path, **tags):
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name, value in tags.items():
            tiff.pages.first.tags[name].overwrite(value)
    return path


LAYOUTS = {
    "planar tiles": (PLANES, {"photometric": "rgb", "planarconfig": "separate", **TILED}),
    "planar strips": (PLANES, {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 50}),
    "16-bit planar": (PLANES.astype("u2") * 257, {"photometric": "rgb", "planarconfig": "separate", **TILED}),
    "grey pages, blue first": (
        PLANES[::-1],
        {"photometric": "minisblack", "metadata": {"axes": "CYX", "Channel": {"Name": ["Blue", "Green", "Red"]}}},
    ),
    "jpeg strips": (TISSUE, {"compression": "jpeg", "rowsperstrip": 80, "compressionargs": {"level": 95}}),
    "opaque alpha": (np.dstack([TISSUE, np.full(TISSUE.shape[:2], 255, "u1")]), {"extrasamples": [2], **TILED}),
    **{codec: (TISSUE, TILED | {"compression": codec}) for codec in ("webp", "jpegxl", "jpeg2000", "lzma", "png")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_codec_is_read_with_its_pixel_size(layout, tmp_path):
    data, options = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "a.ome.tif", data, **options | {"metadata": options.get("metadata", {}) | OME})
    assert_shows(whole(tmp_path / "a.ome.tif"))
    with TileCutter(tmp_path / "a.ome.tif", Tiling()) as cutter:
        assert cutter.grid.mpp == (0.5, 0.5)


def test_a_pyramid_in_subdirectories_is_used(tmp_path):
    small = np.asarray(Image.fromarray(TISSUE).reduce(4))
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", bigtiff=True) as tiff:
        tiff.write(TISSUE, subifds=1, metadata=OME, **TILED)
        tiff.write(small, subfiletype=1, **TILED)
    assert_shows(whole(tmp_path / "a.ome.tif", level=1), small, 0)


@pytest.mark.parametrize("name", ["a.tif", "a.svs"])
@pytest.mark.parametrize(
    ("stored", "said"), [({"subsampling": 1}, 2), ({"subsampling": 0}, 2), ({"keep_rgb": True}, 6)], ids=str
)
def test_jpeg_tiles_have_their_true_colours_whatever_the_directory_says(stored, said, name, tmp_path):
    about = {"description": "Aperio x|MPP = 0.5" if name == "a.svs" else None, "metadata": None}
    form = {"shape": TISSUE.shape, "dtype": "u1", "tile": (128, 128), "compression": "jpeg"}
    tifffile.imwrite(tmp_path / name, jpegs(TISSUE, **stored), **form, **about)
    assert_shows(whole(relabelled(tmp_path / name, PhotometricInterpretation=said, YCbCrSubSampling=(1, 1))))


@pytest.mark.parametrize("holds", ["RGB", "YCbCr"])
def test_planes_that_are_called_ycbcr_are_converted_only_if_they_are(holds, tmp_path):
    planes = np.moveaxis(np.asarray(Image.fromarray(TISSUE).convert(holds)), 2, 0).copy()
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="ycbcr", planarconfig="separate", **TILED)
    assert_shows(whole(tmp_path / "a.tif"))


def save_dicom(
    path, pixels, photometric, series="1.2.3", kind=pydicom.uid.VLWholeSlideMicroscopyImageStorage, frames=None
):
    data = pydicom.Dataset()
    measures = pydicom.Dataset()
    shared = pydicom.Dataset()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    measures.PixelSpacing = [0.0005] * 2
    shared.PixelMeasuresSequence = [measures]
    frames = frames or list(jpegs(pixels, subsampling=0))
    data.update(
        {"SOPClassUID": kind, "SOPInstanceUID": pydicom.uid.generate_uid(), "SeriesInstanceUID": series}
        | {"ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"], "DimensionOrganizationType": "TILED_FULL"}
        | {"SamplesPerPixel": 3, "PhotometricInterpretation": photometric, "PlanarConfiguration": 0}
        | {"Rows": 128, "Columns": 128, "BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0}
        | {
            "TotalPixelMatrixColumns": pixels.shape[1],
            "TotalPixelMatrixRows": len(pixels),
            "NumberOfFrames": len(frames),
        }
        | {"SharedFunctionalGroupsSequence": [shared], "PixelData": encapsulate(frames)}
    )
    data["PixelData"].VR = "OB"
    data["PixelData"].is_undefined_length = True
    data.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("said", ["RGB", "YBR_FULL_422"])
def test_dicom_frames_have_their_true_colours_even_if_most_are_glass(said, tmp_path):
    pixels = np.full((1024, 1024, 3), 241, np.uint8)
    pixels[:64, :64] = TISSUE[:64, :64]
    assert_shows(whole(save_dicom(tmp_path / "a.dcm", pixels, said))[:64, :64], TISSUE[:64, :64])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_read_as_it_is_stored_like_openslide_whatever_its_orientation(orientation, tmp_path):
    tag = {"extratags": [(274, "H", 1, orientation, True)], "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", TISSUE, tile=(96, 128), compression="jpeg", **tag)
    shown = openslide.OpenSlide(tmp_path / "a.tif").read_region((0, 0), 0, (512, 384)).convert("RGB")
    np.testing.assert_array_equal(whole(tmp_path / "a.tif"), shown)

    # Pillow reads a palette, and turns a TIFF unasked.
    palette = Image.fromarray(TISSUE).quantize()
    palette.save(tmp_path / "palette.tif", tiffinfo={274: orientation})
    np.testing.assert_array_equal(whole(tmp_path / "palette.tif"), palette.convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_photograph_is_turned_as_its_exif_says(name, orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(TISSUE).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        np.testing.assert_array_equal(whole(tmp_path / name), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_damaged_exif_data_does_not_spoil_a_photograph(name, tmp_path):
    Image.fromarray(TISSUE).save(tmp_path / name, quality=95, exif=b"Exif\0\0not as it should be")
    assert_shows(whole(tmp_path / name))


@pytest.mark.parametrize("bits", [8, 10, 11, 12, 14, 16])
@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_the_bits_in_use_are_decided_once_for_the_file(name, bits, tmp_path):
    pixels = TISSUE.copy()
    pixels[:128, :128] //= 8
    samples = pixels.astype("u2") << (bits - 8)
    # A hot pixel, and the white that a writer pads with.
    samples[200, 200] = 65_000
    samples[-40:] = 65_535
    pixels[200, 200] = min(255, 65_000 >> (bits - 8))
    pixels[-40:] = 255
    if name == "a.png":
        (tmp_path / name).write_bytes(imagecodecs.png_encode(samples))
    else:
        tifffile.imwrite(tmp_path / name, samples, **TILED)
    np.testing.assert_array_equal(whole(tmp_path / name), pixels)


@pytest.mark.parametrize("unit", [0, 1, 9])
def test_a_resolution_in_no_known_unit_is_no_pixel_size(unit, tmp_path):
    path = relabelled(save_tiff(tmp_path / "a.tif", TISSUE), ResolutionUnit=unit)
    with pytest.raises(SlideError, match="states no pixel size"):
        TileCutter(path, Tiling())
    assert_shows(whole(path), error=0)


@pytest.mark.parametrize("sharp", [0, 3])
@pytest.mark.parametrize("name", ["a.ome.tif", "a.svs"])
def test_of_several_focal_planes_the_sharp_one_is_read(name, sharp, tmp_path):
    stack = [
        np.asarray(Image.fromarray(TISSUE).filter(ImageFilter.GaussianBlur(1.5 * abs(z - sharp)))) for z in range(4)
    ]
    with tifffile.TiffWriter(tmp_path / name) as tiff:
        if name == "a.svs":
            for plane in stack:
                tiff.write(plane, description="Aperio x|MPP = 0.5", metadata=None, **TILED)
        else:
            tiff.write(np.stack(stack), photometric="rgb", metadata={"axes": "ZYXS", **OME}, **TILED)
    assert_shows(whole(tmp_path / name), error=0)


@pytest.mark.parametrize(("flip", "scenes"), [(1, 1), (-1, 2)], ids=["the same", "other tissue"])
def test_an_unmarked_page_of_half_the_size_is_a_level_only_if_it_shows_the_same(flip, scenes, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for pixels in (TISSUE, np.asarray(Image.fromarray(TISSUE[::flip]).reduce(2))):
            tiff.write(pixels, metadata=None, resolution=(2e4, 2e4), resolutionunit="CENTIMETER", **TILED)
    assert len(list_slides([tmp_path]).slides[0].scenes()) == scenes


def test_each_scene_gets_a_row_and_no_label_or_overview_does(exported, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(TISSUE[:256, :256], metadata={"Name": "left", **OME}, **TILED)
        tiff.write(TISSUE[::4, ::4], metadata={"Name": "Label"}, **TILED)
        tiff.write(TISSUE, metadata={"Name": "right", "PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}, **TILED)
        tiff.write(TISSUE[::2, ::2], metadata={"Name": "map", "PhysicalSizeX": 8.0, "PhysicalSizeY": 8.0}, **TILED)
    for resumed in (0, 2):
        done = invoke(main, tmp_path / "a.ome.tif", "--model", exported, "-o", tmp_path / "out")
        assert done.stdout.count("done earlier") == resumed
    found = [(row["slide"], row["tiles"], row["mpp"]) for row in rows(tmp_path / "out")]
    assert found == [("a.ome.tif scene 1", "1", "0.5"), ("a.ome.tif scene 2", "12", "1.0")]
    with pytest.raises(SlideError, match="holds 2 scenes"):
        open_slide(tmp_path / "a.ome.tif")


@pytest.mark.parametrize(
    ("name", "step", "stated", "scenes"),
    [
        ("Overview", 1, OME, 2),
        ("Overview", 4, OME, 1),
        ("Overview", 1, {}, 1),
        ("Label", 1, OME, 1),
        ("Overview", 2, {"PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}, 2),
    ],
)
def test_an_overview_is_a_scene_if_it_is_as_fine_as_a_scan_and_no_small_copy(name, step, stated, scenes, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(TISSUE[::-step, ::step], metadata={"Name": name, **stated}, **TILED)
        tiff.write(TISSUE, metadata={"Name": "detail", **OME}, **TILED)
    assert len(list_slides([tmp_path]).slides[0].scenes()) == scenes


def test_a_folders_slides_are_known_by_their_content_and_the_other_files_are_counted(exported, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    for name in ("no-suffix", "b.btf", "c.svs.part"):
        save_tiff(folder / name, TISSUE)
    for name in ("IM1", "1.2.840.7"):
        save_dicom(folder / name, TISSUE if name == "IM1" else TISSUE[:128, :128], "YBR_FULL_422")
    save_dicom(folder / "SR1", TISSUE, "RGB", "1.2.4", pydicom.uid.SecondaryCaptureImageStorage)
    Image.fromarray(TISSUE[..., 0]).save(folder / "b_mask.png")
    (folder / "notes.txt").write_text("II* is no TIFF")
    assert {slide.path.name: len(slide.members) for slide in list_slides([folder], masks=False).slides} == {
        "1.2.840.7": 2,
        "b.btf": 1,
        "no-suffix": 1,
    }
    done = invoke(main, folder, "--model", exported, "-o", tmp_path / "out")
    assert (done.exit_code, "Passed over 4 files" in done.stderr) == (0, True), done.output


def test_a_pixel_size_under_any_scanners_counts_as_none(tmp_path):
    path = save_tiff(tmp_path / "a.tif", TISSUE, mpp=(0.07, 0.07))
    with pytest.raises(SlideError, match="implausible pixel size"):
        TileCutter(path, Tiling())
    with TileCutter(path, Tiling(), mpp=0.7) as cutter:
        assert cutter.grid.mpp == (0.7, 0.7)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.vsi", lambda path: save_tiff(path, TISSUE), "maker's format"),
        ("a.tif", lambda path: tifffile.imwrite(path, TISSUE / np.float32(255), photometric="rgb"), "float32"),
        ("a.tif", lambda path: relabelled(save_tiff(path, TISSUE), Compression=34712 + 99), "codec"),
        ("a.ome.zarr.zip", lambda path: path.write_bytes(b"PK"), "Unpack it"),
        ("a.png", lambda path: path.write_text("a letter"), "not a slide or an image"),
        ("a.dcm", lambda path: save_dicom(path, TISSUE, "RGB", kind=pydicom.uid.CTImageStorage), "no whole-slide"),
    ],
)
def test_a_whole_file_that_cannot_be_read_is_refused_with_its_true_cause(name, write, cause, tmp_path):
    write(tmp_path / name)
    with pytest.raises(SlideError, match=cause) as refusal:
        open_slide(tmp_path / name)
    assert "copied whole" not in str(refusal.value)


@needs_public_data
def test_qupaths_own_export_is_read_under_any_name(tmp_path):
    source = PUBLIC_DATA / "slides/OS-1-detail.ome.tif"
    (tmp_path / "renamed.tiff").write_bytes(source.read_bytes())
    assert_shows(whole(tmp_path / "renamed.tiff"), tifffile.imread(source), 1)


def test_a_jpeg_gives_pillows_pixels_even_with_stray_bytes_and_is_refused_if_it_is_damaged(tmp_path):
    file = tmp_path / "a.jpg"
    Image.fromarray(TISSUE).save(file, quality=90)
    sound = file.read_bytes()
    expected = np.asarray(Image.open(io.BytesIO(sound)))
    for content in (sound, sound[:-2] + bytes(20) + sound[-2:], sound + bytes(5000)):
        file.write_bytes(content)
        np.testing.assert_array_equal(whole(file), expected)
    half = len(sound) // 2
    for content in (sound[:half] + sound[-2:], sound[:half] + sound[half + 10_000 :]):
        file.write_bytes(content)
        with pytest.raises(SlideError, match="copied whole"):
            open_slide(file)


def test_a_jpeg_that_lost_sectors_is_refused_but_not_one_whose_glass_is_coded_as_zeros(tmp_path):
    file = tmp_path / "a.jpg"
    Image.fromarray(TISSUE).save(file, quality=90)
    sound = file.read_bytes()
    for start in range(4096, len(sound) - 8192, 4096):
        file.write_bytes(sound[:start] + bytes(512) + sound[start + 512 :])
        with pytest.raises(SlideError, match="copied whole"):
            open_slide(file)
    Image.fromarray(np.pad(TISSUE, ((0, 4000), (0, 0), (0, 0)), constant_values=255)).save(file, optimize=True)
    assert bytes(1024) in file.read_bytes()
    np.testing.assert_array_equal(whole(file), Image.open(io.BytesIO(file.read_bytes())))


def save_frames(path, frames):
    if path.suffix == ".dcm":
        return save_dicom(path, TISSUE, "YBR_FULL_422", frames=frames)
    layout = {"shape": TISSUE.shape, "dtype": "u1", "tile": (128, 128), "compression": "jpeg", "subsampling": (1, 1)}
    tifffile.imwrite(path, iter(frames), description="Aperio\n|MPP = 0.5", metadata=None, **layout)
    return path


@pytest.mark.parametrize("name", ["a.svs", "a.dcm"])
def test_a_scanners_tile_that_lost_a_sector_is_unreadable_but_not_one_that_is_padded(name, tmp_path):
    frames = list(jpegs(TISSUE, subsampling=0))
    frames[1] = frames[1][:-2] + bytes(1024) + frames[1][-2:]
    frames[6] = frames[6][:2048] + bytes(2048) + frames[6][4096:]
    path = save_frames(tmp_path / name, frames)
    shown = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (512, 384)).convert("RGB"))
    with closing(open_slide(path)) as slide:
        np.testing.assert_array_equal(slide.read((0, 0), 0, (256, 384)), shown[:, :256])
        np.testing.assert_array_equal(slide.read((70, 260), 0, (400, 100)), shown[260:360, 70:470])
        with pytest.raises(UnreadableRegionError, match="zeros"):
            slide.read((256, 128), 0, (128, 128))


@pytest.mark.parametrize("name", ["a.tif", "a.bmp"])
def test_a_raw_file_that_ends_in_zeros_is_refused_but_not_for_black_padding_or_a_round_field(tmp_path, name):
    file = tmp_path / name
    y, x = np.ogrid[:384, :512]
    for is_kept in ((y >= 60) & (y < 300) & (x >= 0), np.hypot(x - 256, y - 192) < 150):
        Image.fromarray(TISSUE * is_kept[..., None]).save(file)
        np.testing.assert_array_equal(whole(file), TISSUE * is_kept[..., None])
    Image.fromarray(TISSUE).save(file)
    file.write_bytes(file.read_bytes()[:300_000].ljust(file.stat().st_size, b"\0"))
    with pytest.raises(SlideError, match=r"last 49% .* zeros"):
        open_slide(file)


def test_a_second_scan_in_strips_is_a_scene_and_a_thumbnail_with_the_scans_scale_is_not(tmp_path):
    scale = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER", "metadata": None}
    thumbnail = np.asarray(Image.fromarray(TISSUE).resize((400, 300), Image.Resampling.BOX))
    for second, scenes in ((TISSUE[::-1], 2), (thumbnail, 1)):
        with tifffile.TiffWriter(tmp_path / f"{scenes}.tif") as tiff:
            tiff.write(TISSUE, **TILED, **scale)
            tiff.write(second, **scale)
        assert len(list_slides([tmp_path / f"{scenes}.tif"]).slides[0].scenes()) == scenes


def test_a_dicom_series_of_two_scanned_areas_is_refused(tmp_path):
    for name, pixels in (("one", TISSUE), ("two", TISSUE[:256, :300])):
        save_dicom_slide(tmp_path / name, pixels, SeriesInstanceUID="1.2.3", PyramidUID=f"1.2.{len(pixels)}")
    assert whole(tmp_path / "one/b.dcm").shape == TISSUE.shape
    (tmp_path / "two/b.dcm").rename(tmp_path / "one/c.dcm")
    with pytest.raises(SlideError, match="2 scanned areas"):
        open_slide(tmp_path / "one/b.dcm")


def test_different_fields_that_were_saved_as_focal_planes_are_refused(tmp_path):
    soft = np.asarray(Image.fromarray(TISSUE).filter(ImageFilter.GaussianBlur(10)))
    stack = {"imagej": True, "metadata": {"axes": "ZYXS"}}
    tifffile.imwrite(tmp_path / "focus.tif", np.stack([soft, TISSUE]), **stack)
    tifffile.imwrite(tmp_path / "fields.tif", np.stack([TISSUE[::-1, ::-1], TISSUE]), **stack)
    np.testing.assert_array_equal(whole(tmp_path / "focus.tif"), TISSUE)
    with pytest.raises(SlideError, match="show different tissue"):
        open_slide(tmp_path / "fields.tif")
