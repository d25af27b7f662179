"""Entries, signatures, the history and the worklist of `dbx-serve`."""

import csv
import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.patients import read_case_table
from dbx_edge.runtime.progress import SILENT, Notice
from dbx_edge.runtime.results import History, OutputFolder, ResultFolder, Step
from dbx_edge.runtime.service.board import PATIENTS_TABLE
from tests.runtime.browsers import in_both_browsers, in_chromium_only, tap
from tests.runtime.hosts import InProcess, eventually
from tests.runtime.reviewed import Reviewed
from tests.samples import corners, invoke, save_tiff

HEADER = "slide,patient,bed_diameter_1_mm,bed_diameter_2_mm,cellularity,positive_nodes\n"
TABLE = HEADER + "a,P1,24,18,40,0\nb,P2,,,,\ngone,P3,,,,\n"


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    root = tmp_path_factory.mktemp("desk")
    (root / "slides").mkdir()
    for seed, name in enumerate("abc"):
        pixels = Phantom(4 + seed, even_cellularity=80).render((0, 0), (512, 512), 0.5)
        save_tiff(root / f"slides/{name}.tif", np.pad(pixels, ((0, 256), (0, 0), (0, 0)), constant_values=245))
    (root / "t.csv").write_text(TABLE)
    invoke(main, root / "slides", "-o", root / "out", "--patients", root / "t.csv", "--device", "cpu")
    return root


@pytest.fixture
def out(scored, tmp_path):
    return shutil.copytree(scored / "out", tmp_path / "out")


@pytest.fixture
def host(scored, out):
    with InProcess(out, slides=[scored / "slides"]) as running:
        yield running


def table(out, name="cases.csv"):
    with (out / name).open(encoding="utf-8-sig", newline="") as file:
        return {next(iter(row.values())): row for row in csv.DictReader(file)}


def enter(host, patient, column, text, **more):
    return host.http.post("/entries", json={"patient": patient, "column": column, "text": text, **more})


def sign_form(host, page):
    return json.loads(re.search(r"""id="sign"[^>]*data-body='(.*?)'""", host.http.get(page).text)[1])


def sign(host, page="/patients/P1.html", name="Zoë <b>"):
    return host.http.post("/signatures", json=sign_form(host, page) | {"name": name, "accepts_unchecked": True})


def change_table(host, text):
    file = host.out.parent / "changed.csv"
    file.write_text(text)
    host.folder.patients = read_case_table(file, SILENT)
    host.folder.write_tables()


def words(host, page):
    return html.unescape(re.sub(r"<[^>]*>", "", host.http.get(page).text))


def test_entered_values_give_the_index_at_once_and_outlast_a_restart_and_a_later_run(scored, out):
    with InProcess(out) as host:
        assert table(out)["P2"]["needs"] != "ready to sign"
        values = {"bed_diameter_1_mm": "2,4 cm", "bed_diameter_2_mm": "18", "cellularity": "40%", "positive_nodes": "0"}
        for column, text in values.items():
            assert enter(host, "p2", column, text).status_code == 200
        by_page = table(out)["P2"]
    invoke(main, scored / "slides", "-o", out, "--patients", scored / "t.csv", "--device", "cpu")

    assert float(by_page["rcb_index"]) == pytest.approx(1.4 * (0.4 * (24 * 18) ** 0.5) ** 0.17, abs=1e-4)
    assert table(out)["P2"] == by_page
    assert (scored / "t.csv").read_text() == TABLE


@pytest.mark.parametrize(
    ("column", "text", "more", "status", "cause"),
    [
        ("positive_nodes", "1.5", {}, 422, "a whole number"),
        ("in_situ_percent", "0.1", {}, 422, "may be a fraction"),
        ("cellularity", "", {}, 422, "The table has 40%"),
        ("cellularity", "30", {"shown": "35%"}, 409, "has become 40%"),
        ("tissue", "skin", {"slide": "a"}, 422, "breast, node"),
        ("weight", "3", {}, 422, "cannot be entered"),
        ("tissue", "node", {"slide": "c", "patient": "P-01"}, 422, "differ only in"),
    ],
)
def test_an_entry_that_is_refused_says_why_and_leaves_no_trace(host, column, text, more, status, cause):
    answer = host.http.post("/entries", json={"patient": "P1", "column": column, "text": text} | more)

    assert (answer.status_code, cause in answer.json()["message"]) == (status, True)
    assert not (host.out / "history.jsonl").exists()


