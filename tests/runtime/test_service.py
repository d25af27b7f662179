"""`dbx-serve`, driven over real sockets as a scanner's software would."""

import csv
import json
import socket
import sys
import threading
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import httpx
import numpy as np
import psutil
import pytest
import shapely
from PIL import Image, ImageFilter
from starlette.requests import Request

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import OutputFolder
from dbx_edge.runtime.service import ServiceLimits, guard
from dbx_edge.runtime.service.refusal import RefusalError
from dbx_edge.runtime.service.scans import Scans
from dbx_edge.runtime.service.schemas import NewScan
from tests.runtime.cohorts import PATIENCE_S, rows
from tests.runtime.hosts import Host, eventually

PIXELS = np.pad(
    Phantom(3, even_cellularity=60).render((0, 0), (701, 512), 0.5), ((0, 256), (0, 0), (0, 0)), constant_values=245
)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("served") / "out", "--max-scans", 2) as running:
        yield running


@pytest.fixture(scope="module")
def analyzer():
    with Analyzer(device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def direct(analyzer, tmp_path_factory):
    with analyzer.scan(PIXELS.shape[1::-1], 0.5) as scan:
        scan.push(PIXELS, 0, 0)
    folder = tmp_path_factory.mktemp("direct")
    scan.result.save(folder)
    return folder


def padded(strip):
    return np.pad(strip[..., ::-1].reshape(len(strip), -1), ((0, 0), (0, 1)))


@pytest.mark.parametrize(
    ("encode", "options"),
    [
        (lambda strip: strip, {"format": "rgb8"}),
        (lambda strip: np.dstack([strip[..., ::-1], strip[..., 0]]), {"format": "bgra8"}),
        (padded, {"format": "bgr8", "stride": 2104, "width": 701}),
    ],
)
def test_a_scan_gives_the_files_of_the_python_api_and_they_are_on_disk_when_it_is_finished(
    host, direct, encode, options
):
    scan = host.start(PIXELS, reference="=case 7")
    for y in range(0, len(PIXELS), 200):
        assert host.put(scan, encode(PIXELS[y : y + 200]), y, **options).status_code == 200
    summary = host.http.post(f"{scan}/finish").json()
    assert host.http.post(f"{scan}/finish").json() == summary
    folder = host.out / summary.pop("folder")
    assert json.loads((folder / "summary.json").read_text()) == summary
    assert (summary["status"], summary["tiles"], summary["reference"]) == ("complete", 6, "=case 7")
    assert abs((datetime.now(UTC) - datetime.fromisoformat(summary["timings"]["finished_at"])).days) <= 1
    for name in ("tiles.csv", "cells.csv"):
        assert (folder / name).read_bytes() == (direct / name).read_bytes()
    assert [row["reference"] for row in rows(host.out) if row["folder"] == folder.name] == ["'=case 7"]
    assert not list(host.out.rglob("replaced"))
    assert host.http.delete(scan).status_code == host.put(scan, PIXELS).status_code == 409


def test_events_come_live_and_a_client_that_reconnects_misses_none(host, direct):
    scan = host.start(PIXELS, reference="r1")
    host.put(scan, PIXELS[:256])
    early = host.events(scan, most=4)
    assert "scored" in [event.get("state") for event in early]
    host.put(scan, PIXELS[256:], 256)
    host.http.post(f"{scan}/finish")
    events = early + host.events(scan, **{"Last-Event-ID": "4"})
    assert events == host.events(scan)
    assert [event["id"] for event in events] == list(range(1, len(events) + 1))
    assert all(event["reference"] == "r1" and datetime.fromisoformat(event["time"]) for event in events)
    assert (events[0]["event"], events[-1]["event"], events[-2]["scored"]) == ("started", "finished", 6)
    beds = [event["bed"] for event in events if event["event"] == "bed"]
    bed = events[-1]["summary"]["tumour_bed"]
    assert (beds[-1]["area_mm2"], beds[-1]["mean_cellularity"]) == (bed["area_mm2"], bed["mean_cellularity"])
    assert shapely.Polygon(beds[-1]["outline"]).area / 4e6 == pytest.approx(bed["area_mm2"], rel=0.01)
    with_cells = host.events(scan, cells=True)
    cells = {(event["y"], event["x"]): event.pop("cells") for event in with_cells if event.get("state") == "scored"}
    assert with_cells == events
    saved = list(csv.DictReader((direct / "cells.csv").read_text().splitlines()))
    told = [cell for place in sorted(cells) for cell in cells[place]]
    assert [cell["class"] for cell in told] == [cell["class"] for cell in saved]
    for name in ("x", "y", "score"):
        assert [cell[name] for cell in told] == pytest.approx([float(cell[name]) for cell in saved], abs=0.11)
    tiles = {(event["x"], event["y"]): event for event in events if event["event"] == "tile"}
    for row in csv.DictReader((direct / "tiles.csv").read_text().splitlines()):
        told = tiles.pop((int(row["minx"]), int(row["miny"])))
        assert (told["width"], told["cellularity"]) == pytest.approx(
            (int(row["width"]), float(row["cellularity"])), abs=2e-3
        )
    assert [tile["state"] for tile in tiles.values()] == ["glass"] * 3
    assert host.http.get(f"{scan}/events", params={"after": len(events)}).status_code == 204


def test_a_blurred_tile_is_named_and_a_rescan_replaces_it(host):
    scan = host.start(PIXELS[:256, :256])
    sharp = PIXELS[:256, :256]
    host.put(scan, np.asarray(Image.fromarray(sharp).filter(ImageFilter.GaussianBlur(6))))
    eventually(lambda: 'state="blurred"' in host.http.get("/metrics").text)
    region = {"x": 0, "y": 0, "width": 256, "height": 256, "reason": "blurred"}
    assert host.http.get(f"{scan}/verdict").json() == {"verdict": "rescan", "regions": [region]}
    host.put(scan, sharp)
    assert "`replace`" in host.http.get(f"{scan}/verdict").json()["hint"]
    host.put(scan, sharp, replace=True)
    eventually(lambda: host.http.get(f"{scan}/verdict").json() == {"verdict": "unload", "regions": []})
    assert host.http.post(f"{scan}/finish").json()["status"] == "complete"
    tiles = [event for event in host.events(scan) if event["event"] == "tile"]
    assert [(tile["state"], list(tile["measures"] or ())) for tile in tiles] == [
        ("blurred", []),
        ("scored", ["malignancy"]),
    ]
    assert host.http.get(f"{scan}/verdict").json()["verdict"] == "unload"


def test_bad_requests_get_their_cause_and_harm_no_scan(host, direct):
    scan = host.start(PIXELS, "con")
    http = host.http
    good = {"name": "a", "size": [10, 10], "mpp": 0.5}
    for answer, status, words in [
        (http.get("/health", headers={"Authorization": "Bearer no"}), 401, "TOKEN"),
        (http.get("/openapi.json", headers={"Authorization": ""}), 401, "TOKEN"),
        (http.get("/health", headers={"Host": "localhost.example"}), 403, "Host"),
        *(
            (http.post("/scans", json=good | {"name": name}), 422, "no slashes")
            for name in ("../a", "C:\\a", "..", "a\0")
        ),
        (http.post("/scans", json=good | {"roi": "a.geojson"}), 422, "roi"),
        (http.post("/scans", json=good | {"mpp": 500}), 422, "pixel size"),
        (http.post("/scans", json=good | {"size": [10**7, 10**7]}), 422, "limit"),
        (http.post("/scans", content=b"{"), 422, "JSON"),
        (http.post("/scans", content=bytes(5 << 20)), 413, "4 MiB"),
        (http.post("/scans", content=iter([bytes(1 << 20)] * 5)), 413, "4 MiB"),
        (host.put("/scans/none", PIXELS), 404, "no such scan"),
        (host.put(scan, PIXELS, width=700), 422, "stride"),
        (host.put(scan, PIXELS, format="bgra8"), 422, "format"),
        (host.put(scan, PIXELS, format="jpeg"), 422, "rgb8"),
        (host.put(scan, PIXELS, x=5000), 422, "outside"),
        (host.put(scan, PIXELS, replac=True), 422, "replac"),
        (http.get(f"{scan}/events", params={"cell": True}), 422, "takes after, cells"),
        (http.get(f"{scan}/verdict", params={"timeout": 5}), 422, "timeout"),
        (http.post("/scans", json=good | {"planned": [{"x": 10, "y": 0, "width": 5, "height": 5}]}), 422, "no pixel"),
        (host.put(scan, PIXELS, height=10**6), 413, "256 MiB"),
    ]:
        assert (answer.status_code, words in answer.json()["message"]) == (status, True), answer.text
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as cut_off:
        head = f"PUT {scan}/pixels?x=0&y=0&width=701&height=768&format=rgb8 HTTP/1.1\r\nHost: localhost\r\n"
        cut_off.sendall(
            f"{head}Authorization: {http.headers['Authorization']}\r\nContent-Length: {PIXELS.size}\r\n\r\nabc".encode()
        )
    other = host.start(PIXELS)
    assert http.post(f"{other}/finish").json()["code"] == "no-pixels"
    assert http.post("/scans", json=good).json()["code"] == "too-many-scans"
    assert http.delete(other).json()["state"] == host.events(other)[-1]["event"] == "cancelled"
    host.put(scan, PIXELS)
    assert http.post(f"{scan}/finish").json()["folder"] == "_con"
    assert (host.out / "_con/tiles.csv").read_bytes() == (direct / "tiles.csv").read_bytes()


def test_a_wrong_size_is_noticed_and_a_failed_scan_gets_a_row(host):
    small = host.start(PIXELS[:256, :256])
    host.put(small, PIXELS)
    assert "pixels-outside" in host.http.post(f"{small}/finish").json()["notice_codes"]
    assert host.http.post(f"{small}/finish").json()["status"] == "partial"
    fitting = host.start(PIXELS[:512])
    host.put(fitting, PIXELS)
    assert host.http.post(f"{fitting}/finish").json()["status"] == "complete"
    stopped = host.start(PIXELS, "patients.csv", planned=[{"x": 0, "y": 0, "width": 300, "height": 700}])
    host.put(stopped, np.full_like(PIXELS[:256], 243))
    summary = host.http.post(f"{stopped}/finish").json()
    assert (summary["status"], summary["unscanned_tiles"], "~" in summary["folder"]) == ("partial", 4, True)
    dark = host.start(PIXELS, "lamp off")
    host.put(dark, PIXELS * 0)
    assert host.http.post(f"{dark}/finish").json()["code"] == "scan-failed"
    assert [row["status"] for row in rows(host.out) if row["slide"] == "lamp off"] == ["failed"]


def test_it_listens_on_loopback_and_tells_of_its_model_and_its_contract(host):
    if sys.platform != "win32":
        assert {own.laddr.ip for own in psutil.Process(host.process.pid).net_connections()} == {"127.0.0.1"}
    health = host.http.get("/health").json()
    assert (health["status"], health["self_test"], health["model"]) == ("ok", "passed", host.ready["model"])
    assert health["model"]["version"] and datetime.fromisoformat(health["model"]["date"])
    assert 'dbx_requests_total{status="200"}' in host.http.get("/metrics").text
    contract = host.http.get("/openapi.json").json()
    assert {"/scans", "/scans/{id}/pixels", "/scans/{id}/events", "/scans/{id}/finish"} <= contract["paths"].keys()
    schemas = contract["components"]["schemas"]
    assert schemas["ScanVerdict"]["properties"]["verdict"]["enum"] == ["wait", "unload", "rescan"]
    assert "planned" in schemas["NewScan"]["properties"].keys() - schemas["NewScan"]["required"]


def test_a_vanished_host_loses_its_scan_a_kill_leaves_no_result_and_no_client_holds_up_a_stop(tmp_path):
    options = ("--idle-timeout", 1, "--token-file", tmp_path / "token")
    with Host(tmp_path / "out", *options) as first:
        scan = first.start(PIXELS)
        assert first.events(scan)[-1]["event"] == "expired"
        assert "no request for 1 s" in first.put(scan, PIXELS).json()["message"]
        first.put(first.start(PIXELS), PIXELS)
        first.process.kill()
    with Host(tmp_path / "out", *options) as second:
        assert second.ready["token"] == first.ready["token"]
        assert rows(second.out) == []
        assert {path.name for path in second.out.glob("[!.]*")} == {"index.html", "slides.csv"}
        scan = second.start(PIXELS)
        head = f"Host: localhost\r\nAuthorization: {second.http.headers['Authorization']}\r\n"
        with second.http.stream("GET", f"{scan}/events") as stream, ExitStack() as sockets:
            half_a_body = f"POST /scans HTTP/1.1\r\n{head}Content-Length: 99\r\n\r\n{{"
            never_read = f"GET /openapi.json HTTP/1.1\r\n{head}\r\n" * 300
            for request in (half_a_body, never_read):
                slow = sockets.enter_context(socket.create_connection(("127.0.0.1", second.http.base_url.port)))
                slow.sendall(request.encode())
            second.http.get("/health")
            second.process.terminate()
            if sys.platform != "win32":
                assert b"The service has stopped" in stream.read()
                assert second.process.wait(PATIENCE_S) == 0


def test_a_full_backlog_says_wait_and_a_full_disk_loses_no_result(analyzer, direct, tmp_path, monkeypatch):
    with closing(OutputFolder(tmp_path, SILENT)) as out:
        scans = Scans(analyzer, out, ServiceLimits(backlog_mb=0.1))
        scan = scans.start(NewScan(name="a", size=PIXELS.shape[1::-1], mpp=0.5))
        with analyzer._scorer._turn:
            scan.push(PIXELS[:512], 0, 0, False)
            with pytest.raises(RefusalError) as refused:
                scan.push(PIXELS[512:], 0, 512, False)
        answer = guard.refused(Request({"type": "http", "headers": []}), refused.value)
        assert (answer.headers["Retry-After"], answer.status_code) == ("1", 429)
        eventually(lambda: scan.backlog["scored"] == 6)
        scan.push(PIXELS[512:], 0, 512, False)
        with monkeypatch.context() as patch, pytest.raises(Exception, match="Free some space"):
            patch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space")))
            scan.finish()
        assert not list(tmp_path.rglob("summary.json"))
        assert (tmp_path / scan.finish()["folder"] / "tiles.csv").read_bytes() == (direct / "tiles.csv").read_bytes()
        scans.stop()
    eventually(lambda: not any(thread.name.startswith("dbx-scan") for thread in threading.enumerate()))


def test_each_scan_has_a_rate_of_its_own(monkeypatch):
    monkeypatch.setattr(guard, "REQUESTS_PER_SECOND", 3)
    monkeypatch.setattr(guard.time, "monotonic", lambda: 0)
    gate = guard.Guard(None, "token", None, lambda scan: scan in "ab", None)
    for scan in "aaabbb":
        gate._check_rate(scan)
    with pytest.raises(RefusalError, match="3 requests a second"):
        gate._check_rate("a")
    monkeypatch.setattr(guard.time, "monotonic", lambda: 0.4)
    gate._check_rate("a")


def test_no_proxy_or_other_port_gets_a_cookie(host):
    answer = httpx.get(f"{host.ready['url']}/", params={"token": host.ready["token"]}, trust_env=False)
    assert (host.ready["url"] + answer.headers["location"], dict(answer.cookies)) == (host.ready["page"], {})
