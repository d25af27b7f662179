import json
import os
import random
import shutil
import signal
import sys
import time
from unittest.mock import ANY

import pytest

from dbx_edge.runtime import BackendError
from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.cohort.watch import Watcher
from dbx_edge.runtime.system import storage
from tests.runtime.cohorts import PATIENCE_S, Child, contents, rows, save_cohort
from tests.runtime.test_cli import invoke, main
from tests.samples import change_manifest

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.fixture
def slides(tmp_path):
    return save_cohort(tmp_path / "in", 3)


@pytest.fixture
def scored(slides, exported, tmp_path):
    """Runs the command, and returns the names of the slides that it really scored."""

    def run(*arguments, inputs=(slides,), model=exported, exit_code=0):
        done = invoke(main, *inputs, "--model", model, "-o", tmp_path / "out", "--events", *arguments)
        assert done.exit_code == exit_code, done.output
        events = [event for event in map(json.loads, done.stdout.splitlines()) if event["event"] == "slide"]
        return [event["summary"]["slide"] for event in events if event["summary"] and not event["resumed"]]

    return run


ALL = ["s0.tif", "s1.tif", "s2.tif"]


def test_the_table_has_each_slides_figures_or_the_cause_of_its_failure(scored, slides, tmp_path):
    (slides / "bad.svs").write_bytes(b"II*\0")
    assert scored(exit_code=1) == ALL
    bad, *good = rows(tmp_path / "out")
    assert (bad["status"], bad["tiles"], "copied whole" in bad["cause"]) == ("failed", "", True)
    for row in good:
        summary = json.loads((tmp_path / "out" / row["folder"] / "summary.json").read_text())
        assert (row["status"], row["model_status"], row["tiles"]) == ("complete", "demonstration", "2")
        assert float(row["mean_cellularity"]) == pytest.approx(summary["mean_cellularity"], abs=1e-4)


