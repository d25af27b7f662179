"""`--keep-scans`: a scan becomes a slide file, which is reviewed, rerun and trained on like any other."""

import errno
import json
import shutil
from contextlib import closing

import numpy as np
import openslide
import pytest
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.cohort import Settings
from dbx_edge.runtime.errors import OutputFullError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.measurements import AnnotationIndex
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import ResultFolder, kept_scan
from dbx_edge.runtime.results.writers import slide_pyramid
from dbx_edge.runtime.slides import open_slide
from tests.runtime.cohorts import rows
from tests.runtime.hosts import InProcess
from tests.samples import invoke

PIXELS = Phantom(3, even_cellularity=60).render((0, 0), (701, 512), 0.5)
HEALTHY = {"tool": "healthy", "points": [[0, 0], [300, 0], [300, 300], [0, 300]]}


@pytest.fixture(scope="module")
def serving(exported):
    settings = Settings((exported,), Request("cpu"), mpp=0.25)
    with settings.load(SILENT) as analyzer:
        yield lambda out: InProcess(out, analyzer, kept_with=settings)


def scanned(host, name="A17"):
    scan = host.start(PIXELS, name)
    host.put(scan, PIXELS[300:], y=300)
    host.put(scan, PIXELS[:300])
    return host.http.post(f"{scan}/finish")


def error_between(one, other):
    return np.abs(one.astype(int) - other).mean()


def test_strips_in_any_order_make_the_slide_that_openslide_and_our_reader_show(tmp_path, monkeypatch):
    monkeypatch.setattr(slide_pyramid, "_OPEN_TILES", 2)
    monkeypatch.setattr(slide_pyramid, "_FEWEST_OPEN_TILES", 2)
    rng = np.random.default_rng(0)
    width, height = 1301, 1100
    truth = np.full((height, width, 3), 255, np.uint8)
    is_written = np.zeros((height, width), bool)
    with closing(slide_pyramid.SlidePyramid(tmp_path / "a.tif", (width, height), (0.25, 0.2527))) as pyramid:
        for _ in range(60):
            x, y = rng.integers(-90, (1300, 400)).tolist()
            across, down = rng.integers(100, (700, 360)).tolist()
            colour = rng.integers(60, 200) + rng.integers(-20, 20, 3)
            replace = rng.random() < 0.3
            pyramid.add(np.full((down, across, 3), colour, np.uint8), x, y, replace)
            place = np.s_[max(0, y) : y + down, max(0, x) : x + across]
            truth[place][~is_written[place] | replace] = colour
            is_written[place] = True
        pyramid.finish()
    with openslide.OpenSlide(tmp_path / "a.tif") as theirs, closing(open_slide(tmp_path / "a.tif")) as ours:
        assert theirs.level_dimensions == ((1301, 1100), (326, 275), (82, 69))
        assert float(theirs.properties[openslide.PROPERTY_NAME_MPP_Y]) == pytest.approx(0.2527)
        assert ours.stated_mpp == pytest.approx((0.25, 0.2527))
        assert ours.unstored((0, 800), 0, (width, 300)).all()
        for level, size in enumerate(theirs.level_dimensions):
            expected = np.asarray(Image.fromarray(truth).reduce(4**level))
            shown = np.asarray(theirs.read_region((0, 0), level, size))
            assert error_between(np.where(shown[..., 3:], shown[..., :3], 255), expected) < 1 + level
            assert error_between(ours.read((0, 0), level, size), expected) < 1 + level


def test_a_kept_scan_is_reviewed_after_a_restart_and_dbx_run_takes_it_as_done(serving, exported, tmp_path):
    out = tmp_path / "first place"
    with serving(out) as host:
        folders = [scanned(host).json()["folder"] for _ in range(2)]
        host.http.delete(host.start(PIXELS, "cancelled"))
    assert not list(out.glob(".partial-*"))
    assert sorted(file.stem for file in (out / "kept-scans").iterdir()) == folders
    out = shutil.copytree(out, tmp_path / "out")
    with InProcess(out) as host:
        for folder in folders:
            assert host.http.get(f"/{folder}/pixels/0/1/0").status_code == 200
        answer = host.http.post(f"/{folders[1]}/edits", json={"stroke": HEALTHY})
        assert answer.status_code == 200, answer.text
    with closing(open_slide(out / "kept-scans/A17.tif")) as slide:
        assert error_between(slide.read((0, 0), 0, (701, 512)), PIXELS) < 4
    corrections = AnnotationIndex(out / "corrections")
    assert [corrections.find(out / f"kept-scans/{folder}.tif") is not None for folder in folders] == [False, True]
    before = rows(out)
    run = [out / "kept-scans", "--model", exported, "--device", "cpu", "-o", out]
    assert invoke(main, *run).stdout.count("done earlier") == 2
    assert rows(out) == before
    assert "done earlier" not in invoke(main, *run, "--mpp", 0.45, "--override-mpp").stdout
    assert [(row["slide"], row["folder"]) for row in rows(out)] == [("A17", folder) for folder in folders]
    assert json.loads((out / "A17/summary.json").read_bytes())["slide"] == "A17"


@pytest.mark.parametrize("when", ["early", "at a tile", "at the result"])
def test_a_disk_that_cannot_take_both_keeps_the_result(when, serving, tmp_path, monkeypatch):
    write = ResultFolder.write

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def unless_kept(*given):
        if list(tmp_path.glob("kept-scans/*")):
            raise OutputFullError("The disk is full.")
        return write(*given)

    faults = {
        "early": (kept_scan, "_LEAST_SPARED_BYTES", 1 << 60),
        "at a tile": (slide_pyramid._Level, "_store", full),
        "at the result": (ResultFolder, "write", unless_kept),
    }
    monkeypatch.setattr(kept_scan, "_MOST_SPARED_BYTES", 1 << 60)
    monkeypatch.setattr(*faults[when])
    with serving(tmp_path) as host:
        summary = scanned(host).json()
        assert (summary["status"], summary["folder"], summary["source"]) == ("complete", "A17", None)
        assert "A17 has its result, but cannot be reviewed" in host.http.get("/queue").json()["warnings"][0]
    assert not [*tmp_path.glob(".partial-*"), *tmp_path.glob("kept-scans/*")]
