"""The review pages of `dbx-serve --slides`, in headless browsers."""

import csv
import errno
import io
import itertools
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.kinds import CELL_CLASSES, CELL_COLOURS
from dbx_edge.runtime.measurements import roi_for
from dbx_edge.runtime.results import ResultFolder, result_of
from dbx_edge.runtime.service import review
from tests.runtime.cohorts import contents, rows
from tests.runtime.hosts import InProcess
from tests.runtime.reviewed import Reviewed
from tests.runtime.test_roi import labelled
from tests.samples import corners, invoke, save_tiff

PIXELS = np.pad(
    Phantom(4, even_cellularity=80).render((0, 0), (768, 512), 0.5), ((0, 256), (0, 256), (0, 0)), constant_values=245
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root = tmp_path_factory.mktemp("lab")
    (root / "slides").mkdir()
    for name in ("a", "b", "c#é"):
        save_tiff(root / f"slides/{name}.tif", PIXELS, levels=(1, 4), description=name.encode().hex())
    (root / "slides/link.tif").symlink_to(save_tiff(root / "elsewhere.tif", PIXELS))
    (root / "t.csv").write_text("slide,patient,bed_diameter_1_mm,bed_diameter_2_mm,positive_nodes\na,P1,10,10,0\n")
    invoke(main, root / "slides", "-o", root / "out", "--patients", root / "t.csv", "--device", "cpu")
    return root


@pytest.fixture
def host(lab, tmp_path):
    with Reviewed(lab, shutil.copytree(lab / "out", tmp_path / "served")) as running:
        yield running


@pytest.fixture
def tab(browser, host):
    """Opens a slide's page. An error in any page, or a request to anything but the service, fails the test."""
    pages = []
    trouble = []

    def open_slide(name):
        # In a window of its own, since a browser slows the tabs behind the first.
        page = browser.new_page(viewport={"width": 1300, "height": 900})
        pages.append(page)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda asked: asked.url.startswith(host.url) or trouble.append(asked.url))
        page.goto(host.url)
        page.locator("#slides").get_by_role("link", name=name).click()
        page.wait_for_selector("#frame[data-pixels]")
        return page

    yield open_slide
    for page in pages:
        page.close()
    assert not trouble


def on_screen(page, points):
    moved = "all.map(([x, y]) => new DOMPoint(x / 2, y / 2).matrixTransform(viewer.getScreenCTM()))"
    return page.evaluate(f"all => {moved}.map(({{ x, y }}) => [x, y])", points)


def lasso(page, tool, box):
    page.get_by_text(tool, exact=True).first.click()
    first, *others = on_screen(page, corners(*box))
    page.mouse.move(*first)
    page.mouse.down()
    for point in others:
        page.mouse.move(*point)
    page.mouse.up()
    return said(page)


def said(page):
    page.wait_for_function("() => unsaved === 0")
    text = page.inner_text("#said")
    return "Saved." if text.startswith("Saved.") else text


def stroke(host, folder, tool, box, **more):
    return host.http.post(f"/{folder}/edits", json={"stroke": {"tool": tool, "points": corners(*box), **more}})


def test_one_can_go_down_to_the_cells_and_see_any_tile(tab, host):
    page = tab("c#é.tif")
    page.mouse.click(*on_screen(page, [(900, 100)])[0])
    assert page.inner_text("#chosen-text") == "Not scored: glass\nx 768, y 0"
    page.locator("#chosen img").evaluate("picture => picture.decode()")
    seen = []
    for _ in range(3):
        page.keyboard.press("n")
        seen.append(page.inner_text("#chosen").split("\n")[0])
    assert (seen[0], seen[-1]) == ("A hot spot", "The bed's edge")
    page.keyboard.press("0")
    page.wait_for_selector("#frame[data-pixels=ready][data-cells=ready]")
    assert page.locator("#pixels image[href^='pixels/0/']").count() == 4
    found = list(csv.DictReader((host.out / "c#é.tif/cells.csv").read_text().splitlines()))
    places = on_screen(page, [(float(cell["x"]), float(cell["y"])) for cell in found[::20]])
    screen = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
    colours = [CELL_COLOURS[CELL_CLASSES.index(cell["class"])] for cell in found[::20]]
    assert np.mean([tuple(screen[int(y), int(x)]) == own for (x, y), own in zip(places, colours, strict=True)]) > 0.8