def test_names_stay_text_in_a_spreadsheet(scored, slides, tmp_path):
    for old, new in zip(ALL, ["=1+1.TIF", "@é,x.tif", "a.b.tif"], strict=True):
        (slides / old).rename(slides / new)
    scored()
    assert [row["slide"] for row in rows(tmp_path / "out")] == ["'=1+1.TIF", "'@é,x.tif", "a.b.tif"]
    assert (tmp_path / "out/slides.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_rerun_does_only_what_is_missing_or_damaged(scored, tmp_path):
    assert (scored(), scored()) == (ALL, [])
    before = contents(tmp_path / "out")
    (tmp_path / "out/s0.tif/summary.json").unlink()
    (tmp_path / "out/s2.tif/tiles.csv").write_bytes(b"minx\n")
    assert scored() == ["s0.tif", "s2.tif"]
    after = contents(tmp_path / "out")
    assert after["replaced/s2.tif~1/tiles.csv"] == b"minx\n"
    assert {name: data for name, data in after.items() if not name.startswith("replaced/s2.tif~1/")} == before


def test_another_model_or_setting_is_never_mistaken_for_done(scored, bundle, calibrated):
    scored()
    assert scored("--mpp", 0.4, "--override-mpp") == ALL
    assert scored("--backend", "onnxruntime") == ALL
    assert scored(model=calibrated) == ALL
    assert scored(model=bundle) == ALL
    change_manifest(bundle, model_id="another")
    assert scored(model=bundle) == ALL


def test_a_changed_slide_is_redone_even_with_its_size_and_date_kept_and_a_moved_one_is_not(scored, slides, tmp_path):
    scored()
    file = slides / "s1.tif"
    was = file.stat()
    data = bytearray(file.read_bytes())
    data[data.index(b"tifffile.py")] = ord("T")
    file.write_bytes(data)
    os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert scored() == ["s1.tif"]
    assert scored(inputs=[shutil.copytree(slides, tmp_path / "moved")]) == []


def test_the_result_of_a_file_that_was_replaced_is_kept_aside(scored, slides, tmp_path):
    scored()
    before = contents(tmp_path / "out/s1.tif")
    shutil.copyfile(slides / "s2.tif", slides / "s1.tif")
    assert scored() == ["s1.tif"]
    (slides / "s1.tif").write_bytes(b"")
    scored(exit_code=1)
    assert contents(tmp_path / "out/replaced/s1.tif~1") == before
    assert (tmp_path / "out/replaced/s1.tif~2/summary.json").exists()
    assert not (tmp_path / "out/s1.tif").exists()
    assert [row["status"] for row in rows(tmp_path / "out")] == ["complete", "failed", "complete"]


def test_namesakes_with_the_longest_names_keep_their_results_when_moved(scored, slides, tmp_path):
    name = "L" * 250 + ".tif"
    for file in sorted(slides.iterdir()):
        (slides / file.stem).mkdir()
        file.rename(slides / file.stem / name)
    assert (scored(), scored()) == ([name] * 3, [])
    assert scored(inputs=[slides.rename(tmp_path / "moved")]) == []
    assert len({row["sha256"] for row in rows(tmp_path / "out")}) == len(rows(tmp_path / "out")) == 3


def test_a_slide_that_does_not_open_in_time_fails(scored, slide, monkeypatch, tmp_path):
    monkeypatch.setattr("dbx_edge.runtime.slides.readers.pyramid.OPEN_SECONDS", 0)
    assert scored(inputs=[shutil.copyfile(slide, tmp_path / "a.svs")], exit_code=1) == []
    assert "did not open" in rows(tmp_path / "out")[0]["cause"]


@posix
def test_linked_folders_are_followed_once_and_a_dangling_link_is_a_failure(scored, slides, tmp_path):
    (tmp_path / "links").mkdir()
    for name, target in (("share", slides), ("loop", tmp_path / "links"), ("gone.svs", tmp_path / "nowhere")):
        (tmp_path / "links" / name).symlink_to(target)
    assert scored(inputs=[tmp_path / "links"], exit_code=1) == ALL
    assert rows(tmp_path / "out")[0]["slide"] == "gone.svs"


def test_a_later_run_with_a_namesake_overwrites_nothing_and_the_table_keeps_both(scored, slides, tmp_path):
    scored()
    before = contents(tmp_path / "out")
    (tmp_path / "other").mkdir()
    namesake = shutil.copyfile(slides / "s2.tif", tmp_path / "other/s0.tif")
    assert (scored(inputs=[namesake]), scored(inputs=[slides, namesake])) == (["s0.tif"], [])
    assert contents(tmp_path / "out")["s0.tif/tiles.csv"] == before["s0.tif/tiles.csv"]
    assert [row["slide"] for row in rows(tmp_path / "out")] == ["s0.tif", *ALL]


@pytest.mark.parametrize("failing", ["tiles.csv", "heatmap.png", "summary.json"])
def test_a_disk_that_fills_leaves_no_result_that_looks_complete(failing, scored, tmp_path, monkeypatch):
    scored("--mpp", 0.4, "--override-mpp")
    replace = storage.Path.replace

    def full(scratch, target):
        if target.parts[-2:] == ("s1.tif", failing):
            raise OSError(28, "No space left on device")
        return replace(scratch, target)

    with monkeypatch.context() as patch:
        patch.setattr(storage.Path, "replace", full)
        assert scored(exit_code=1) == ["s0.tif"]
    assert not (tmp_path / "out/s1.tif/summary.json").exists()
    assert [row["status"] for row in rows(tmp_path / "out")] == ["complete", "pending", "pending"]
    assert scored() == ["s1.tif", "s2.tif"]
    assert json.loads((tmp_path / "out/replaced/s1.tif~1/summary.json").read_text())["mpp"] == 0.4


def test_a_slide_that_changes_while_it_is_scored_has_no_result(scored, slides, monkeypatch):
    do_tasks = Analyzer.do_tasks

    def append_meanwhile(*arguments):
        with (slides / "s1.tif").open("ab") as file:
            file.write(b"\0")
        return do_tasks(*arguments)

    monkeypatch.setattr(Analyzer, "do_tasks", append_meanwhile)
    assert scored(exit_code=1) == ["s0.tif", "s2.tif"]


def test_a_broken_device_ends_the_run_with_an_error_event_and_a_table(slides, exported, tmp_path, monkeypatch):
    def broken(*_, **__):
        raise BackendError("the card fell off the bus")

    monkeypatch.setattr(Analyzer, "do_tasks", broken)
    done = invoke(main, slides, "--model", exported, "-o", tmp_path / "out", "--events")
    assert done.exit_code == 1
    assert (
        json.loads(done.stdout.splitlines()[-1]).items()
        >= {"event": "error", "message": "the card fell off the bus"}.items()
    )
    assert [row["status"] for row in rows(tmp_path / "out")] == ["pending"] * 3


def test_after_kills_at_random_moments_a_rerun_gives_the_unbroken_runs_files(exported, tmp_path):
    slides = save_cohort(tmp_path / "in", 8)
    rng = random.Random(0)
    assert invoke(main, slides, "--model", exported, "-o", tmp_path / "unbroken").exit_code == 0
    unbroken = contents(tmp_path / "unbroken")
    for _ in range(6):
        with Child(slides, "--model", exported, "-o", tmp_path / "out") as child:
            child.until("ready")
            time.sleep(rng.uniform(0, 0.7))
            child.process.kill()
        left = contents(tmp_path / "out")
        assert len(rows(tmp_path / "out")) == 8
        for folder in (name.removesuffix("summary.json") for name in left if name.endswith("summary.json")):
            assert all(left.get(name) == data for name, data in unbroken.items() if name.startswith(folder))
    assert invoke(main, slides, "--model", exported, "-o", tmp_path / "out").exit_code == 0
    assert contents(tmp_path / "out") == unbroken


@posix
def test_ctrl_c_stops_in_mid_slide_and_the_table_says_what_is_left(exported, tmp_path):
    slides = save_cohort(tmp_path / "in", 2, repeats=(16, 16))
    with Child(slides, "--model", exported, "-o", tmp_path / "out") as child:
        child.until("progress")
        child.process.send_signal(signal.SIGINT)
        assert child.until("finished") == {
            "event": "finished",
            "time": ANY,
            "reference": None,
            "stopped": True,
            "complete": 0,
            "partial": 0,
            "failed": 0,
            "pending": 2,
        }
        assert child.process.wait(PATIENCE_S) == 1
    assert sorted(contents(tmp_path / "out")) == ["index.html", "slides.csv"]


def test_the_watcher_waits_for_stillness_and_for_the_writer_to_close(tmp_path, monkeypatch):
    clock = [0]
    watcher = Watcher([tmp_path], tmp_path / "out", settle_s=5)
    monkeypatch.setattr("dbx_edge.runtime.cohort.watch.time.monotonic", lambda: clock[0])

    def after(seconds):
        clock[0] += seconds
        return [slide.path.name for slide, _ in watcher.poll()]

    with (tmp_path / "open.svs").open("wb"):
        (tmp_path / "a.mrxs").touch()
        (tmp_path / "a").mkdir()
        assert (after(0), after(4)) == ([], [])
        (tmp_path / "a/Data0000.dat").touch()
        assert (after(4), after(4), after(4), after(99)) == ([], [], ["a.mrxs"], [])
    assert (after(1), after(99)) == (["open.svs"], [])
    (tmp_path / "open.svs").write_bytes(b"more")
    assert (after(1), after(5)) == ([], ["open.svs"])


@posix
def test_a_host_drives_watch_through_events(slides, exported, tmp_path):
    drop = tmp_path / "drop"
    data = (slides / "s1.tif").read_bytes()
    drop.mkdir()
    with Child(drop, "--model", exported, "-o", drop / "results", "--watch", "--settle", 0.1) as child:
        child.until("ready")
        with (drop / "slow.tif").open("wb", buffering=0) as slow:
            slow.write(data[:100_000])
            shutil.copyfile(slides / "s0.tif", drop / "quick.tif")
            assert child.until("slide")["summary"]["slide"] == "quick.tif"
            slow.write(data[100_000:])
        event = child.until("slide")
        assert (event["status"], event["folder"]) == ("complete", str(drop / "results/slow.tif"))
        assert [row["status"] for row in rows(drop / "results")] == ["complete"] * 2
        child.process.terminate()
        assert child.until("finished")["complete"] == 2
        assert child.process.wait(PATIENCE_S) == 0
    assert len(child.of("started")) == 2
    assert [event["total"] for event in child.of("progress") if event["done"] == event["total"]] == [2, 2]
