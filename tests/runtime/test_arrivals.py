"""A service that stays: files arrive, scans come between them, and the patients' table changes."""

import json
import os
import shutil
import signal
import sys
import threading
from importlib import resources

import pytest

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.cli import main, serve
from dbx_edge.runtime.cohort import JobQueue, Settings, Watcher, watch
from dbx_edge.runtime.errors import BackendError, OutputFullError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import ResultFolder
from dbx_edge.runtime.service import hosted_scan
from dbx_edge.runtime.service.arrivals import Arrivals
from dbx_edge.runtime.slides import SlideFiles
from tests.runtime.cohorts import PATIENCE_S, contents, rows, save_cohort
from tests.runtime.hosts import Host, eventually
from tests.runtime.laboratories import Laboratory
from tests.samples import invoke

PIXELS = Phantom(3, even_cellularity=60).render((0, 0), (512, 256), 0.5)


@pytest.fixture(scope="module")
def models(exported):
    """The settings, and the analyzer that they load."""
    settings = Settings((exported,), Request("cpu"))
    with settings.load(SILENT) as analyzer:
        yield settings, analyzer


@pytest.fixture
def drop(tmp_path):
    return save_cohort(tmp_path / "drop", 2)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def statuses(out):
    return {row["slide"]: row["status"] for row in rows(out)}


def summary(folder):
    return json.loads((folder / "summary.json").read_bytes())


def without_a_model(monkeypatch):
    monkeypatch.setattr(Analyzer, "do_tasks", lambda *_: pytest.fail("The model ran."))


def test_arrivals_get_the_files_of_dbx_run_and_neither_scores_the_others_again(
    models, exported, drop, out, tmp_path, monkeypatch
):
    late = (drop / "s1.tif").rename(tmp_path / "s1.tif")
    (drop / "bad.svs").write_bytes(b"no slide")
    with Laboratory(out, models, drop) as lab:
        lab.until_idle()
        revision = lab.queue()["revision"]
        late.rename(drop / "s1.tif")
        eventually(lambda: statuses(out) == {"bad.svs": "failed", "s0.tif": "complete", "s1.tif": "complete"})
        eventually(lambda: lab.queue()["revision"] != revision)
        assert lab.http.get("/s1.tif/pixels/0/0/0").status_code == 200
        (drop / "bad.svs").unlink()
        eventually(lambda: "bad.svs" not in statuses(out))
    invoke(main, drop, "--model", exported, "--device", "cpu", "-o", tmp_path / "run")
    assert contents(out) == contents(tmp_path / "run")
    without_a_model(monkeypatch)
    assert invoke(main, drop, "--model", exported, "--device", "cpu", "-o", out).stdout.count("done earlier") == 2
    monkeypatch.setattr(JobQueue, "_set_row", lambda *_: 1 / 0)
    with Laboratory(tmp_path / "run", models, drop) as lab:
        lab.until_idle()
        assert (lab.log.notes, lab.queue()["warnings"]) == ([], [])


def test_a_result_stays_under_other_settings_and_dates_until_its_file_is_another(models, drop, out, monkeypatch):
    with Laboratory(out, models, drop) as lab:
        lab.until_idle()
    before = contents(out)
    os.utime(drop / "s1.tif")
    settings, analyzer = models
    others = (Settings(settings.models, settings.request, mpp=0.5), analyzer)
    for never in ((JobQueue, "_enqueue"), (SlideFiles, "content_hash")):
        with monkeypatch.context() as patch:
            patch.setattr(*never, lambda *_: 1 / 0)
            with Laboratory(out, others, drop) as lab:
                eventually(lambda lab=lab: lab.queue()["warnings"] or lab.is_idle())
                assert (lab.queue()["warnings"], [note.code for note in lab.log.notes]) == ([], ["results-kept"])
    assert contents(out) == before
    (drop / "s1.tif").write_bytes((drop / "s1.tif").read_bytes() + b"another")
    with Laboratory(out, others, drop) as lab:
        lab.until_idle()
        assert [folder.name for folder in (out / "replaced").iterdir()] == ["s1.tif~1"]
        earlier_picture = lab.http.get("/s0.tif/pixels/0/0/0").content
        shutil.copyfile(drop / "s1.tif", drop / "s0.tif")
        eventually(lambda: (out / "replaced/s0.tif~1").exists() and statuses(out).get("s0.tif") == "complete")
        assert lab.http.get("/s0.tif/pixels/0/0/0").content != earlier_picture