def test_the_slides_and_the_patients_figures_follow_mouse_and_keys_and_each_can_be_undone(tab, host):
    page = tab("a.tif")
    first = page.inner_text("#figures")
    assert lasso(page, "Draw bed", (0, 0, 512, 512)) == "Saved."
    page.keyboard.type("v10")
    assert (lasso(page, "Percentage", (-9, -9, 600, 600)), page.inner_text("#bed-percent")) == ("Saved.", "10%")
    assert "class II, index 1.40" in page.inner_text("#patient")
    assert ",complete,1.4,II," in (host.out / "cases.csv").read_text()
    page.keyboard.press("Escape")
    for key in ("Enter", "i", "Enter"):
        page.keyboard.press(key)
    assert (said(page), page.locator("#areas li").count()) == ("Saved.", 3)
    page.keyboard.press("x")
    for key in ("Space", "ArrowLeft", "Space", "ArrowUp", "Space", "Enter"):
        page.keyboard.press(key)
    assert (said(page), "marked to be left out" in page.inner_text("#trust")) == ("Saved.", True)
    for _ in range(4):
        page.keyboard.press("Control+z")
        said(page)
    assert (page.inner_text("#figures"), list((host.out / "corrections").glob("a.*"))) == (first, [])
    page.click("#redo")
    assert (said(page), "AS OUTLINED" in page.inner_text("#figures")) == ("Saved.", True)


def test_a_second_tab_loses_nothing_of_the_first(tab, host):
    first = tab("b.tif")
    second = tab("b.tif")
    assert [lasso(page, "Healthy", (x, 10, 200, 200)) for page, x in ((first, 10), (second, 300))] == ["Saved."] * 2
    assert lasso(first, "Cut from bed", (600, -9, 300, 600)) == "Saved."
    assert "Another tab" in lasso(second, "Draw bed", (0, 0, 100, 100))
    assert second.inner_text("#figures") == first.inner_text("#figures")
    assert len(json.loads((host.out / "corrections/b.tif.geojson").read_text())["features"]) == 3


def test_the_pixels_are_the_slides_and_nothing_outside_the_folders_is_shown(host):
    shown = np.asarray(Image.open(io.BytesIO(host.http.get("/a.tif/pixels/0/1/0").content)))
    assert np.abs(shown[:, :256].astype(int) - PIXELS[:513, 512:768]).mean() < 4
    assert 'id="tools"' not in host.http.get("/link.tif/report.html").text
    for path in (
        "link.tif/tiles/0",
        "a.tif/summary.json",
        "%2E%2E/report.html",
        "a.tif/pixels/0/9/9",
        "patients/x.html",
    ):
        assert host.http.get(path).status_code in (404, 422), path
    assert host.http.get("/a.tif/tiles/0", headers={"Authorization": ""}).status_code == 401


