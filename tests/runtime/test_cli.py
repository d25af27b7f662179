import json
import shutil

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.cli import main
from tests import samples
from tests.samples import save_tiff


def invoke(command, *arguments):
    return samples.invoke(command, "--device", "cpu", *arguments)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_it_says_which_path_it_took_and_writes_its_files(calibrated, slide, tmp_path):
    done = invoke(main, slide, "--model", calibrated, "-o", tmp_path)
    assert done.exit_code == 0
    assert "openvino int8" in done.stderr
    assert "demonstration" in done.stdout
    assert {file.name for file in (tmp_path / slide.name).iterdir()} == {
        "tiles.csv",
        "pieces.csv",
        "summary.json",
        "heatmap.png",
        "report.html",
        "tiles.geojson",
        "thumbnail.jpg",
        "scores.npz",
        "pictures.zip",
    }


def test_a_bad_slide_fails_with_its_cause_and_the_others_finish(exported, slide, tmp_path):
    (tmp_path / "empty.svs").touch()
    done = invoke(main, tmp_path / "empty.svs", slide, "--model", exported, "-o", tmp_path / "out")
    assert done.exit_code == 1
    assert "empty.svs is empty" in done.stderr
    assert [folder.name for folder in (tmp_path / "out").glob("*/")] == [slide.name]


def test_all_glass_has_no_tiles_and_no_cellularity(exported, tmp_path):
    glass = save_tiff(tmp_path / "glass.tif", np.full((600, 600, 3), 240, np.uint8))
    assert invoke(main, glass, "--model", exported, "-o", tmp_path / "out").exit_code == 0
    found = summary(tmp_path / "out" / "glass.tif")
    assert (found["status"], found["tiles"], found["mean_cellularity"]) == ("complete", 0, None)


def test_one_corrupt_tile_is_counted_and_the_rest_are_scored(exported, tmp_path):
    path = save_tiff(tmp_path / "a.tif", Phantom(even_cellularity=50).render((0, 0), (1024, 768), 0.5))
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[5]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(2000))
    done = invoke(main, path, "--model", exported, "-o", tmp_path / "out")
    found = summary(tmp_path / "out" / "a.tif")
    assert (done.exit_code, found["status"], found["tiles"], found["unreadable_tiles"]) == (1, "partial", 11, 1)
    assert "\n256,256," not in (tmp_path / "out" / "a.tif" / "tiles.csv").read_text()


def test_slides_with_one_name_get_separate_results(exported, slide, tmp_path):
    for name in ("x/a.svs", "y/a.svs", "y/é =1.b.svs"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(slide, tmp_path / "in" / name)
    assert invoke(main, tmp_path / "in", "--model", exported, "-o", tmp_path / "out").exit_code == 0
    assert sorted(summary(folder)["slide"] for folder in (tmp_path / "out").glob("*/")) == [
        "a.svs",
        "a.svs",
        "é =1.b.svs",
    ]


def test_a_name_beyond_the_outputs_encoding_does_not_end_the_run(exported, slide, tmp_path):
    arguments = [shutil.copyfile(slide, tmp_path / "病理.svs"), "--model", exported, "-o", tmp_path / "out"]
    done = CliRunner(charset="cp1252").invoke(main, [*map(str, arguments), "--device", "cpu"])
    assert (done.exit_code, "\\u75c5" in done.stdout) == (0, True)


def test_results_never_take_the_slides_own_place(exported, slide):
    done = invoke(main, slide, "--model", exported, "-o", slide.parent)
    assert done.exit_code == 1
    assert "folder of its own" in done.stderr


@pytest.mark.parametrize(
    "wrong", ["--override-mpp", "--mpp=0", "--mpp=nan", "--mpp=500", "--precision=int4", "--device=4090", "--check"]
)
def test_a_wrong_call_exits_with_2(wrong, exported, slide, tmp_path):
    assert invoke(main, slide, "--model", exported, "-o", tmp_path, wrong).exit_code == 2
