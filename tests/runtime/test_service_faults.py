"""The service and its output folder after full disks, kills, deleted results and odd names."""

import errno
import os
import shutil
from types import SimpleNamespace

import pytest

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.results import result_folder
from dbx_edge.runtime.service import ServiceLimits, events
from dbx_edge.runtime.service.limits import ENDED_SCANS_WITH_CELLS
from tests.runtime.cohorts import contents, rows
from tests.runtime.hosts import InProcess, eventually

PIXELS = Phantom(3, even_cellularity=60).render((0, 0), (256, 256), 0.5)


@pytest.fixture(scope="module")
def analyzer():
    with Analyzer(device="cpu", audit=False) as loaded:
        yield loaded


@pytest.fixture
def host(analyzer, tmp_path):
    with InProcess(tmp_path / "out", analyzer) as running:
        yield running


def scanned(host, name, pixels=PIXELS):
    scan = host.start(pixels, name)
    host.put(scan, pixels)
    return host.http.post(f"{scan}/finish").json()


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("name", ["乳" * 86, "A\u00a017 می\u200cخ\u200d", "scans"])
def test_any_name_is_saved_and_its_pages_open(name, host):
    summary = scanned(host, name)
    assert (summary["slide"], [row["slide"] for row in rows(host.out)]) == (name, [name])
    for page in ("report.html", "thumbnail.jpg", "heatmap.png"):
        assert (
            host.http.get(f"/{summary['folder']}/{page}").content == (host.out / summary["folder"] / page).read_bytes()
        )


def test_a_wrong_method_is_told_the_right_ones_and_a_name_must_be_readable(host):
    for method, path, allowed in [
        ("PUT", "/scans/a", "DELETE, GET"),
        ("GET", "/scans/a/finish", "POST"),
        ("GET", "/scans", "POST"),
        ("POST", "/health", "GET"),
        ("GET", "/a.tif/edits", "POST"),
    ]:
        answer = host.http.request(method, path)
        assert (answer.status_code, answer.headers["Allow"]) == (405, allowed)
    assert "GET" in host.http.post("/openapi.json").headers["Allow"]
    for name in ("\u00a0\u200d", "a\nb", "a\u202eb"):
        assert host.http.post("/scans", json={"name": name, "size": [9, 9], "mpp": 0.5}).status_code == 422


@pytest.mark.parametrize("noticed", ["beforehand", "by a write"])
def test_a_full_disk_refuses_the_strip_and_the_scan_gets_a_row_once_it_can(noticed, host, monkeypatch):
    scan = host.start(PIXELS)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        if noticed == "beforehand":
            patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
        else:
            patch.setattr(events, "_write_at", no_space)
            host.put(scan, PIXELS)
            eventually(lambda: host.http.get(scan).json()["state"] == "failed")
        answers = [host.put(scan, PIXELS), host.http.post(f"{scan}/finish")]
        last = host.events(scan)[-1]
    assert {(answer.status_code, answer.json()["code"]) for answer in answers} == {(507, "cannot-write")}
    host.folder.keep_tables_true()
    (row,) = rows(host.out)
    assert (row["status"], last["event"], last["cause"]) == ("failed", "failed", row["cause"])
    assert ("No space left" in row["cause"], "Errno" in row["cause"]) == (True, False)


def test_a_result_that_cannot_be_saved_gives_up_its_place_in_the_end(analyzer, tmp_path, monkeypatch):
    monkeypatch.setattr(result_folder, "_write_all", no_space)
    with InProcess(tmp_path, analyzer, limits=ServiceLimits(open_scans=1)) as host:
        assert scanned(host, "a")["code"] == "cannot-write"
        (stuck,) = host.scans.open
        stuck.look_after(idle_s=0)
        host.start(PIXELS)
        assert [(row["slide"], row["status"]) for row in rows(host.out)] == [("a", "failed")]


@pytest.mark.parametrize(("step", "is_saved"), [("flush_to_disk", False), ("move", True)])
def test_after_a_kill_during_finish_the_next_start_leaves_a_whole_result_or_nothing(
    step, is_saved, host, tmp_path, monkeypatch
):
    killed = tmp_path / "killed"
    original = getattr(result_folder, step)

    def copy_then(*arguments):
        """What a kill at this step would leave."""
        if arguments[0].name == "report.html" and not killed.exists():
            shutil.copytree(host.out, killed)
        original(*arguments)

    monkeypatch.setattr(result_folder, step, copy_then)
    scanned(host, "a")
    (killed / "b/models/other/.partial-0123abcd").mkdir(parents=True)
    assert len(list(killed.rglob(".partial-*"))) == 2
    with InProcess(killed):
        assert not list(killed.rglob(".partial-*"))
    assert ((killed / "a").exists(), len(rows(killed))) == (is_saved, is_saved)
    assert not is_saved or contents(killed / "a") == contents(host.out / "a")


def test_only_the_latest_scans_keep_their_cells_and_a_service_that_stops_starts_none(host):
    scans = []
    for _ in range(ENDED_SCANS_WITH_CELLS + 2):
        scans.append(host.start(PIXELS))
        host.http.delete(scans[-1])
    statuses = [host.http.get(f"{scan}/events?cells=true").status_code for scan in scans[:2]]
    assert (statuses, host.events(scans[0])[-1]["event"]) == ([410, 200], "cancelled")
    host.scans.stop()
    assert host.http.post("/scans", json={"name": "a", "size": [9, 9], "mpp": 0.5}).status_code == 503
