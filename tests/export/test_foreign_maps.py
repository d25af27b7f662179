"""Models that give maps and points, from their import to a slide's files."""

import csv
import json

import h5py
import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage
from torch import nn

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.export.cli import main
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.cli.run import main as run
from tests.samples import invoke, save_tiff

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)

FEEDING = ("--mpp", 0.5, "--mean", 0, 0, 0, "--std", 1, 1, 1)
PIXELS = Phantom(1, even_cellularity=60).render((0, 0), (830, 700), 0.5)
INNER = np.s_[16:-16, 16:-16]
"""Beyond the slide's edge, a tile sees a mirror image where the whole image has the network's own padding."""


class Network(nn.Module):
    """`ending` makes the outputs from how dark the image is around each pixel, which reaches 7 pixels."""

    def __init__(self, ending):
        super().__init__()
        bell = torch.signal.windows.gaussian(15, std=3)
        self.register_buffer("kernel", (bell[:, None] * bell / bell.sum() ** 2 / 3).expand(1, 3, 15, 15).clone())
        self.ending = ending

    def forward(self, images):
        return self.ending(30 * (0.55 - nn.functional.conv2d(images, self.kernel, padding=7)))


def two_classes(dark):
    return torch.cat([-dark, dark], 1)


def imported(ending, folder, *options, names=("tissue",)):
    torch.onnx.export(
        Network(ending), (torch.zeros(1, 3, 192, 192),), folder / "net.onnx", dynamo=False, output_names=list(names)
    )
    return invoke(main, folder / "net.onnx", "-o", folder / "bundle", *FEEDING, *options)


def scored(folder):
    with Analyzer(folder / "bundle", "cpu", precision="fp32") as analyzer:
        result = analyzer.analyze(save_tiff(folder / "slide.tif", PIXELS))
    result.save(folder / "out")
    return result


def rows_of(file):
    with file.open(encoding="utf-8") as opened:
        return list(csv.DictReader(opened))


@pytest.fixture(scope="module")
def darkness():
    """By the network on the whole image at once."""
    return Network(nn.Identity())(torch.from_numpy(PIXELS / np.float32(255)).permute(2, 0, 1)[None])[0, 0].numpy()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """A map, and points whose logits peak at the darkest places."""
    folder = tmp_path_factory.mktemp("both")
    outputs = ("--output", "tissue=map:other,tumour", "--output", "nuclei=points:cell", "--cellularity", "0,100")
    done = imported(lambda dark: (two_classes(dark), dark - 2), folder, *outputs, "--margin-px", 16, names="ab")
    assert done.exit_code == 0, done.output
    return folder, scored(folder)


def test_a_map_with_a_margin_is_that_of_the_whole_image(both, darkness):
    labels = tifffile.imread(both[0] / "out/tissue.ome.tif")
    assert labels.shape == darkness.shape
    is_plain = np.abs(darkness) > 1e-3
    assert 0.1 < labels.mean() < 0.9
    assert ((labels == (darkness > 0)) | ~is_plain)[INNER].all()


def test_points_with_a_margin_are_the_peaks_of_the_whole_image_and_none_is_there_twice(both, darkness):
    around = np.add.outer(np.arange(-2, 3) ** 2, np.arange(-2, 3) ** 2) <= 5
    is_peak = (darkness == ndimage.maximum_filter(darkness, footprint=around)) & (darkness >= 2)
    found = np.zeros(darkness.shape, int)
    for row in rows_of(both[0] / "out/cells.csv"):
        found[int(float(row["y"]) - 0.001), int(float(row["x"]) - 0.001)] += 1
    assert is_peak[INNER].sum() > 200
    assert found[INNER].sum() == pytest.approx(is_peak[INNER].sum(), abs=2)
    assert ndimage.binary_dilation(is_peak)[INNER][found[INNER] > 0].all()
    assert sum(int(row["cells"]) for row in rows_of(both[0] / "out/tiles.csv")) == found.sum()