def test_a_scan_pauses_the_file_in_hand_until_it_falls_idle_and_the_results_are_the_same(
    exported, twin, out, tmp_path, monkeypatch
):
    drop = save_cohort(tmp_path / "drop", 2, repeats=(4, 3))
    is_half_done = threading.Event()
    scan_is_open = threading.Event()
    advance = Arrivals.advance

    def held_halfway(self, stage, done, total):
        if 2 * done == total:
            is_half_done.set()
            scan_is_open.wait(PATIENCE_S)
        advance(self, stage, done, total)

    monkeypatch.setattr(Arrivals, "advance", held_halfway)
    monkeypatch.setattr(hosted_scan, "_LULL_SECONDS", PATIENCE_S)
    settings = Settings((exported, twin), Request("cpu"))
    with settings.load(SILENT) as analyzer, Laboratory(out, (settings, analyzer), drop) as lab:
        assert is_half_done.wait(PATIENCE_S)
        idle = lab.start(PIXELS, "idle")
        scan_is_open.set()
        eventually(lambda: lab.files()["in_hand"]["is_paused"])
        scan = lab.start(PIXELS)
        lab.put(scan, PIXELS)
        finished = lab.http.post(f"{scan}/finish").json()
        assert [own["status"] for own in (finished, *finished["models"].values())] == ["complete"] * 2
        queue = lab.queue()
        assert queue["files"]["in_hand"] == {"name": "s0.tif", "share_done": 0.5, "is_paused": True}
        assert queue["files"]["waiting"] == {"count": 1, "names": ["s1.tif"]}
        assert [scan["name"] for scan in queue["scans"]] == ["idle"]
        monkeypatch.setattr(hosted_scan, "_LULL_SECONDS", 0)
        eventually(lambda: set(statuses(out).values()) == {"complete"})
        assert lab.http.get(idle).json()["state"] == "open"
        analyzer.analyze(drop / "s0.tif").save(tmp_path / "unbroken")
    for file in (tmp_path / "unbroken").rglob("scores.npz"):
        assert file.read_bytes() == (out / "s0.tif" / file.relative_to(tmp_path / "unbroken")).read_bytes()


@pytest.mark.parametrize(("fault", "health"), [(OutputFullError, 200), (BackendError, 503)])
def test_files_wait_out_a_full_disk_or_a_failed_device_and_the_page_says_so(
    fault, health, models, drop, out, monkeypatch
):
    def broken(*_):
        raise fault("It broke.")

    monkeypatch.setattr(ResultFolder, "write", broken)
    with Laboratory(out, models, drop) as lab:
        eventually(lambda: "It broke." in "".join(lab.queue()["warnings"]))
        eventually(lambda: lab.http.get("/health").status_code == health)
        eventually(lambda: list(statuses(out).values()) == ["pending"] * 2)
        monkeypatch.undo()
        eventually(lambda: set(statuses(out).values()) == {"complete"})
        eventually(lambda: not lab.queue()["warnings"] and lab.http.get("/health").status_code == 200)


def test_a_slide_that_can_have_no_folder_holds_up_no_other(models, drop, out):
    out.mkdir()
    (out / "s0.tif").touch()
    with Laboratory(out, models, drop) as lab:
        eventually(lambda: statuses(out) == {"s1.tif": "complete"})
        eventually(lambda: "s0.tif is a file" in "".join(lab.queue()["warnings"]))
        (out / "s0.tif").unlink()
        eventually(lambda: statuses(out).get("s0.tif") == "complete")


def test_a_changed_table_is_picked_up_and_a_bad_one_leaves_the_last_in_force(models, out, tmp_path):
    table = tmp_path / "patients.csv"
    table.write_text("slide,patient\ns0,P1\n")

    def patients():
        return [case.patient for case in lab.folder.cases]

    with Laboratory(out, models, table=table) as lab:
        table.write_text("slide,patient\ns0,P1\ns1,P22\n")
        eventually(lambda: patients() == ["P1", "P22"])
        for spoil, cause in (
            (lambda: table.write_text("slide,patient\ns0,P1\ns1,P2"), "half saved"),
            (lambda: table.write_text("slide,patient,tissue\ns0,P1,liver\n"), "'liver'"),
            (table.unlink, "cannot be read"),
        ):
            spoil()
            eventually(lambda cause=cause: cause in "".join(lab.queue()["warnings"]))
            assert patients() == ["P1", "P22"]
        table.write_text("slide,patient\ns0,P1\n")
        eventually(lambda: patients() == ["P1"] and not lab.queue()["warnings"])
        eventually(lambda: "P22" not in (out / "cases.csv").read_text())


def test_a_slide_that_becomes_a_node_is_measured_as_dbx_run_would_with_no_model(
    models, exported, drop, out, tmp_path, monkeypatch
):
    table = tmp_path / "patients.csv"
    table.write_text("slide,patient,tissue\ns1,P1,breast\nA17,P1,breast\nA18,P1,node\n")
    with Laboratory(out, models, drop, table) as lab:
        for name in ("A17", "A18"):
            scan = lab.start(PIXELS, name)
            lab.put(scan, PIXELS)
            assert lab.http.post(f"{scan}/finish").json()["is_node"] == (name == "A18")
        lab.until_idle()
        assert lab.http.get("/s1.tif/report.html").status_code == 200
        without_a_model(monkeypatch)
        table.write_text("slide,patient,tissue\ns1,P1,node\nA17,P1,node\n")
        eventually(
            lambda: [own.status for own in lab.folder.cases[0].slides if own.figures.is_node] == ["complete"] * 2
        )
        assert summary(out / "s1.tif")["is_node"] and summary(out / "A17")["is_node"]
        assert lab._reviews.get("s1.tif").result.is_node
    again = invoke(main, drop, "--model", exported, "--device", "cpu", "-o", out)
    assert again.stdout.count("done earlier") == 2