def test_corrections_outlast_a_restart_and_a_rerun_and_stay_with_their_slide(lab, tmp_path):
    slides = shutil.copytree(lab / "slides", tmp_path / "moved")
    out = shutil.copytree(lab / "out", tmp_path / "out")

    def rerun(*more):
        return invoke(main, slides / "a.tif", "-o", out, "--device", "cpu", *more)

    with InProcess(out, slides=[slides]) as host:
        assert stroke(host, "a.tif", "percent", (0, 0, 768, 512), percent=20).status_code == 200
        assert stroke(host, "a.tif", "left-out", (-9, -9, 2000, 2000)).status_code == 422
    with InProcess(out, slides=[slides]) as host:
        assert "20% at x 0, y 0" in host.http.get("/a.tif/report.html").text
    for more in ((), ("--precision", "fp32"), ("--roi", out / "corrections")):
        assert (rerun(*more).exit_code, float(rows(out)[0]["bed_cellularity"])) == (0, pytest.approx(20))
    assert (
        "did not start from" in rerun("--roi", labelled(tmp_path / "a.json", ("Tumour bed", "", (0, 0, 99, 99)))).stderr
    )
    shutil.copyfile(slides / "b.tif", slides / "a.tif")
    assert (rerun().exit_code, rows(out)[0]["corrected"]) == (0, "0")
    assert (out / "replaced/a.tif~1.geojson").is_file()
    labelled(out / "corrections/a.tif.geojson", ("20%", "as QuPath saves it", (0, 0, 99, 99)))
    assert (rerun().exit_code, rows(out)[0]["corrected"]) == (0, "1")
    shutil.copyfile(slides / "c#é.tif", slides / "a.tif")
    assert (rerun().exit_code, rows(out)[0]["corrected"]) == (0, "0")


def test_an_edit_is_saved_whole_or_not_at_all_wherever_a_kill_or_a_full_disk_meets_it(lab, tmp_path, monkeypatch):
    out = shutil.copytree(lab / "out", tmp_path / "out")
    fsync = os.fsync
    replace = os.replace
    killed = []

    def fill_after(count):
        calls = itertools.count()

        def flush(handle):
            if next(calls) == count:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(handle)

        monkeypatch.setattr(os, "fsync", flush)

    def replace_and_copy(source, target):
        replace(source, target)
        if Path(source).name == "summary.json" or Path(target).name in ("a.tif.geojson", "slides.csv"):
            killed.append(shutil.copytree(out, tmp_path / f"killed{len(killed)}"))

    def tables(folder):
        return [(folder / name).read_text() for name in ("slides.csv", "cases.csv")]

    before = contents(out)
    with InProcess(out, slides=[lab / "slides"]) as host:
        for count in (0, 2):
            fill_after(count)
            assert stroke(host, "a.tif", "percent", (0, 0, 768, 512), percent=20).status_code == 507
            assert contents(out) == before
        monkeypatch.setattr(os, "fsync", lambda _: None)
        monkeypatch.setattr(os, "replace", replace_and_copy)
        undo = {"take_back": stroke(host, "a.tif", "percent", (0, 0, 768, 512), percent=20).json()["step"]}
        expected = [tables(out)] * len(killed)
        assert host.http.post("/a.tif/edits", json=undo).status_code == 200
        expected += [tables(out)] * (len(killed) - len(expected))
    monkeypatch.setattr(os, "replace", replace)
    assert (len(killed), expected[0] != expected[-1]) == (8, True)
    for folder, wanted in zip(killed, expected, strict=True):
        with InProcess(folder):
            assert tables(folder) == wanted
        is_corrected = json.loads((folder / "a.tif/summary.json").read_bytes())["corrections"] is not None
        assert is_corrected == (folder / "corrections/a.tif.geojson").exists() == (wanted == expected[0])


@pytest.mark.parametrize("gone", ["a.tif", "a.tif/summary.json"])
def test_a_result_that_is_deleted_while_the_service_runs_no_longer_counts_for_its_patient(gone, lab, tmp_path):
    out = shutil.copytree(lab / "out", tmp_path / "out")
    with InProcess(out, slides=[lab / "slides"]) as host:
        assert stroke(host, "a.tif", "bed", (0, 0, 768, 512)).status_code == 200
        assert ",complete," in (out / "cases.csv").read_text()
        (out / gone).rename(tmp_path / "bin")
        assert "a is missing" in host.http.get("/patients/P1.html").text
        assert stroke(host, "a.tif", "healthy", (0, 0, 99, 99)).status_code == 404
    assert (",incomplete," in (out / "cases.csv").read_text(), len(rows(out))) == (True, 3)


