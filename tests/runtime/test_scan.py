import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import openslide
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import (
    Analyzer,
    BackendError,
    InputError,
    OutputError,
    ScanCancelledError,
    ScanError,
    ScanLimits,
    ScanTimeoutError,
    SlideError,
)
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.stream.assembler import Assembler
from dbx_edge.runtime.stream.backlog import Backlog
from tests.samples import ROOT, save_tiff

PATIENCE_S = 60
TISSUE = Phantom(2, even_cellularity=50).render((0, 0), (1024, 256), 0.5)
TINY = 0.1
"""A backlog that holds one tile."""


@pytest.fixture(scope="module")
def analyzer(exported):
    with Analyzer(exported, "cpu") as opened:
        yield opened


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dbx-scan")]


class Gate:
    """A callback that holds the scorer until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, _):
        self.reached.set()
        assert self.opened.wait(PATIENCE_S)


def pixels_of(slide):
    reader = openslide.OpenSlide(slide)
    return np.asarray(reader.read_region((0, 0), 0, reader.dimensions).convert("RGB"))


rectangles = st.lists(
    st.tuples(st.integers(-9, 39), st.integers(-9, 29), st.integers(10, 30), st.integers(10, 30)), max_size=25
)


@given(
    rectangles=rectangles,
    tile_px=st.tuples(st.integers(3, 17), st.integers(3, 17)),
    margin_px=st.sampled_from([(0, 0), (2, 3), (7, 5)]),
)
def test_tiles_hold_each_pixels_first_write_and_come_as_soon_as_they_are_complete(rectangles, tile_px, margin_px):
    grid = TileGrid((40, 30), tile_px)
    assembler = Assembler(grid, 1e9, margin_px=margin_px)
    canvas = np.full((30, 40), 255)
    tiles = {}

    def part(index, across=0, down=0):
        x, y, width, height = grid.box(index)
        return canvas[max(0, y - down) : y + height + down, max(0, x - across) : x + width + across]

    for value, (x, y, width, height) in enumerate(rectangles):
        strip = np.full((height, width, 3), value, np.uint8)
        done = {index: window for index, window, _ in assembler.add(strip, x, y)}
        strip[:] = 99
        assert not done.keys() & tiles.keys()
        tiles |= done
        window = canvas[max(y, 0) : y + height, max(x, 0) : x + width]
        window[window == 255] = value
        assert tiles.keys() == {index for index in range(len(grid)) if (part(index, *margin_px) != 255).all()}
    tiles |= {padded.tile: padded.window() for padded in assembler.take_incomplete()}
    assert tiles.keys() == {index for index in range(len(grid)) if (part(index) != 255).any()}
    on_glass = np.pad(canvas, ((margin_px[1], 30), (margin_px[0], 30)), constant_values=255)
    for index, tile in tiles.items():
        x, y, _, _ = grid.box(index)
        expected = on_glass[y : y + tile_px[1] + 2 * margin_px[1], x : x + tile_px[0] + 2 * margin_px[0]]
        assert (tile == expected[..., None]).all()


@given(steps=st.lists(st.booleans(), max_size=80))
def test_the_backlog_keeps_its_order_through_memory_and_disk(steps, tmp_path_factory):
    backlog, put, taken = Backlog((2, 2, 3), 3 * 12, tmp_path_factory.getbasetemp()), 0, []
    for putting in [*steps, *[False] * len(steps)]:
        if putting:
            backlog.put(put, np.full((2, 2, 3), put, np.uint8))
            put += 1
        elif tile := backlog.take():
            taken.append((tile[0], int(tile[1].max()), int(tile[1].min())))
        assert backlog.in_memory <= 3
    backlog.discard()
    assert taken == [(number,) * 3 for number in range(put)]


@pytest.mark.parametrize("mpp", [0.5, (0.263, 0.3)])
def test_shuffled_overlapping_strips_give_the_files_tiles_and_probabilities(mpp, analyzer, slide, tmp_path):
    pixels, rng = pixels_of(slide), np.random.default_rng(0)
    expected = analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels, np.broadcast_to(mpp, 2).tolist(), (1, 4, 16)))
    corners = [(x, y) for x in range(0, 2600, 333) for y in range(0, 2000, 170)]
    buffer, batches = np.empty((220, 400, 3), np.uint8), []
    with analyzer.scan(size=(2600, 2000), mpp=mpp, on_scores=batches.append) as scan:
        for x, y in rng.permutation(corners):
            strip = pixels[y : y + 220, x : x + 400]
            buffer[: len(strip), : strip.shape[1]] = strip
            scan.push(buffer, x, y)
            buffer[:] = 0
    np.testing.assert_array_equal(scan.result.boxes_px, expected.boxes_px)
    np.testing.assert_allclose(scan.result.probabilities, expected.probabilities, atol=1e-6)
    heard = {tuple(box): value for b in batches for box, value in zip(b.boxes_px, b.cellularity, strict=True)}
    assert [heard.pop(tuple(box)) for box in expected.boxes_px] == pytest.approx(expected.cellularity, abs=1e-3)
    assert not heard
    assert not scan.result.padded
    scan.result.save(tmp_path / "live")
    assert (tmp_path / "live" / "heatmap.png").exists()


def test_glass_that_is_never_pushed_is_glass_and_a_part_of_a_tile_is_padded(analyzer, tmp_path):
    whole = np.full((1024, 2048, 3), 255, np.uint8)
    whole[300:556, 100:1124] = TISSUE
    with analyzer.scan((2048, 1024), 0.5) as scan:
        scan.push(TISSUE, 100, 300)
        assert scan.backlog.incomplete == 10
    expected = analyzer.analyze(save_tiff(tmp_path / "a.tif", whole))
    assert scan.result.scored == scan.result.padded == expected.scored
    assert "10 of the 10 scored tiles never got all their pixels" in " ".join(scan.result.notices)
    np.testing.assert_array_equal(scan.result.probabilities, expected.probabilities)


def test_a_complete_tile_is_scored_without_waiting_for_a_batch_or_the_end(analyzer):
    heard = threading.Event()
    with analyzer.scan((5000, 5000), 0.5, on_scores=lambda _: heard.set()) as scan:
        scan.push(TISSUE[:, :256], 0, 0)
        assert heard.wait(PATIENCE_S)
        assert (scan.backlog.scored, scan.backlog.waiting) == (1, 0)


def test_in_scan_order_memory_is_a_few_strips_however_long_the_scan(analyzer):
    strip = np.tile(TISSUE, (1, 2, 1))[:200]
    tracemalloc.start()
    with analyzer.scan((2048, 200 * 30), 0.5, limits=ScanLimits(backlog_mb=2)) as scan:
        fixed = tracemalloc.get_traced_memory()[0]
        for row in range(30):
            scan.push(strip, 0, 200 * row)
        peak = tracemalloc.get_traced_memory()[1] - fixed
    tracemalloc.stop()
    assert len(scan.result.scored) == 8 * 24
    # Two batches are with the backend, however small the strips are.
    assert peak < 5 * strip.nbytes + 2e6 + 4 * analyzer.batch_size * 224 * 224 * 3


def test_a_full_backlog_times_out_takes_nothing_and_the_strip_can_be_pushed_again(analyzer):
    gate, row = Gate(), 0
    with analyzer.scan((1024, 256 * 30), 0.5, on_scores=gate, limits=ScanLimits(TINY, timeout_s=0.2)) as scan:
        with pytest.raises(ScanTimeoutError, match="spool"):
            for row in range(30):
                scan.push(TISSUE, 0, 256 * row)
        assert scan.backlog.waiting + scan.backlog.scored == 4 * row
        gate.opened.set()
        while True:
            try:
                scan.push(TISSUE, 0, 256 * row)
                break
            except ScanTimeoutError:
                continue
    assert len(scan.result.scored) == 4 * (row + 1)


def test_with_a_spool_push_never_waits_and_no_pixels_stay_on_disk(analyzer, tmp_path):
    gate, limits = Gate(), ScanLimits(TINY, spool=tmp_path / "spool", timeout_s=0)
    with analyzer.scan((1024, 256 * 20), 0.5, on_scores=gate, limits=limits) as scan:
        for row in range(20):
            scan.push(np.roll(TISSUE, 256 * row, axis=1), 0, 256 * row)
        assert gate.reached.wait(PATIENCE_S)
        assert scan.backlog.spooled > 30
        gate.opened.set()
    first = analyzer.predict(np.stack(np.hsplit(TISSUE, 4)))
    np.testing.assert_array_equal(
        scan.result.probabilities, np.concatenate([np.roll(first, row, 0) for row in range(20)])
    )
    assert not list((tmp_path / "spool").iterdir())


def test_a_full_spool_disk_fails_the_scan(analyzer, tmp_path, monkeypatch):
    def full(*_):
        raise OutputError("no space")

    monkeypatch.setattr(Backlog, "_write", full)
    scan = analyzer.scan((1024, 256 * 50), 0.5, limits=ScanLimits(TINY, spool=tmp_path))
    with pytest.raises(OutputError), scan:
        scan.push(np.tile(TISSUE, (50, 1, 1)), 0, 0)
    with pytest.raises(OutputError):
        scan.result  # noqa: B018


def test_too_many_incomplete_tiles_are_an_error_and_the_scan_goes_on(analyzer):
    with analyzer.scan((1024, 1024), 0.5, limits=ScanLimits(incomplete_mb=4 * 256 * 256 * 4 / 1e6)) as scan:
        scan.push(TISSUE[:100], 0, 0)
        with pytest.raises(ScanError, match="8 tiles incomplete, and the limit is 4"):
            scan.push(TISSUE[:100], 0, 512)
        scan.push(TISSUE, 0, 100)
        assert scan.backlog.incomplete == 4


def test_cancelling_frees_a_blocked_push_and_leaves_no_result(analyzer):
    gate = Gate()
    with analyzer.scan((1024, 256 * 99), 0.5, on_scores=gate, limits=ScanLimits(TINY, timeout_s=None)) as scan:
        threading.Timer(0.5, scan.cancel).start()
        with pytest.raises(ScanCancelledError):
            for row in range(99):
                scan.push(TISSUE, 0, 256 * row)
        gate.opened.set()
    with pytest.raises(ScanCancelledError):
        scan.result  # noqa: B018
    assert analyzer.predict(TISSUE[None, :, :256]).shape == (1, 4)


def test_the_callbacks_error_surfaces_in_the_caller(analyzer):
    with pytest.raises(ZeroDivisionError), analyzer.scan((1024, 256), 0.5, on_scores=lambda _: 1 / 0) as scan:
        scan.push(TISSUE, 0, 0)


def test_a_workers_error_frees_a_blocked_push(analyzer, monkeypatch):
    def broken(*_):
        raise BackendError("the card fell off the bus")

    monkeypatch.setattr(analyzer._scorer._backend, "submit", broken)
    scan = analyzer.scan((1024, 256 * 99), 0.5, limits=ScanLimits(TINY, timeout_s=None))
    with pytest.raises(BackendError, match="fell off"), scan:
        for row in range(99):
            scan.push(TISSUE, 0, 256 * row)


def test_a_callback_that_closes_its_own_scan_gets_an_error_not_a_deadlock(analyzer):
    with (
        pytest.raises(ScanError, match="callback"),
        analyzer.scan((1024, 256), 0.5, on_scores=lambda _: scan.close()) as scan,
    ):
        scan.push(TISSUE, 0, 0)


def test_the_hosts_own_error_cancels_the_scan_and_is_the_one_raised(analyzer):
    with pytest.raises(KeyError), analyzer.scan((1024, 256), 0.5) as scan:
        raise KeyError
    with pytest.raises(ScanCancelledError):
        scan.push(TISSUE, 0, 0)


def test_two_scans_overlap_and_closing_the_analyzer_cancels_what_is_open(exported):
    with Analyzer(exported, "cpu", threads=1) as analyzer:
        first, second = analyzer.scan((1024, 256), 0.5), analyzer.scan((1024, 512), 0.5)
        second.push(TISSUE, 0, 256)
        first.push(TISSUE, 0, 0)
        assert first.close().scored == (0, 1, 2, 3)
    with pytest.raises(ScanCancelledError):
        second.close()


@pytest.mark.parametrize(
    ("strip", "x", "cause"),
    [
        (TISSUE.astype(float), 0, "uint8 RGB"),
        (TISSUE[..., 0], 0, "uint8 RGB"),
        (TISSUE, 0.5, "whole pixels"),
        (TISSUE, 5000, "outside"),
    ],
)
def test_a_wrong_strip_is_refused_and_the_scan_goes_on(strip, x, cause, analyzer):
    with analyzer.scan((1024, 256), 0.5) as scan, pytest.raises(InputError, match=cause):
        scan.push(strip, x, 0)
    assert scan.result.mean_cellularity is None


@pytest.mark.parametrize(
    ("size", "mpp"),
    [((0, 5), 0.5), ((5.5, 5), 0.5), (5, 0.5), ((9, 9), 0), ((9, 9), None), ((9, 9), 4), ((10**9, 10**9), 0.5)],
)
def test_a_wrong_size_or_pixel_size_is_refused(size, mpp, analyzer):
    with pytest.raises((InputError, SlideError)):
        analyzer.scan(size, mpp)


def test_the_example_replays_a_slide_to_the_files_own_result(analyzer, exported, slide, tmp_path):
    command = [sys.executable, ROOT / "examples/replay_scan.py", slide, exported, tmp_path / "live", "--device", "cpu"]
    done = subprocess.run(list(map(os.fspath, command)), capture_output=True, text=True)
    assert (done.returncode, "The verdict is unload" in done.stdout) == (0, True), done.stderr
    analyzer.analyze(slide).save(tmp_path / "file")
    assert (tmp_path / "live/tiles.csv").read_bytes() == (tmp_path / "file/tiles.csv").read_bytes()