def test_the_page_shows_the_queue_as_text_and_tells_when_a_slide_has_come(browser):
    templates = resources.files("dbx_edge.runtime.results.writers") / "templates"
    files = {
        "is_starting": False,
        "in_hand": {"name": "<b>a.svs", "share_done": 0.379, "is_paused": True},
        "waiting": {"count": 1200, "names": ["b.svs", "c.svs"]},
        "arriving": {"count": 1, "names": ["d.svs"]},
        "to_compare": 0,
    }
    scans = [{"name": "A17", "state": "open", "scored": 12, "waiting": 3}]
    queue = {"revision": "1", "warnings": ["<i>Mend the table."], "scans": scans, "files": files}
    page = browser.new_page()
    page.set_content((templates / "queue.html").read_text())
    page.evaluate(
        """queue => {
            Object.assign(window, {queue, changes: 0, fetch: async () => Response.json(window.queue)});
            window.setTimeout = next => { window.pollAgain = next; };
            document.addEventListener("queue-changed", () => changes++);
        }""",
        queue,
    )
    page.add_script_tag(content=(templates / "queue.js").read_text())
    page.wait_for_selector("progress")
    assert page.locator("li").all_text_contents() == [
        "<i>Mend the table.",
        "Scanning A17: 12 tiles scored, 3 waiting",
        "Scoring <b>a.svs: 37%, paused for a scan",
        "1,200 files waiting: b.svs, c.svs and 1,198 more",
        "1 file still arriving: d.svs",
    ]
    assert page.evaluate("async () => { await pollAgain(); return changes; }") == 0
    assert page.evaluate("async () => { queue.revision = '2'; await pollAgain(); return changes; }") == 1
    page.evaluate("async () => { window.fetch = () => Promise.reject(); await pollAgain(); }")
    assert page.locator("li").all_text_contents() == ["The service does not answer, so this page may be out of date."]


def test_a_large_folder_is_listed_only_when_it_changes_and_now_and_then(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    for number in range(200):
        (tmp_path / f"{number}.svs").touch()
    listings = []
    list_slides = watch.list_slides
    monkeypatch.setattr(watch, "list_slides", lambda *given, **more: listings.append(1) or list_slides(*given, **more))
    for folder in (tmp_path, tmp_path / "empty"):
        os.utime(folder, (0, 0))
    watcher = Watcher([tmp_path], tmp_path / "out", settle_s=0)
    assert [len(watcher.poll()) for _ in range(4)] == [200, 0, 0, 0]
    assert len(listings) == 2
    (tmp_path / "empty/new.svs").touch()
    assert [slide.name for slide, _ in watcher.poll()] == ["new.svs"]
    (tmp_path / "7.svs").write_bytes(b"written over")
    assert [slide.name for _ in range(5) for slide, _ in watcher.poll()] == ["7.svs"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--watch", "needs --slides"),
        ("--override-mpp", "needs --mpp"),
        ("--watch --slides {here}/absent", "is not one"),
        ("--patients {here}/empty.csv", "no rows"),
    ],
)
def test_options_that_cannot_work_stop_the_start(arguments, cause, out, tmp_path):
    (tmp_path / "empty.csv").write_text("slide,patient\n")
    done = invoke(serve.main, "-o", out, *arguments.format(here=tmp_path).split())
    assert done.exit_code and cause in done.stderr
    assert not out.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_sigterm_stops_the_service_in_mid_slide_and_the_table_says_what_is_left(exported, out, tmp_path):
    drop = save_cohort(tmp_path / "drop", 1, repeats=(64, 64))
    with Host(out, "--model", exported, "--slides", drop, "--watch", "--settle", 0) as host:
        eventually(lambda: (host.http.get("/queue").json()["files"]["in_hand"] or {}).get("share_done"))
        host.process.send_signal(signal.SIGTERM)
        assert host.process.wait(PATIENCE_S) == 0
    assert statuses(out) == {"s0.tif": "pending"}
    assert not (out / "s0.tif").exists()


def test_a_file_waits_while_a_review_is_at_work(models, drop, out, tmp_path, monkeypatch):
    is_waiting = threading.Event()
    give_way = Arrivals._give_way
    monkeypatch.setattr(Arrivals, "_give_way", lambda *arguments: (is_waiting.set(), give_way(*arguments)))
    (drop / "s0.tif").unlink()
    late = (drop / "s1.tif").rename(tmp_path / "s1.tif")
    with Laboratory(out, models, drop) as lab:
        with lab._reviews.editing("another"):
            late.rename(drop / "s1.tif")
            assert is_waiting.wait(PATIENCE_S)
            assert lab.files()["in_hand"]["share_done"] == 0
        eventually(lambda: statuses(out) == {"s1.tif": "complete"})