def test_an_entry_against_the_table_is_shown_and_a_table_that_changes_later_withholds_the_class(host):
    enter(host, "P1", "cellularity", "10")
    row = table(host.out)["P1"]
    assert (row["cellularity"], row["status"]) == ("10.0", "complete")
    assert re.search("the table has 40%, but .* entered 10%", row["notes"])

    change_table(host, TABLE.replace("18,40", "18,60"))
    assert table(host.out)["P1"]["rcb_class"] == ""
    assert "Keep 10%" in words(host, "/patients/P1.html")

    enter(host, "P1", "cellularity", "10%")
    assert table(host.out)["P1"]["status"] == "complete"
    enter(host, "P1", "cellularity", "")
    assert table(host.out)["P1"]["cellularity"] == "60.0"


def test_a_slide_moves_to_another_patient_only_once_the_first_has_given_it_up(host):
    assert "a.tif is a slide of P1" in enter(host, "New", "tissue", "breast", slide="a.tif").json()["message"]

    enter(host, "P1", "tissue", "not theirs", slide="a")
    enter(host, "New", "tissue", "breast", slide="a.tif")
    assert [table(host.out)[name]["slides"] for name in ("P1", "New")] == ["0", "1"]


def test_a_patient_whose_id_is_corrected_in_the_table_has_no_class_until_their_entries_are_kept_or_dropped(host):
    enter(host, "P1", "cellularity", "10")
    enter(host, "P1", "in_situ_percent", "20")

    change_table(host, TABLE.replace("a,P1", "a.tif,Q7"))
    assert table(host.out)["Q7"]["cause"].count("for P1, who had these slides") == 2
    assert "Drop 20%" in words(host, "/patients/Q7.html")

    enter(host, "Q7", "cellularity", "10%")
    enter(host, "Q7", "in_situ_percent", "")
    row = table(host.out)["Q7"]
    assert (row["status"], row["cellularity"], row["in_situ_percent"]) == ("complete", "10.0", "0")


def test_no_patient_is_signed_while_the_table_as_it_was_last_saved_cannot_be_read(host):
    form = sign_form(host, "/patients/P1.html") | {"name": "A", "accepts_unchecked": True}
    host.scans.board.warn(PATIENTS_TABLE, Notice("patients-unreadable", "Row 3 is broken."))

    assert host.http.post("/signatures", json=form).status_code == 409
    assert "Row 3 is broken." in words(host, "/patients/P1.html")


def test_everything_is_provisional_until_it_is_signed_and_again_once_that_is_taken_back(host):
    out = host.out

    def reviews():
        pages = [(out / name).read_text() for name in ("patients/P1.html", "a.tif/report.html")]
        pages += [host.http.get(page).text for page in ("/patients/P1.html", "/a.tif/report.html")]
        marks = {mark for page in pages for mark in re.findall(r'<span class="(signed|provisional)">', page)}
        assert all("<!--review-->" in page for page in pages)
        return marks | {table(out)["P1"]["review"], table(out, "slides.csv")["a.tif"]["review"]}

    assert reviews() == {"provisional"}
    assert sign(host).status_code == 200
    assert reviews() == {"signed"}
    assert table(out, "slides.csv")["b.tif"]["review"] == "provisional"
    assert "Signed by Zoë &lt;b&gt;" in (out / "a.tif/report.html").read_text()
    folder = ResultFolder(out / "a.tif")
    assert folder.is_whole(folder.read())
    signed = host.folder.history.steps[-1]
    assert (table(out)["P1"]["signed_by"], table(out)["P1"]["signed_at"]) == ("Zoë <b>", signed.time)
    assert folder.read().files["scores.npz"] in json.dumps(host.folder.history.steps[0].data)

    assert host.http.post("/steps-back", json={"number": signed.number}).status_code == 200
    assert reviews() == {"provisional"}
    assert host.http.post("/steps-back", json={"number": signed.number}).status_code == 409


