"""The report and the cohort's page in headless browsers."""

import base64
import dataclasses
import io
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle.schema import TileClass
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.kinds import Answers
from dbx_edge.runtime.results import ResultFolder, result_of
from dbx_edge.runtime.scoring import Arrival
from dbx_edge.runtime.scoring.overview import Overview
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.tissue import TileState
from tests.runtime.browsers import middle, printed, sheets, tap, touch, view
from tests.runtime.cohorts import save_cohort
from tests.runtime.judged import LIKELY, UNSURE, judged
from tests.samples import invoke, rescored, save_tiff

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'{{ 7 }}#?%20é.tif"


@pytest.fixture
def page(browser):
    """Fails its test on any console message, error or dialog, and on any request but for a page or a thumbnail file."""
    page = browser.new_page(viewport={"width": 1300, "height": 900})
    trouble = []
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


@pytest.fixture(scope="module")
def report(result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    result.save(folder)
    return (folder / "report.html").as_uri()


def opened(page, result, folder):
    result.save(folder)
    page.goto((folder / "report.html").as_uri())


def test_markup_in_any_name_stays_text(page, result, tmp_path):
    classes = tuple(c.model_copy(update={"name": f"</script>{MARKUP}{c.name}"}) for c in result.manifest.classes)
    manifest = result.manifest.model_copy(update={"name": MARKUP, "classes": classes})
    opened(page, dataclasses.replace(result, slide=MARKUP, manifest=manifest), tmp_path)
    page.mouse.move(*middle(page))
    assert (page.inner_text("h1"), page.title(), MARKUP in page.inner_text("#tip")) == (MARKUP, MARKUP, True)
    assert "Demonstration model" in page.inner_text(".notices")
    assert "{:.1f} × ".format(*result.tumour_bed.diameters_mm) in page.inner_text("aside")


def test_a_click_in_a_gallery_finds_the_tile_and_pointing_at_it_gives_its_scores(page, result, report):
    page.goto(report)
    ranked = np.sort(result.probabilities)
    for gallery, row in enumerate((result.cellularity.argmax(), (ranked[:, -1] - ranked[:, -2]).argmin())):
        page.locator(".gallery").nth(gallery).locator("button").first.click()
        page.mouse.move(*middle(page, "#marker"))
        tip = page.inner_text("#tip")
        assert "x {}, y {}".format(*result.boxes_px[row]) in tip
        assert list(map(float, re.findall(r": ([\d.]+)%", tip))) == pytest.approx(
            100 * result.probabilities[row], abs=0.06
        )


def test_zoom_pan_and_opacity_work_and_the_scale_bar_stays_true(page, report):
    page.goto(report)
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
    opened(page, dataclasses.replace(result, states=states, arrival=Arrival(padded=(1,))), tmp_path)
    assert len(sheets(printed(page, paper))) == 1


def test_classes_without_cellularity_get_areas_only_and_no_tissue_gets_no_figure(page, result, tmp_path):
    plain = result.manifest.model_copy(update={"classes": tuple(TileClass(name=name) for name in "abcd")})
    opened(page, dataclasses.replace(result, manifest=plain, answers=Answers(result.probabilities)), tmp_path / "a")
    assert ("mm²" in page.inner_text("aside"), "bed" in page.inner_text("main").lower()) == (True, False)
    opened(page, rescored(result, result.grid, result.probabilities[:0]), tmp_path / "b")
    assert ("No tissue was found" in page.inner_text("aside"), "Mean" in page.inner_text("aside")) == (True, False)


def test_the_report_of_50000_tiles_is_under_15_mb_and_opens(page, result, tmp_path):
    grid = TileGrid((250 * 256, 200 * 256), (256, 256), (0.5, 0.5))
    rng = np.random.default_rng(0)
    noise = rng.integers(256, size=Overview(grid).pixels.shape, dtype=np.uint8)
    opened(page, rescored(result, grid, rng.dirichlet([3, 1, 1, 1], 50_000).astype("f4"), overview=noise), tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 15e6
    assert "50,000 tiles" in page.inner_text("aside")
    shutil.rmtree(tmp_path)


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
        result = analyzer.analyze(slide)
    opened(page, result, tmp_path)
    x, y, width, height = result.boxes_px[result.cellularity.argmax()]
    inside = (abs(result.cells["x"] - x - width / 2) < width / 2) & (
        abs(result.cells["y"] - y - height / 2) < height / 2
    )
    first = page.locator(".gallery button").first
    dots = first.locator("path[class]").evaluate_all("all => all.map(path => path.getAttribute('d'))")
    assert "".join(dots).count("M") == inside.sum()
    assert f"{result.summary()['cells']['counts']['tumour']:,}" in page.inner_text("#cells")
    first.click()
    assert f"Cellularity {result.cellularity.max():.0f}%" in page.inner_text("#chosen")
    assert len(sheets(printed(page))) == 1
    page.locator(".gallery button").nth(1).evaluate("button => button.append('A long caption. '.repeat(9))")
    assert first.locator("svg").bounding_box() == pytest.approx(first.locator("img").bounding_box(), abs=0.5)
    page.uncheck("#show-cells")
    assert not first.locator("svg").is_visible()


def test_a_large_cohorts_page_sorts_and_finds_among_all_its_rows(page, calibrated, tmp_path):
    slides = save_cohort(tmp_path / "slides", 2)
    out = tmp_path / "out"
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


def test_two_fingers_zoom_and_the_score_beside_the_marker_is_always_the_marked_tiles(tablet, result, report):
    tablet.goto(report)
    x, y = middle(tablet)
    whole = view(tablet)
    touch(tablet, *([(x + side * gap, y) for gap in (40, 60, 80)] for side in (-1, 1)))
    left, _, width, _ = view(tablet)
    assert (width, left + width / 2) == pytest.approx((whole[2] / 2, whole[0] + whole[2] / 2), rel=0.02)
    tap(tablet, "#viewer")
    tablet.wait_for_function("() => !document.getElementById('chosen').hidden")
    tap(tablet, ".gallery button")
    densest = "x {}, y {}".format(*result.boxes_px[result.cellularity.argmax()])
    tablet.wait_for_function(f"() => document.getElementById('chosen').innerText.includes('{densest}')")
    assert tablet.evaluate("() => tip.hidden")


def test_keys_move_the_slide_and_the_wheel_beside_it_scrolls_the_page(page, report):
    page.set_viewport_size({"width": 1300, "height": 700})
    page.goto(report)
    _, y = middle(page)
    whole = view(page)
    page.locator("#in").press("Enter")
    left = view(page)[0]
    page.keyboard.press("ArrowRight")
    assert view(page)[0] > left
    page.keyboard.press("0")
    assert view(page) == whole
    page.keyboard.press("+")
    page.keyboard.press("0")
    page.mouse.move(page.locator("#viewer").bounding_box()["x"] + 5, y)
    page.mouse.wheel(0, -100)
    page.mouse.wheel(0, 100)
    page.wait_for_function("() => scrollY > 0")
    assert view(page) == whole


def test_paper_gets_the_whole_slide(page, report):
    page.goto(report)
    page.locator(".gallery button").first.click()
    page.click("#in")
    close = view(page)
    page.evaluate("addEventListener('beforeprint', () => (window.printed = viewer.viewBox.baseVal.width))")
    printed(page)
    assert close[2] < 1300 <= page.evaluate("printed")
    assert view(page) == pytest.approx(close)


def test_what_was_left_out_leads_the_panel_and_has_a_gallery_and_every_sheet_warns(page, tmp_path):
    pixels = Phantom(4, even_cellularity=80).render((0, 0), (768, 768), 0.5)
    pixels[256:512, 256:512] = Image.fromarray(pixels[256:512, 256:512]).filter(ImageFilter.GaussianBlur(6))
    with Analyzer(device="cpu") as analyzer:
        opened(page, analyzer.analyze(save_tiff(tmp_path / "case7.tif", pixels)), tmp_path / "out")
    assert re.match(r"1\d% of the bed", page.inner_text("#trust .alert"))
    assert not re.search("(?i)gate|fp32|int8", page.inner_text("body"))
    assert page.locator(".gallery").last.inner_text().split("\n")[:2] == ["Out of focus", "x 256, y 256"]
    page.fill("#opacity", "0")
    opacity = "layer => getComputedStyle(layer).opacity"
    assert [page.locator(layer).evaluate(opacity) for layer in ("#heat", "#left-out")] == ["0", "1"]
    assert "out of focus" in page.inner_text(".notices") and "untreated" not in page.inner_text("body")
    page.click("#limits summary")
    assert "untreated" in page.inner_text("#limits")
    small = sheets(printed(page, "A5", landscape=True))
    assert len(small) > 1 and all("case7.tif · Partial result" in sheet for sheet in small)


def test_the_cohorts_page_fits_a_tablet_and_keeps_its_order_on_the_way_back_from_a_report(page, calibrated, tmp_path):
    invoke(main, save_cohort(tmp_path / "slides", 3), "--model", calibrated, "-o", tmp_path / "out")
    page.set_viewport_size({"width": 768, "height": 1024})
    page.goto((tmp_path / "out/index.html").as_uri())
    assert ("0 failed" in page.inner_text("body"), page.evaluate("document.documentElement.scrollWidth")) == (True, 768)
    for _ in range(2):
        page.click("th[data-key=slide]")
    page.get_by_role("link", name="s1.tif").click()
    page.get_by_role("link", name="All slides").click()
    assert "s2.tif" in page.locator("tbody tr").first.inner_text()


def test_doubtful_places_are_listed_and_stepped_through_with_the_most_suspect_first(page, tmp_path):
    opened(page, judged((1, 1, 3, 3, UNSURE), (12, 12, 3, 3, LIKELY)), tmp_path)
    assert (page.inner_text("#finding"), page.is_visible("span.mark")) == ("Doubtful", True)
    assert page.locator("#to-check li").all_inner_texts() == [
        "1. Doubtful: 9 tiles in x 3072 to 3840, y 3072 to 3840",
        "2. Doubtful: 9 tiles in x 256 to 1024, y 256 to 1024",
    ]
    for number, malignancy in ((1, "0.70"), (2, "0.50")):
        page.keyboard.press("n")
        assert f"{number} of 2: doubtful epithelium" in page.inner_text("#chosen")
        assert f"Doubtful epithelium 40%\nMalignancy {malignancy}" in page.inner_text("#chosen")
    page.locator("#to-check button").first.click()
    assert "Malignancy 0.70" in page.inner_text("#chosen")


def test_each_speck_and_hot_spot_has_its_own_pixels_also_once_it_is_measured_again(page, tmp_path):
    pixels = np.full((1792, 4352, 3), 245, np.uint8)
    tumour = Phantom(4, even_cellularity=80).render((0, 0), (2560, 768), 0.5)
    pixels[:768, :1024] = tumour[:, :1024]
    for number, (x, y) in enumerate([(0, 1536), (2560, 0), (2560, 1536), (4096, 768)]):
        pixels[y : y + 256, x : x + 160] = tumour[:256, 1024 + 256 * number :][:, :160]
    with Analyzer(device="cpu") as analyzer:
        analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels)).save(tmp_path / "first")
    folder = ResultFolder(tmp_path / "first")
    opened(page, result_of(folder.scores(folder.read()), None), tmp_path / "again")
    titles = []
    while len(titles) < 5:
        page.keyboard.press("n")
        title, x, y = re.search(r"(?s): (.*?)\n.*x (\d+), y (\d+)", page.inner_text("#chosen")).groups()
        shown = Image.open(io.BytesIO(base64.b64decode(page.get_attribute("#chosen img", "src").split(",")[1])))
        own = Image.fromarray(pixels[int(y) :, int(x) :][:256, :256]).resize(shown.size)
        assert np.abs(np.asarray(shown, int) - own).mean() < 10
        titles.append(title)
    assert set(titles[:4]) <= {"a speck", "doubtful epithelium"} and titles[4] == "a hot spot"
