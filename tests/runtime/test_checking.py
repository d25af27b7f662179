"""Going through a slide's places in a browser, by keys, mouse and touch."""

import shutil

import pytest

from dbx_edge.runtime.cohort import PatientsFile
from dbx_edge.runtime.errors import OutputFullError
from dbx_edge.runtime.progress import SILENT
from tests.runtime.browsers import in_both_browsers, tap, touch, view
from tests.runtime.judged import LIKELY, SURE, UNSURE, judged
from tests.runtime.reviewed import Reviewed, add_slide, around, tiles

BENT = [*tiles(1, 20, 1, 3), *tiles(2, 22, 2, 1)]
"""The middle of its box is a sound tile."""


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    lab = tmp_path_factory.mktemp("lab")
    add_slide(lab, "a.tif", judged((1, 1, 3, 3, UNSURE), (12, 12, 3, 2, LIKELY), (20, 1, 1, 1, SURE), blurred=BENT))
    add_slide(lab, "b.tif", judged((1, 1, 6, 6, SURE), (1, 12, 1, 1, SURE), (1, 19, 4, 1, SURE), (1, 20, 1, 3, SURE)))
    (lab / "t.csv").write_text("slide,patient\na,P1\nb,P1\n")
    return lab


@pytest.fixture
def host(scored, tmp_path):
    with Reviewed(shutil.copytree(scored, tmp_path / "lab")) as running:
        running.folder.patients = PatientsFile(scored / "t.csv", SILENT).table
        yield running


@pytest.fixture
def tab(browser, host):
    context = browser.new_context(viewport={"width": 1300, "height": 900})
    errors = []
    context.on("weberror", lambda what: errors.append(what.error))

    def open_slide(name="a.tif"):
        page = context.new_page()
        page.goto(f"{host.url}{name}/report.html")
        return page

    yield open_slide
    context.close()
    assert not errors


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def said(page):
    """Once all is saved."""
    page.wait_for_function("() => unsaved === 0")
    return page.inner_text("#said")


def on_screen(page, points):
    moved = "all.map(([x, y]) => new DOMPoint(x / 2, y / 2).matrixTransform(viewer.getScreenCTM()))"
    return page.evaluate(f"all => {moved}.map(({{ x, y }}) => [Math.round(x), Math.round(y)])", points)


def drag(page, points):
    first, *others = on_screen(page, points)
    page.mouse.move(*first)
    page.mouse.down()
    for point in others:
        page.mouse.move(*point)
    page.mouse.up()


def click_tile(page, column, row):
    page.mouse.click(*on_screen(page, around(column + 0.5, row + 0.5, 0, 0))[0])


@in_both_browsers
def test_keys_settle_the_places_without_waiting_for_a_save_and_lead_on_to_the_patient(tab, host):
    page = tab()
    assert (page.inner_text("#left"), page.is_visible("#onward")) == ("4 places left to check", False)
    press(page, "n")
    page.locator("#chosen img").evaluate("picture => picture.decode()")
    with host._reviews.editing("a.tif"):
        press(page, "r r")
        assert (page.inner_text("#left"), page.inner_text("#chosen")[:7]) == ("2 places left to check", "A speck")
        press(page, "r t")
        assert (page.inner_text("#left"), host.areas()) == ("No place is left to check", [])
        press(page, "g")
    page.wait_for_url("**/b.tif/report.html")
    assert (host.areas(), host.open_places()) == ([("healthy", 1), ("healthy", 6), ("healthy", 9)], [])
    page.click("#onward a")
    page.wait_for_url("**/patients/P1.html")


def test_a_skipped_place_comes_last_and_undo_leads_back_to_its_place(tab, host):
    page = tab()
    page.click("#begin")
    first = page.inner_text("#chosen")
    page.click("#next")
    second = page.inner_text("#chosen")
    page.click("#reject")
    assert "A speck" in page.inner_text("#chosen")
    page.click("#undo")
    assert (said(page)[:16], page.inner_text("#chosen")) == ("Saved. Took back", second)
    press(page, "r h Enter")
    said(page)
    press(page, "t")
    assert (page.inner_text("#chosen"), page.inner_text("#left")) == (first, "1 place left to check")
    page.click("#confirm")
    said(page)
    assert host.areas() == [("40%", 9), ("healthy", 1), ("healthy", 6)]