def draw(host):
    host.http.post("/a.tif/edits", json={"stroke": {"tool": "healthy", "points": corners(0, 0, 200, 200)}})


@pytest.mark.parametrize(
    ("change", "said", "slide_review"),
    [
        (lambda host: enter(host, "P1", "cellularity", "45"), "changed from 40% to 45%", "signed"),
        (lambda host: change_table(host, TABLE + "c,P1,,,,\n"), "The slide c.tif was added", "signed"),
        (draw, "The slide a.tif changed", "provisional"),
    ],
)
def test_any_change_ends_a_signature_for_good_and_the_page_says_what_did(host, change, said, slide_review):
    sign(host)
    change(host)
    step = next((own for own in host.folder.history.steps if own.action in ("entry", "edit")), None)
    if step is None:
        change_table(host, TABLE)
    elif step.slide:
        assert host.http.post("/a.tif/edits", json={"take_back": step.number}).status_code == 200
    else:
        assert host.http.post("/steps-back", json={"number": step.number}).status_code == 200

    assert (table(host.out)["P1"]["review"], table(host.out)["P1"]["cellularity"]) == ("provisional", "40.0")
    assert table(host.out, "slides.csv")["a.tif"]["review"] == slide_review
    assert said in words(host, "/patients/P1.html")
    assert said in words(host, "/history.html?patient=P1")


def test_nobody_signs_what_changed_behind_the_page_or_a_patient_without_a_class(host):
    form = sign_form(host, "/patients/P1.html") | {"name": "A", "accepts_unchecked": True}
    enter(host, "P1", "cellularity", "45")

    assert "changed meanwhile" in host.http.post("/signatures", json=form).json()["message"]
    assert "Give the name" in sign(host, name=" ").json()["message"]
    assert "can be signed once they have a class" in words(host, "/patients/P2.html")
    assert "signed" not in {row["review"] for row in table(host.out).values()}


def test_a_signature_outlasts_a_rerun_a_lost_catalogue_and_a_kill_before_the_files_followed(scored, out, tmp_path):
    killed = shutil.copytree(out, tmp_path / "killed")
    OutputFolder(killed, SILENT).close()
    with InProcess(out) as host:
        sign(host)
    shutil.copy(out / "history.jsonl", killed)
    (out / ".dbx-edge.catalogue").unlink()
    (out / "a.tif/heatmap.png").unlink()
    invoke(main, scored / "slides", "-o", out, "--patients", scored / "t.csv", "--device", "cpu")
    with InProcess(killed):
        pass

    for folder in (out, killed):
        assert {table(folder)["P1"]["review"], table(folder, "slides.csv")["a.tif"]["review"]} == {"signed"}
        assert "Signed by" in (folder / "a.tif/report.html").read_text()


def test_a_signature_outlasts_a_step_that_comes_while_the_slides_files_are_being_moved_into_place(host):
    sign(host)
    folder = host.out / "a.tif"
    unsaved = ResultFolder(folder).read().model_copy(update={"files": {}})
    (folder / "summary.json").rename(folder / "away")

    host.folder.take_in(folder, unsaved)

    assert host.folder.slide("a.tif").signature


def test_a_result_that_is_taken_from_its_history_is_provisional(out):
    with InProcess(out) as host:
        sign(host)
    (out / "history.jsonl").unlink()
    History(out).add(Step(person="A", action="of a later release", slide="a.tif", text=""))

    with InProcess(out):
        assert table(out, "slides.csv")["a.tif"]["review"] == "provisional"
        assert "Signed by" not in (out / "a.tif/report.html").read_text()


@pytest.fixture
def served(scored, out):
    with Reviewed(scored, out) as running:
        yield running


def shows(page, text):
    page.wait_for_function("text => document.body.innerText.includes(text)", arg=text)


