"""What a review's edits do to the areas, the places and the history."""

import errno
import getpass
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from dbx_edge.runtime.results import History
from dbx_edge.runtime.service import review_files, reviews
from dbx_edge.runtime.slides import SlideFiles
from tests.runtime.cohorts import PATIENCE_S, contents
from tests.runtime.hosts import eventually
from tests.runtime.judged import BENIGN, GRID, LIKELY, SURE, UNSURE, judged
from tests.runtime.reviewed import Reviewed, add_slide, around, tiles
from tests.runtime.test_desk import sign
from tests.runtime.test_roi import labelled

BENT = [*tiles(1, 20, 1, 2), *tiles(2, 21, 1, 1)]


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    lab = tmp_path_factory.mktemp("lab")
    patches = [(1, 1, 3, 3, UNSURE), (12, 12, 3, 2, LIKELY), (20, 1, 1, 1, SURE), (20, 20, 2, 2, BENIGN)]
    add_slide(lab, "a.tif", judged(*patches, blurred=BENT))
    return lab


@pytest.fixture
def lab(scored, tmp_path):
    return shutil.copytree(scored, tmp_path / "lab")


@pytest.fixture
def host(lab):
    with Reviewed(lab) as running:
        yield running


def settle(host, is_tumour, name="a.tif"):
    """The most suspect of the open places."""
    box_px = tuple(host.open_places(name)[0].box_px)
    place = next(own for own in host.result(name).measurements.to_check if own.box_px == box_px)
    verdict = {"reason": place.reason, "tiles": place.indices.tolist(), "is_tumour": is_tumour}
    answer = host.edit(name, verdict=verdict)
    assert answer.status_code == 200, answer.text
    return verdict, answer.json()["step"]


def refusal(answer):
    assert answer.status_code == 409, answer.text
    return answer.json()["message"]


def test_each_edit_is_a_step_that_can_be_taken_back_once_and_after_a_restart(lab):
    with Reviewed(lab) as host:
        first = host.mark("percent", (1, 1, 2, 2), percent=70)
        second = host.mark("healthy", (0, 0, 4, 4))
        assert host.mark("healthy", (0, 0, 4, 4)) is None
        assert "later edit" in refusal(host.edit(take_back=first))
    step = History(lab / "out").step(first)
    assert (step.person, step.action, step.slide) == (getpass.getuser(), "edit", "a.tif")
    assert step.text == "Marked 0.066 mm² at x 256, y 256 as 70%."
    with Reviewed(lab) as host:
        undone = host.edit(take_back=second).json()["step"]
        assert (host.areas(), host.folder.history.step(undone).takes_back) == ([("70%", 4)], second)
        assert "already" in refusal(host.edit(take_back=second))
        assert "not an edit of this slide" in refusal(host.edit(take_back=99))
        assert host.edit(take_back=undone).json()["text"].startswith(f"Restored step {second}: Marked")
        assert (host.areas(), len(host.folder.history.steps)) == ([("healthy", 16)], 4)


def test_no_step_back_joins_two_beds_or_puts_an_area_over_a_later_one(host):
    undone = host.edit(take_back=host.mark("bed", (0, 0, 5, 5))).json()["step"]
    host.mark("bed", (10, 10, 6, 6))
    host.mark("healthy", (11, 11, 1, 1))
    removed = host.edit(remove=host.result().roi.areas[-1].digest).json()["step"]
    host.mark("percent", (11, 11, 2, 2), percent=30)
    for step in (undone, removed):
        assert "later edit" in refusal(host.edit(take_back=step))
    assert host.areas() == [("30%", 4), ("Tumour bed", 36)]


