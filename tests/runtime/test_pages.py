"""The report and the cohort's page in headless Chromium."""

import dataclasses
import os
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle.schema import TileClass
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.scoring.overview import Overview
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.tissue import TileState
from tests.runtime.cohorts import save_cohort
from tests.samples import invoke, rescored

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'{{ 7 }}#?%20é.tif"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def page(browser):
    """Fails its test on any console message, error or dialog, and on any request but for a page or a thumbnail file."""
    page, trouble = browser.new_page(viewport={"width": 1300, "height": 900}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    own = re.compile(r"file:.*/thumbnail\.jpg")
    page.on(
        "request", lambda asked: asked.is_navigation_request() or own.fullmatch(asked.url) or trouble.append(asked.url)
    )
    yield page
    page.close()
    assert not trouble


@pytest.fixture(scope="module")
def result(calibrated, slide):
    with Analyzer(calibrated, "cpu") as analyzer:
        return analyzer.analyze(slide)


def opened(page, result, folder):
    result.save(folder)
    page.goto((folder / "report.html").as_uri())


def view(page):
    return [float(number) for number in page.get_attribute("#viewer", "viewBox").split()]


def middle(page):
    box = page.locator("#viewer").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_markup_in_any_name_stays_text(page, result, tmp_path):
    classes = tuple(c.model_copy(update={"name": f"</script>{MARKUP}{c.name}"}) for c in result.manifest.classes)
    manifest = result.manifest.model_copy(update={"name": MARKUP, "classes": classes})
    opened(page, dataclasses.replace(result, slide=MARKUP, manifest=manifest), tmp_path)
    page.mouse.move(*middle(page))
    assert (page.inner_text("h1"), page.title(), MARKUP in page.inner_text("#tip")) == (MARKUP, MARKUP, True)
    assert "Demonstration model" in page.inner_text(".notices")
    assert "{:.1f} × ".format(*result.tumour_bed.diameters_mm) in page.inner_text("aside")


def test_a_click_in_a_gallery_finds_the_tile_and_pointing_at_it_gives_its_scores(page, result, tmp_path):
    opened(page, result, tmp_path)
    ranked = np.sort(result.probabilities)
    for gallery, row in enumerate((result.cellularity.argmax(), (ranked[:, -1] - ranked[:, -2]).argmin())):
        page.locator(".gallery").nth(gallery).locator("button").first.click()
        page.mouse.move(*middle(page))
        tip = page.inner_text("#tip")
        assert "x {}, y {}".format(*result.boxes_px[row]) in tip
        assert list(map(float, re.findall(r": ([\d.]+)%", tip))) == pytest.approx(
            100 * result.probabilities[row], abs=0.06
        )


def test_zoom_pan_and_opacity_work_and_the_scale_bar_stays_true(page, result, tmp_path):
    opened(page, result, tmp_path)
    whole = view(page)
    page.mouse.move(*middle(page))
    page.mouse.wheel(0, -300)
    page.wait_for_timeout(200)
    closer = view(page)
    page.mouse.down()
    page.mouse.move(middle(page)[0] - 100, middle(page)[1])
    page.mouse.up()
    um_per_px = closer[2] / page.locator("#viewer").bounding_box()["width"]
    assert (closer[2] < 0.6 * whole[2], view(page)[0] - closer[0]) == (True, pytest.approx(100 * um_per_px, rel=0.02))
    length, unit = page.inner_text("#scale").split()
    assert (page.locator("#scale").bounding_box()["width"] * um_per_px, unit) == (
        pytest.approx(float(length), rel=0.01),
        "µm",
    )
    page.fill("#opacity", "20")
    page.click("#fit")
    assert (view(page), page.locator("#heat").evaluate("heat => getComputedStyle(heat).opacity")) == (whole, "0.2")


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_it_prints_on_one_page(paper, page, result, tmp_path):
    states = np.where(np.arange(len(result.grid)), result.states, TileState.UNREADABLE)
    opened(page, dataclasses.replace(result, states=states, padded=(1,)), tmp_path)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1


def test_classes_without_cellularity_get_areas_only_and_no_tissue_gets_no_figure(page, result, tmp_path):
    plain = result.manifest.model_copy(update={"classes": tuple(TileClass(name=name) for name in "abcd")})
    opened(page, dataclasses.replace(result, manifest=plain, cellularity=None, galleries={}), tmp_path / "a")
    assert ("mm²" in page.inner_text("aside"), "bed" in page.inner_text("main").lower()) == (True, False)
    opened(page, rescored(result, result.grid, result.probabilities[:0]), tmp_path / "b")
    assert ("No tissue was found" in page.inner_text("aside"), "Mean" in page.inner_text("aside")) == (True, False)


def test_the_report_of_50000_tiles_is_under_15_mb_and_opens(page, result, tmp_path):
    grid, rng = TileGrid((250 * 256, 200 * 256), (256, 256), (0.5, 0.5)), np.random.default_rng(0)
    noise = rng.integers(256, size=Overview(grid).pixels.shape, dtype=np.uint8)
    opened(page, rescored(result, grid, rng.dirichlet([3, 1, 1, 1], 50_000).astype("f4"), overview=noise), tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 15e6
    assert "50,000 tiles" in page.inner_text("aside")


def test_the_cohorts_page_sorts_by_number_and_links_to_each_report(page, calibrated, tmp_path):
    slides = save_cohort(tmp_path / "slides", 4)
    (slides / "s3.tif").rename(slides / MARKUP)
    (slides / "<b>bad.svs").write_bytes(b"")
    assert invoke(main, slides, "--model", calibrated, "-o", tmp_path / "out").exit_code == 1
    page.goto((tmp_path / "out/index.html").as_uri())
    assert page.locator("tbody img").evaluate_all("all => all.map(image => image.naturalWidth > 0)") == [True] * 4
    header = page.locator("th", has_text="Tissue cellularity")
    cells = page.locator(f"tbody td:nth-child({header.evaluate('cell => cell.cellIndex') + 1})")
    for descending in (False, True):
        header.click()
        *values, failed = cells.all_inner_texts()
        assert (values, failed) == (sorted(values, key=lambda text: int(text[:-1]), reverse=descending), "")
    assert "<b>bad.svs is empty" in page.inner_text("tbody")
    page.get_by_role("link", name="onerror").click()
    assert page.inner_text("h1") == MARKUP


def test_the_built_in_models_report_marks_each_cell_in_the_galleries_and_prints_on_one_page(page, slide, tmp_path):
    with Analyzer(device="cpu") as analyzer:
        opened(page, result := analyzer.analyze(slide), tmp_path)
    x, y, width, height = result.boxes_px[result.cellularity.argmax()]
    inside = (abs(result.cells["x"] - x - width / 2) < width / 2) & (
        abs(result.cells["y"] - y - height / 2) < height / 2
    )
    first = page.locator(".gallery button").first
    dots = first.locator("path[class]").evaluate_all("all => all.map(path => path.getAttribute('d'))")
    assert "".join(dots).count("M") == inside.sum()
    assert f"{result.summary()['cells']['counts']['tumour']:,}" in page.inner_text("#cells")
    first.click()
    page.mouse.move(*middle(page))
    assert f"Cellularity {result.cellularity.max():.0f}%" in page.inner_text("#tip")
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1
    page.uncheck("#show-cells")
    assert not first.locator("svg").is_visible()


def test_a_large_cohorts_page_sorts_and_finds_among_all_its_rows(page, calibrated, tmp_path):
    slides, out = save_cohort(tmp_path / "slides", 2), tmp_path / "out"
    invoke(main, slides / "s0.tif", "--model", calibrated, "-o", out)
    for number in range(230):
        shutil.copytree(out / "s0.tif", out / f"copy{number}", copy_function=os.link)
    invoke(main, slides / "s1.tif", "--model", calibrated, "-o", out)
    page.goto((out / "index.html").as_uri())
    assert (page.locator("tbody tr").count(), "s1.tif" in page.inner_text("tbody")) == (200, False)
    page.click("#on")
    assert (page.locator("tbody tr").count(), page.inner_text("#range")) == (32, "201 to 232 of 232")
    for _ in range(2):
        page.click("th[data-key=slide]")
    assert "s1.tif" in page.locator("tbody tr").first.inner_text()
    page.fill("#find", "S1")
    page.locator("tbody img").evaluate("image => image.decode()")
    page.get_by_role("link", name="s1.tif").click()
    assert page.inner_text("h1") == "s1.tif"
