"""`dbx-bench --accept`. Its scans are the smallest, and each limit is set far to one side, so nothing is timed."""

import base64
import errno
import hashlib
import json
import os
import platform
from contextlib import closing
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from dbx_edge.benchmarks.acceptance import disk, hashes, memory, rate, run, unit
from dbx_edge.benchmarks.acceptance.probe_slide import ProbeSlide
from dbx_edge.benchmarks.acceptance.records import CheckFailedError, Terms
from dbx_edge.benchmarks.cli import main
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.runtime import Scan
from dbx_edge.runtime.bundle import Bundle, Tiling
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.results import ResultFolder
from dbx_edge.runtime.slides import resize, scan_grid
from tests.benchmarks.workers import InProcess
from tests.samples import change_weights, invoke, scramble

NAMES = ["hashes", "self-test", "scan", "rate", "memory", "disk"]
AGES = 1e9


class DiesInSelfTest(InProcess):
    """As `Isolated` does when its process has gone."""

    is_dead = False

    def call(self, method, *arguments):
        self.is_dead |= arguments == ("self-test",)
        if self.is_dead:
            raise BackendError("A benchmark process died.")
        return super().call(method, *arguments)


@pytest.fixture(autouse=True)
def _small_and_easy(monkeypatch):
    monkeypatch.setattr(rate, "BUDGET_S", 0)
    monkeypatch.setattr(rate, "_STRIP_PX", (512, 256))
    monkeypatch.setattr(memory, "SPARE_HOST_MB", 1)
    for name, value in {"TRIAL_MB": 1, "LEAST_MB_PER_S": 0, "LEAST_FREE_MB": 1}.items():
        monkeypatch.setattr(disk, name, value)
    monkeypatch.setattr(run, "Isolated", InProcess)


@pytest.fixture
def accept(tmp_path, monkeypatch):
    """Runs the command, and gives the details of its failed checks, its JSON and its page."""
    monkeypatch.chdir(tmp_path)

    def start(*arguments):
        done = invoke(main, "--accept", "--scan-s", AGES, "--json", "unit.json", *arguments)
        report = json.loads(Path("unit.json").read_text())
        assert [check["name"] for check in report["checks"]] == NAMES
        failed = {check["name"]: check["detail"] for check in report["checks"] if not check["passed"]}
        assert (done.exit_code, report["accepted"]) == ((1, False) if failed else (0, True))
        page = Path("unit.html").read_text(encoding="utf-8")
        assert page.count("FAILED") == len(failed)
        return failed, report, page

    return start


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    with closing(unit.Unit(Terms(Request("cpu")), tmp_path_factory.mktemp("scratch"))) as built_in:
        yield built_in


def test_a_sound_scanner_is_accepted_and_only_the_report_is_left(accept, tmp_path):
    failed, report, page = accept("-o", "R&D/results", "--threads", 1)
    assert not failed
    assert sorted(file.name for file in tmp_path.iterdir()) == ["unit.html", "unit.json"]
    assert (report["model"]["name"], report["settings"]["threads"]) == ("cells", "1")
    for fact in (platform.node(), metadata.version("openvino"), report["date"][:10], "Accepted", "R&amp;D"):
        assert fact in page


def test_a_slow_scanner_and_a_folder_that_takes_nothing_fail_alone(accept, exported, tmp_path):
    (tmp_path / "file").touch()
    failed, _, _ = accept("--model", exported, "--scan-s", 1 / AGES, "-o", "file/results")
    assert failed.keys() == {"rate", "disk"}
    assert "the scanner takes 1e-09 s" in failed["rate"]
    assert "cannot be written to" in failed["disk"]


def test_a_card_is_named_and_fails_if_it_has_no_memory_to_spare(accept, stand_in, with_engines):
    stand_in(desktop_bytes=12 * 2**30 - 400_000_000)
    failed, report, _ = accept("--model", with_engines)
    assert failed.keys() == {"memory"}
    assert "The card kept" in failed["memory"]
    assert report["model"]["runs_as"] == "tensorrt fp16 on 3060"
    assert "RTX 3060" in report["machine"]["cards"]