def test_the_shares_the_areas_and_the_bed_are_those_of_the_map(both):
    folder, result = both
    with tifffile.TiffFile(folder / "out/tissue.ome.tif") as file:
        labels, coarser = (level.asarray() for level in file.series[0].levels)
        assert 'PhysicalSizeX="0.5"' in file.ome_metadata and '<M K="1">tumour</M>' in file.ome_metadata
    np.testing.assert_array_equal(coarser, labels[::4, ::4])
    for row in rows_of(folder / "out/tiles.csv"):
        x, y, width, height = (int(row[name]) for name in ("minx", "miny", "width", "height"))
        assert float(row["share_tumour"]) == pytest.approx(labels[y : y + height, x : x + width].mean(), abs=1e-5)
    summary = json.loads((folder / "out/summary.json").read_text())
    areas = {name: np.sum(labels == label) * 0.25e-6 for label, name in enumerate(("other", "tumour"))}
    assert summary["maps"]["tissue"]["area_mm2"] == pytest.approx(areas)
    assert summary["class_areas_mm2"] == pytest.approx(areas)
    assert result.tumour_bed.mean_cellularity == pytest.approx(100 * labels.mean(), abs=1)
    assert summary["cells"]["counts"] == {"cell": len(result.cells)}


def test_a_scan_gives_the_files_map_and_points_and_glass_is_not_scored(both, tmp_path):
    pixels = np.pad(PIXELS, ((0, 0), (0, 400), (0, 0)), constant_values=245)
    with Analyzer(both[0] / "bundle", "cpu", precision="fp32") as analyzer:
        analyzer.analyze(save_tiff(tmp_path / "slide.tif", pixels)).save(tmp_path / "file")
        scan = analyzer.scan(pixels.shape[1::-1], 0.5)
        for top in reversed(range(0, len(pixels), 90)):
            scan.push(pixels[top : top + 90], 0, top)
        scan.close().save(tmp_path / "scan")
    for name in ("tissue.ome.tif", "cells.csv", "tiles.csv"):
        assert (tmp_path / "scan" / name).read_bytes() == (tmp_path / "file" / name).read_bytes()
    assert (tifffile.imread(tmp_path / "scan/tissue.ome.tif")[:, 1000:] == 255).all()


def test_a_map_is_kept_with_its_result_made_again_if_lost_and_never_taken_for_a_slide(both, tmp_path):
    save_tiff(tmp_path / "slide.ome.tif", PIXELS)
    words = (tmp_path, "--model", both[0] / "bundle", "--device", "cpu", "--precision", "fp32")
    assert invoke(run, *words, "-o", tmp_path / "out").exit_code == 0
    file = tmp_path / "out/slide.ome.tif/tissue.ome.tif"
    made = file.read_bytes()
    file.unlink()
    assert invoke(run, *words, "-o", tmp_path / "out").exit_code == 0
    assert file.read_bytes() == made
    assert invoke(run, *words, "-o", tmp_path / "again").exit_code == 0
    assert [row["slide"] for row in rows_of(tmp_path / "again/slides.csv")] == ["slide.ome.tif"]


def test_another_models_result_moves_the_map_aside_and_leaves_the_users_own_image(both, tmp_path):
    both[1].save(tmp_path)
    (tmp_path / "mine.ome.tif").write_text("mine")
    with Analyzer(device="cpu") as analyzer:
        kept = analyzer.analyze(both[0] / "slide.tif").save(tmp_path)
    assert [file.name for file in tmp_path.glob("*.tif")] == ["mine.ome.tif"]
    assert (kept / "tissue.ome.tif").is_file()


def test_maps_of_every_layout_give_the_same_labels_and_a_middle_is_told_from_a_coarse_whole(darkness, tmp_path):
    endings = {
        "last": lambda dark: two_classes(dark).softmax(1).permute(0, 2, 3, 1),
        "bare": lambda dark: dark.sigmoid()[:, 0],
        "middle": lambda dark: dark[..., 48:-48, 48:-48],
        "coarse": lambda dark: two_classes(dark)[..., ::2, ::2],
        "resized": lambda dark: nn.functional.interpolate(nn.functional.interpolate(dark, (384, 384)), (192, 192)),
    }
    outputs = [word for name in endings for word in ("--output", f"{name}=map:other,tumour")]
    done = imported(
        lambda dark: tuple(own(dark) for own in endings.values()), tmp_path, *outputs, "--margin-px", 48, names=endings
    )
    assert done.exit_code == 0, done.output
    scored(tmp_path)
    for name in endings:
        step = 2 if name == "coarse" else 1
        labels = tifffile.imread(tmp_path / f"out/{name}.ome.tif")
        is_scored = labels != 255
        assert is_scored.mean() > 0.9
        assert np.mean((labels == (darkness[::step, ::step] > 0))[INNER][is_scored[INNER]]) > 0.9999, name
    assert {"share_tumour", "share_bare_tumour"} < rows_of(tmp_path / "out/tiles.csv")[0].keys()