@in_both_browsers
def test_by_keys_and_mouse_a_patient_goes_from_values_to_a_signature_that_an_edit_ends(browser, served):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(served.url)
        assert "not given" in page.inner_text("#patients tr:has-text('P2')")
        page.get_by_role("link", name="P2").click()
        page.click("#bed_diameter_1_mm")
        for text in ("24", "18", "", "none", "", "40"):
            page.keyboard.type(text)
            page.keyboard.press("Tab")
        page.wait_for_selector("#positive_nodes[aria-invalid]")
        page.click("#positive_nodes")
        page.keyboard.press("Control+a")
        page.keyboard.type("0")
        page.keyboard.press("Tab")
        shows(page, "index 2.007")
        page.click("[name=signer]")
        page.keyboard.type("Ada")
        page.keyboard.press("Enter")
        shows(page, "Signed by Ada")

        page.get_by_role("link", name="b.tif").click()
        shows(page, "Signed by Ada")
        page.click("#viewer")
        page.keyboard.press("h")
        page.keyboard.press("Enter")
        shows(page, "UTC. The outlines and corrections changed.")

        page.get_by_role("link", name="History").click()
        page.get_by_role("button", name="Take back").click()
        shows(page, "Takes back step")
    assert served.areas("b.tif") == []
    assert table(served.out)["P2"]["review"] == "provisional"


@in_chromium_only
@pytest.mark.parametrize("path", ["patients/P1.html", "a.tif/report.html"])
def test_a_double_click_signs_once_and_an_open_page_never_prints_a_signature_that_has_ended(browser, served, path):
    with browser.new_page() as page:
        page.goto(served.url + path)
        page.fill("[name=signer]", "Ada")
        page.dblclick("#sign button", delay=150)
        shows(page, "Signed by Ada")
        printed = "() => (dispatchEvent(new Event('beforeprint')), document.body.innerText.includes('Signed by'))"
        assert page.evaluate(printed)

        draw(served)
        assert not page.evaluate(printed)
        shows(page, "The signature of Ada ended")
    assert not [step for step in served.folder.history.steps if step.takes_back]


@in_chromium_only
def test_a_patient_is_printed_as_they_are_now_and_never_on_a_slides_sheet(browser, served):
    with browser.new_page() as page:
        page.goto(served.url + "a.tif/report.html")
        shows(page, "The patient's figures are provisional")
        page.emulate_media(media="print")
        assert not re.search("(?i)burden class|Undo|Draw bed", page.inner_text("body"))

        page.goto(served.url + "patients/P1.html")
        before = page.inner_text("#burden")
        assert enter(served, "P1", "cellularity", "3").status_code == 200
        printed = "() => (dispatchEvent(new Event('beforeprint')), document.getElementById('burden').innerText)"
        assert page.evaluate(printed) != before


def test_by_touch_a_slide_is_signed(tablet, served):
    tablet.goto(served.url + "c.tif/report.html")
    tablet.evaluate("() => { document.querySelector('[name=signer]').value = 'Ada' }")
    tap(tablet, "#sign button")

    eventually(lambda: table(served.out, "slides.csv")["c.tif"]["signed_by"] == "Ada")


@in_chromium_only
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="poppler is not installed")
def test_a_patient_of_many_slides_fits_a_narrow_window_and_each_printed_sheet_names_them(browser, served, tmp_path):
    change_table(served, TABLE + "".join(f"block-{number}-of-a-long-name,P1,,,,\n" for number in range(70)))
    with browser.new_page(viewport={"width": 360, "height": 700}) as page:
        page.goto(served.url + "patients/P1.html")
        overflowing = "() => [...document.querySelectorAll('html, .wide')].some(e => e.scrollWidth > e.clientWidth)"
        assert not page.evaluate(overflowing)
        page.pdf(path=tmp_path / "a.pdf")

    sheets = subprocess.check_output(["pdftotext", tmp_path / "a.pdf", "-"], text=True).split("\f")[:-1]
    assert len(sheets) > 2
    assert all(sheet.startswith("Patient P1 · Provisional") for sheet in sheets)
    assert not any(sheet.rstrip().endswith(("INPUTS", "SLIDES")) for sheet in sheets)
    assert "Values and slides" not in "".join(sheets)