def test_without_the_named_card_the_files_and_the_disk_are_still_checked(accept, stand_in):
    stand_in(cards=[])
    failed, _, _ = accept("--device", "3060")
    assert list(failed) == ["self-test", "scan", "rate", "memory"]
    assert "This machine has no" in failed["self-test"]


def test_a_card_that_auto_does_not_find_is_missed(stand_in, exported, monkeypatch, tmp_path):
    stand_in(cards=[])
    scanner = unit.Unit(Terms(model=exported), tmp_path)
    assert scanner.check("self-test").passed
    assert any("the CPU was tested" in note for note in scanner.learnt()[1])
    monkeypatch.setattr("dbx_edge.runtime.execution.backends.catalogue._CPU_BACKENDS", ())
    assert scanner.check("self-test").detail.startswith("No NVIDIA card was found")


def test_a_check_that_raises_or_whose_process_dies_fails_and_the_rest_run(accept, monkeypatch):
    monkeypatch.setattr(run, "Isolated", DiesInSelfTest)
    monkeypatch.setitem(unit.CHECKS, "scan", lambda _: 1 / 0)
    monkeypatch.setitem(unit.CHECKS, "rate", lambda _: Path("absent").stat())
    failed, _, _ = accept()
    assert list(failed) == ["self-test", "scan", "rate", "memory"]
    assert "died" in failed["self-test"]
    assert "ZeroDivisionError" in failed["scan"]


def test_a_damaged_file_fails_the_hashes_even_if_it_is_never_loaded(bundle, tmp_path):
    name = Bundle.open(bundle).manifest.variants["fp16"].files[0]
    (bundle / name).write_bytes(b"damaged")
    check = unit.Unit(Terms(model=bundle), tmp_path).check("hashes")
    assert not check.passed
    assert name in check.detail


def test_a_changed_or_missing_file_of_the_program_fails_the_hashes(monkeypatch, tmp_path):
    file = tmp_path / "dbx_edge/part.py"
    record = tmp_path / "dbx_edge-1.dist-info/RECORD"
    for new in (file, record):
        new.parent.mkdir()
    file.write_text("sound")
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"sound").digest()).decode().rstrip("=")
    record.write_text(f"dbx_edge/part.py,sha256={digest},5\ndbx_edge/part.pyc,,\n")
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.PathDistribution(record.parent))
    bundle = Bundle.built_in()
    assert "all 1 of dbx-edge" in hashes.check_hashes(bundle)
    for spoil in (lambda: file.write_text("other"), file.unlink):
        spoil()
        with pytest.raises(CheckFailedError, match=r"part\.py"):
            hashes.check_hashes(bundle)


def test_the_self_test_fails_though_a_slower_precision_would_pass(int8_bundle, tmp_path):
    change_weights(int8_bundle, "int8", "vision", "Gemm", scramble)
    check = unit.Unit(Terms(Request("cpu"), int8_bundle), tmp_path).check("self-test")
    assert not check.passed
    assert "int8" in check.detail and "fails its self-test" in check.detail


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda strip: np.roll(strip, 64, axis=1), "differ from the stored"), (lambda strip: strip | 255, "Only 0 of")],
    ids=["moved", "blank"],
)
def test_the_scan_fails_if_strips_are_spoilt_on_their_way(loaded, monkeypatch, spoil, cause):
    push = Scan.push
    monkeypatch.setattr(Scan, "push", lambda scan, strip, x, y: push(scan, spoil(strip), x, y))
    check = loaded.check("scan")
    assert not check.passed
    assert cause in check.detail