def test_an_edit_that_the_history_cannot_take_changes_nothing(host, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    host.mark("healthy", (0, 0, 4, 4))
    host._reviews.close()
    before = contents(host.out), host.open_places()
    monkeypatch.setattr(History, "_append", fail)
    assert host.edit(stroke={"tool": "healthy", "tiles": tiles(12, 12, 3, 2)}).status_code == 507
    assert host.edit(verdict={"reason": "left_out", "tiles": BENT, "is_tumour": False}).status_code == 507
    host._reviews.close()
    assert (contents(host.out), host.open_places()) == before


def test_another_programs_change_is_a_step_by_nobody_whether_or_not_the_service_runs(lab):
    file = lab / "out/corrections/a.tif.geojson"
    with Reviewed(lab) as host:
        host.mark("healthy", (0, 0, 4, 4))
        labelled(file, ("20%", "", (0, 0, 99, 99)))
        for _ in range(2):
            host.http.get("/a.tif/report.html")
        assert "outside the review" in refusal(host.edit(take_back=2))
    labelled(file, ("30%", "", (0, 0, 99, 99)))
    for _ in range(2):
        with Reviewed(lab) as host:
            assert [step.person for step in host.folder.history.steps] == [getpass.getuser(), None, None]


def test_a_later_score_holds_where_it_crosses_a_smaller_one_unless_its_page_had_not_shown_that(host):
    host.mark("percent", (1, 1, 2, 2), percent=70)
    across = {"tool": "percent", "percent": 20, "points": around(2, 0, 4, 4)}
    assert "Another tab" in refusal(host.edit(stroke=across, seen=[]))
    assert "That holds where it said 70%" in host.edit(stroke=across).json()["text"]
    assert host.areas() == [("20%", 16), ("70%", 2)]
    result = host.result()
    assert [result.cellularity[result.scored.index(tile)] for tile in tiles(1, 1, 2, 1)] == [70, 20]


def test_rejecting_every_place_leaves_none_and_what_was_only_seen_stays_so_after_a_restart(lab):
    with Reviewed(lab) as host:
        assert [place.reason for place in host.open_places()] == ["doubtful", "doubtful", "speck", "left_out"]
        for left in (3, 2, 1, 0):
            verdict, step = settle(host, is_tumour=False)
            assert len(host.open_places()) == left
        assert host.areas() == [("healthy", 1), ("healthy", 6), ("healthy", 9)]
        assert (host.folder.history.step(step).action, sorted(verdict["tiles"])) == ("seen", BENT)
    with Reviewed(lab) as host:
        assert host.open_places() == []
        undone = host.edit(take_back=step).json()["step"]
        assert len(host.open_places()) == 1
        host.edit(take_back=undone)
        assert host.open_places() == []


def test_a_confirmed_place_has_all_its_epithelium_as_tumour_and_cannot_be_settled_twice(host):
    verdict, _ = settle(host, is_tumour=True)
    assert (host.areas(), host.result().finding) == ([("40%", 9)], "tumour")
    assert host.result().tumour_bed.mean_cellularity == pytest.approx(40)
    assert "settled that place meanwhile" in refusal(host.edit(verdict=verdict | {"is_tumour": False}))


def test_the_other_places_stay_as_they_are_while_a_large_patch_is_settled_part_by_part(tmp_path):
    arms = [(0, row, 22, 1, UNSURE) for row in (0, 9)]
    add_slide(tmp_path, "a.tif", judged(*arms, (0, 0, 1, 10, LIKELY)))
    with Reviewed(tmp_path) as host:
        places = host.open_places()
        assert len(places) == 2
        while places:
            settle(host, is_tumour=False)
            assert host.open_places() == places[1:]
            places = places[1:]


def test_in_a_node_a_confirmed_place_is_a_deposit_that_leaves_its_neighbour_open(tmp_path):
    corner = [(2, 2, 9, 1, SURE), (2, 2, 1, 9, SURE)]
    add_slide(tmp_path, "a.tif", judged(*corner, (5, 5, 1, 1, SURE), (20, 20, 2, 1, UNSURE)), is_node=True)
    with Reviewed(tmp_path) as host:
        (suspected,) = host.result().typed_summary.deposits
        _, step = settle(host, is_tumour=False)
        assert [place.reason for place in host.open_places()] == ["doubtful", "speck"]
        host.edit(take_back=step)
        while host.open_places():
            settle(host, is_tumour=True)
        large, small = host.result().typed_summary.deposits
    assert (large.source, small.source) == ("roi", "roi")
    assert large.diameters_mm == pytest.approx(suspected.diameters_mm)


def test_a_click_offers_the_whole_gland_focus_or_gap_and_no_neighbour(tmp_path):
    patches = [(1, 1, 5, 5, SURE), (10, 1, 2, 2, UNSURE), (20, 20, 2, 2, BENIGN)]
    add_slide(tmp_path, "a.tif", judged(*patches, blurred=[*BENT, *tiles(6, 1, 1, 1)]))
    with Reviewed(tmp_path) as host:
        for wanted in (tiles(1, 1, 5, 5), tiles(10, 1, 2, 2), tiles(20, 20, 2, 2), BENT):
            assert host.http.get(f"/a.tif/patches/{wanted[-1]}").json()["tiles"] == wanted
        assert host.http.get("/a.tif/patches/0").json()["tiles"] == []
        assert host.http.get(f"/a.tif/patches/{len(GRID)}").status_code == 422


@pytest.mark.parametrize("is_another_slide", [False, True])
def test_a_review_never_writes_over_a_result_that_has_replaced_its_own(is_another_slide, host, lab):
    _, seen = [settle(host, is_tumour=False) for _ in range(4)][-1]
    made_on = host.folder.history.step(seen).data["made_on"]
    add_slide(lab, "b.tif" if is_another_slide else "a.tif", judged(blurred=BENT), scoring="another")
    if is_another_slide:
        (lab / "slides/b.tif").replace(lab / "slides/a.tif")
        summary = lab / "out/b.tif/summary.json"
        summary.write_text(summary.read_text().replace("b.tif", "a.tif"))
        shutil.copytree(summary.parent, lab / "out/a.tif", dirs_exist_ok=True)
    new = contents(lab / "out/a.tif")
    assert "scored again" in refusal(host.edit(take_back=seen, made_on=made_on))
    assert contents(lab / "out/a.tif") == new
    assert host.edit(take_back=1).status_code == (409 if is_another_slide else 200)
    host.folder.take_in(lab / "out/a.tif", host.result().typed_summary)
    assert [place.reason for place in host.open_places()] == ["left_out"]


def test_an_edit_waits_for_no_other_slide_and_a_busy_review_stays_open(host, lab, monkeypatch):
    monkeypatch.setattr(reviews, "_OPEN_AT_ONCE", 1)
    add_slide(lab, "b.tif", judged())
    host.folder.take_in(lab / "out/b.tif", host.stored("b.tif"))
    with ThreadPoolExecutor() as pool, host._reviews.editing("a.tif") as busy:
        pool.submit(host.mark, "healthy", (0, 0, 4, 4), "b.tif").result(PATIENCE_S)
        assert pool.submit(host._reviews.get, "a.tif").result(PATIENCE_S) is busy


def test_a_score_on_a_slide_that_is_wholly_blurred_counts(tmp_path):
    add_slide(tmp_path, "a.tif", replace(judged(blurred=range(len(GRID))), section_shares=np.ones(len(GRID), "f4")))
    with Reviewed(tmp_path) as host:
        page = host.edit(stroke={"tool": "percent", "percent": 30, "points": around(0, 0, 24, 24)}).json()["page"]
    summary = host.stored()
    assert (summary.status, summary.finding, summary.mean_cellularity) == ("complete", "tumour", pytest.approx(30))
    assert ("no-tissue" in summary.notice_codes, "No tissue" in page, ">30%<" in page) == (False, False, True)


def test_a_large_slides_files_wait_for_a_signature_or_a_pause_and_are_never_signed_wrongly(host, monkeypatch):
    monkeypatch.setattr(review_files, "_FEW_TILES_AND_AREAS", 0)
    monkeypatch.setattr(review_files, "_GLANCE_SECONDS", 0.01)
    monkeypatch.setattr(review_files, "_PAUSE_SECONDS", 10 * PATIENCE_S)
    files = host._reviews.get("a.tif").files
    host.mark("healthy", (1, 1, 3, 3))
    assert not host.stored().corrections
    assert sign(host, "/a.tif/report.html").status_code == 200
    eventually(lambda: not files.are_behind)
    signed = host.stored()
    assert signed.corrections
    assert signed.signature
    host.mark("healthy", (12, 12, 3, 2))
    assert (host.stored().corrections, host.stored().signature) == (signed.corrections, None)
    monkeypatch.setattr(review_files, "_PAUSE_SECONDS", 0)
    host.mark("healthy", (20, 1, 1, 1))
    eventually(lambda: not files.are_behind)
    assert host.stored().corrections == host.result().typed_summary.corrections != signed.corrections


def test_a_slide_that_was_copied_is_hashed_only_once(lab, monkeypatch):
    with Reviewed(lab) as host:
        assert host.result()
    monkeypatch.setattr(SlideFiles, "content_hash", lambda _: pytest.fail("It was hashed again."))
    with Reviewed(lab) as host:
        assert host.result()