def test_a_verdict_that_is_not_saved_opens_its_place_again_and_says_so(tab, host, monkeypatch):
    def check_room(*_):
        monkeypatch.undo()
        raise OutputFullError("The disk is full.")

    page = tab()
    monkeypatch.setattr(host.folder, "check_room", check_room)
    with host._reviews.editing("a.tif"):
        press(page, "n r r")
    assert (said(page), page.inner_text("#left")) == ("Not saved. The disk is full.", "3 places left to check")
    press(page, "r")
    assert "x 512, y 512" in page.inner_text("#chosen")


def test_a_false_focus_is_rejected_with_the_same_key_and_the_speck_that_this_frees_is_counted(tab, host):
    page = tab("b.tif")
    assert page.inner_text("#left") == "No place is left to check"
    while "outlying" not in page.inner_text("#chosen-text"):
        press(page, "n")
    press(page, "r")
    said(page)
    assert (host.areas("b.tif"), page.inner_text("#left")) == ([("healthy", 7)], "1 place left to check")
    assert not page.is_visible("#onward")


def test_undo_and_redo_never_touch_the_edit_of_another_tab(tab, host):
    page = tab()
    press(page, "h")
    for left in (6, 10):
        drag(page, around(left, 6, 3, 3))
    said(page)
    host.mark("percent", (9.5, 5, 5, 5), percent=30)
    for _ in range(2):
        press(page, "Control+z")
        assert "A later edit" in said(page)
    press(page, "b")
    drag(page, around(0, 0, 8, 8))
    press(page, "Control+z")
    said(page)
    host.mark("bed", (9, 9, 6, 6))
    page.click("#redo")
    assert "A later edit" in said(page)
    assert host.areas() == [("30%", 25), ("Tumour bed", 36), ("healthy", pytest.approx(9, rel=0.05))]


def test_a_tool_takes_just_the_tiles_of_a_bent_gap_or_of_a_clicked_gland_and_a_click_gives_the_reason(tab, host):
    page = tab()
    page.click("#places button")
    assert "Not scored: out of focus" in page.inner_text("#chosen")
    page.get_by_text("Leave out", exact=True).click()
    page.click("#apply")
    press(page, "0 i")
    click_tile(page, 13, 12)
    page.wait_for_function("() => offered")
    click_tile(page, 13, 12)
    press(page, "x")
    drag(page, around(5.2, 7.3, 3, 0.4))
    said(page)
    assert [host.areas()[1], host.areas()[2]] == [("Ignore*", 5), ("in situ", 6)]
    press(page, "Escape")
    click_tile(page, 6, 7)
    assert page.inner_text("#chosen-text") == "Marked to be left out"


def test_a_drag_that_encloses_nothing_moves_the_slide_and_is_no_edit(tab, host):
    page = tab()
    press(page, "+ b")
    for points in ([(2000, 2000), (3000, 2200), (4000, 2000)], [(2000, 2000), (4000, 2010), (2600, 2030)]):
        left = view(page)[0]
        drag(page, points)
        assert ("only moved" in said(page), view(page)[0] < left, host.areas()) == (True, True, [])


def test_the_page_shows_which_of_two_scores_holds(tab, host):
    host.mark("percent", (5, 5, 6, 6), percent=20)
    host.mark("percent", (9, 9, 3, 3), percent=70)
    page = tab()
    click_tile(page, 9, 9)
    assert page.inner_text("#chosen-text").startswith("Marked 70%\nCellularity 70%")


@in_both_browsers
def test_fingers_settle_a_place_and_draw_after_a_stray_tap(tablet, host):
    tablet.goto(f"{host.url}a.tif/report.html")
    tap(tablet, "#begin")
    tablet.wait_for_function("() => chosen")
    tap(tablet, "#reject")
    tablet.wait_for_function("() => data.openPlaces === 3")
    tap(tablet, "#fit")
    tap(tablet, "label:has([value=healthy])")
    tablet.wait_for_function("() => tool() === 'healthy' && view.zoom === 1")
    touch(tablet, on_screen(tablet, [(4500, 4500)]))
    touch(tablet, on_screen(tablet, around(6, 5, 5, 5)))
    tablet.wait_for_function("() => data.areas.length === 2")
    assert host.areas() == [("healthy", 9), ("healthy", pytest.approx(25, rel=0.05))]