def test_an_edit_among_many_corrections_reads_none_again_and_gives_what_its_file_gives(lab, tmp_path, monkeypatch):
    out = shutil.copytree(lab / "out", tmp_path / "out")
    rng = np.random.default_rng(0)
    labels = itertools.cycle(("healthy", "30%", "in situ", "exclude"))
    file = out / "corrections/a.tif.geojson"
    file.parent.mkdir()
    labelled(file, *((next(labels), "", (*rng.integers(0, 490, 2).tolist(), 15, 15)) for _ in range(400)))
    with InProcess(out, slides=[lab / "slides"]) as host, monkeypatch.context() as patch:
        host.http.get("/a.tif/report.html")
        patch.setattr(review, "roi_for", None)
        assert stroke(host, "a.tif", "left-out", (600, 300, 100, 100)).status_code == 200
        assert stroke(host, "a.tif", "percent", (600, 0, 100, 100), percent=5).status_code == 200
    folder = ResultFolder(out / "a.tif")
    scores = folder.scores(folder.read())
    expected = result_of(scores, roi_for(scores, file)).typed_summary
    assert (folder.read().tumour_bed, folder.read().corrections) == (expected.tumour_bed, expected.corrections)
    assert expected.corrections.areas > 390


def test_a_bed_that_reaches_tiles_which_were_never_scored_is_refused_and_not_saved(lab, tmp_path):
    out = tmp_path / "out"
    bed = labelled(tmp_path / "bed.json", ("Tumour bed", "", (0, 0, 256, 256)))
    invoke(main, lab / "slides/a.tif", "-o", out, "--roi", bed, "--device", "cpu")
    with InProcess(out, slides=[lab / "slides"]) as host:
        seen = re.findall(r'data-remove="(\w+)"', host.http.get("/a.tif/report.html").text)
        wider = {"tool": "bed", "points": corners(0, 0, 768, 512)}
        answer = host.http.post("/a.tif/edits", json={"stroke": wider, "seen": seen})
    assert (answer.status_code, answer.json()["code"]) == (422, "unscored")
    assert not (out / "corrections").exists()


def test_edits_of_the_bed_keep_a_left_out_area_removable_and_a_score_replaces_those_under_it(host):
    def edit(**body):
        answer = host.http.post("/c%23é.tif/edits", json={"seen": seen} | body)
        assert answer.status_code == 200, answer.text
        seen[:] = re.findall(r'data-remove="(\w+)"', answer.json()["page"])
        return answer.json()["step"], next(row for row in rows(host.out) if row["slide"] == "c#é.tif")

    seen = []
    whole = rows(host.out)[2]
    cut, _ = edit(stroke={"tool": "left-out", "points": corners(300, 200, 100, 100)})
    edit(stroke={"tool": "bed-add", "points": corners(300, 50, 10, 10)})
    assert edit(take_back=cut)[1]["bed_area_mm2"] == whole["bed_area_mm2"]
    edit(stroke={"tool": "percent", "percent": 70, "points": corners(10, 10, 200, 200)})
    _, row = edit(stroke={"tool": "percent", "percent": 20, "points": corners(0, 0, 768, 512)})
    assert (float(row["bed_cellularity"]), len(seen)) == (20, 2)


def test_corners_outlast_a_change_of_tool_and_never_give_way_to_a_tile_chosen_before(tab, host):
    page = tab("b.tif")
    page.mouse.click(*on_screen(page, [(700, 400)])[0])
    page.keyboard.press("h")
    for point in on_screen(page, corners(20, 300, 100, 100)):
        page.mouse.click(*point)
    page.keyboard.type("v30")
    page.click("#apply")
    assert (said(page), page.is_disabled("#apply")) == ("Saved.", True)
    assert re.search(r"30% at x (19|20|21), y", page.inner_text("#areas"))