def test_a_detector_alone_needs_no_classes_and_its_background_is_no_cell(tmp_path):
    def ending(dark):
        return torch.cat([0 * dark + 2, dark, -dark - 3], 1).softmax(1)

    done = imported(ending, tmp_path, "--output", "tissue=points:background,dunkel ö,pale")
    assert done.exit_code == 0, done.output
    result = scored(tmp_path)
    assert {row["class"] for row in rows_of(tmp_path / "out/cells.csv")} == {"dunkel ö", "pale"}
    assert (result.status, result.finding, result.tumour_bed) == ("complete", None, None)
    assert not any(name.startswith("prob_") for name in rows_of(tmp_path / "out/tiles.csv")[0])
    assert "Cells in each tile" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_an_embedding_alone_is_saved_unasked_and_gives_patients_no_index(tmp_path):
    done = imported(lambda dark: nn.functional.avg_pool2d(dark, 48).flatten(1), tmp_path)
    assert done.exit_code == 0, done.output
    result = scored(tmp_path)
    with h5py.File(tmp_path / "out/embeddings.h5") as file:
        assert file["features"].shape == (len(result.scored), 16)
    (tmp_path / "p.csv").write_text("slide,patient\nslide.tif,P\n")
    words = ("--model", tmp_path / "bundle", "--patients", tmp_path / "p.csv", "-o", tmp_path / "cohort")
    done = invoke(run, tmp_path / "slide.tif", *words)
    assert (done.exit_code, "net gives none" in done.stderr) == (1, True)


def test_a_second_set_of_classes_gets_its_own_columns_and_names_match_in_any_case(darkness, tmp_path):
    def ending(dark):
        middle = dark[:, :, 96, 96]
        return two_classes(middle), torch.cat([middle, 0 * middle, -middle], 1)

    outputs = ("--output", "kind=classes:a,b", "--output", "GRADE=classes:a,two,three")
    assert imported(lambda dark: ending(dark)[::-1], tmp_path, *outputs, names=("Grade", "Kind")).exit_code == 0
    scored(tmp_path)
    row = rows_of(tmp_path / "out/tiles.csv")[0]
    weights = np.exp(darkness[96, 96] * np.array([1, 0, -1]))
    actual = [float(row[name]) for name in ("prob_grade_a", "prob_two", "prob_three")]
    assert actual == pytest.approx(weights / weights.sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("ending", "options", "cause"),
    [
        (two_classes, (), "tissue is [N,2,192,192]. Pass --classes"),
        (two_classes, ("--classes", "a,b,c"), "2 channels, but 3 classes"),
        (two_classes, ("--classes", "a,b", "--margin-px", 90), "Give at most 76"),
        (two_classes, ("--output", "tissue=value"), "can only be map or points"),
        (lambda dark: two_classes(dark).softmax(1).softmax(1), ("--classes", "a,b"), "softmax twice"),
        (lambda dark: two_classes(dark).argmax(1), ("--classes", "a,b"), "whole numbers"),
        (lambda dark: dark[..., 48:-48, 48:-48], ("--classes", "a,b"), "Pass --margin-px 48"),
        (lambda dark: dark[..., ::4, ::4], ("--classes", "a,b", "--margin-px", 10), "Pass --margin-px 12"),
        (lambda dark: dark[:, 0, :50, :6], ("--classes", "a,b"), "Boxes and tokens"),
        (lambda dark: two_classes(dark).softmax(1), ("--output", "tissue=points:a,b"), "Call it background"),
        (nn.Sigmoid(), ("--output", "tissue=points:=1+1"), "letters and digits"),
        (nn.Sigmoid(), ("--output", "tissue=points:a", "--cellularity", "0,100"), "--cellularity needs"),
    ],
)
def test_a_map_that_would_be_misread_is_refused(ending, options, cause, tmp_path):
    done = imported(ending, tmp_path, *options)
    assert (done.exit_code, cause in done.stderr, (tmp_path / "bundle").exists()) == (1, True, False), done.stderr