def test_the_scan_fails_if_a_saved_file_does_not_read_back(loaded, monkeypatch):
    def write_and_spoil(folder, *arguments, write=ResultFolder.write):
        write(folder, *arguments)
        (folder.path / "heatmap.png").write_bytes(b"")

    monkeypatch.setattr(ResultFolder, "write", write_and_spoil)
    check = loaded.check("scan")
    assert not check.passed
    assert "do not read back" in check.detail


@pytest.mark.parametrize(
    "tiling", [Tiling(input_px=64, margin_px=24, size_px=64), Tiling(input_px=48)], ids=["margin", "small input"]
)
def test_a_probe_reaches_the_model_as_it_was_stored(tiling):
    probes, _ = phantom_tiles(2, tiling, 0)
    slide = ProbeSlide.of(probes, tiling)
    assert scan_grid("probes", slide.pixels.shape[1::-1], slide.mpp, tiling).tile_px == (slide.tile_px,) * 2
    margin = tiling.margin_px
    for probe, (x, y) in zip(probes, slide.origins_px, strict=True):
        assert x % slide.tile_px == y % slide.tile_px == 0
        window = slide.pixels[y - margin : y + slide.tile_px + margin, x - margin : x + slide.tile_px + margin]
        assert np.abs(resize(window, tiling) - probe.astype(int)).mean() < 0.1


@pytest.mark.parametrize("tile_s", [0.0002, 0.001, 0.01, 0.3])
def test_scans_of_any_pace_fill_most_of_their_time_and_no_more(monkeypatch, tile_s):
    monkeypatch.setattr(rate, "BUDGET_S", 40)
    made = []

    def pretend(side):
        made.append(rate.TimedScan(side, side**2 * 0.128**2, 0.2 + side**2 * tile_s, 1, 1))
        return made[-1]

    judged = rate.largest_scans(pretend, 118)
    assert 15 < sum(scan.seconds for scan in judged) < sum(scan.seconds for scan in made) <= 40
    assert judged[0].section_s == pytest.approx(13_733 * tile_s, rel=0.1)


def test_the_slowest_scan_decides_the_rate():
    scans = [rate.TimedScan(59, 225 / 4, seconds, 1, 1) for seconds in (10, 40, 10)]
    assert (scans[0].section_mb, rate.TimedScan(4, 0.26, 1, 1, 1).section_mb) == (4, None)
    assert "takes 160.0 s" in rate.check_rate(scans, 160)
    with pytest.raises(CheckFailedError):
        rate.check_rate(scans, 159)


def test_the_memory_fails_if_the_machine_has_none_to_spare(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    with memory.watching(None) as use:
        pass
    with pytest.raises(CheckFailedError, match="kept 0 MB free"):
        memory.check_memory(use)


def fill_up(*_):
    raise OSError(errno.ENOSPC, "No space left")


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (disk, "LEAST_FREE_MB", 1e15, "Make room"),
        (disk, "LEAST_SECTIONS", 1e15, "Make room"),
        (disk, "LEAST_MB_PER_S", 1e15, "faster disk"),
        (os, "fsync", fill_up, "No space left"),
        (Path, "read_bytes", lambda _: b"", "did not read back"),
    ],
)
def test_a_full_slow_or_faulty_disk_fails_and_keeps_only_what_it_had(monkeypatch, tmp_path, owner, name, value, cause):
    (tmp_path / "earlier").touch()
    with monkeypatch.context() as patch, pytest.raises(CheckFailedError, match=cause):
        patch.setattr(owner, name, value)
        disk.check_disk(tmp_path, section_mb=1)
    assert [file.name for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--accept --scan-s 0", "not a time"),
        ("--accept --scan-s nan", "not a time"),
        ("--accept --json unit.html", "another ending"),
        ("--accept --baseline", "--accept takes only"),
        ("--device cpu --scan-s 156", "are for --accept"),
        ("--model cells", "--device"),
    ],
)
def test_options_that_make_no_sense_are_refused(arguments, cause):
    done = invoke(main, *arguments.split())
    assert done.exit_code == 2
    assert cause in done.stderr
