"""The output folder loses nothing, admits one writer, and does not read its earlier results again."""

import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from dbx_edge.runtime import Analyzer, OutputError
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.cohort import Watcher
from dbx_edge.runtime.patients import read_case_table
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import OutputFolder, ResultFolder
from dbx_edge.runtime.results.writers import heatmap
from dbx_edge.runtime.system import new_folder, storage
from tests.runtime.cohorts import contents, rows, save_cohort
from tests.samples import ROOT, Notes, corners, invoke, sedeen


@pytest.fixture
def slides(tmp_path):
    return save_cohort(tmp_path / "in", 2)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(exported, out):
    return lambda *arguments: invoke(main, *arguments, "--model", exported, "-o", out)


def test_a_rerun_keeps_the_earlier_result_and_leaves_the_users_outline_in_place(run, slides, out):
    run(slides / "s0.tif")
    before = contents(out / "s0.tif")
    bed = out / "s0.tif/bed.xml"
    bed.write_text(sedeen([("rectangle", "Tumour bed", corners(0, 0, 256, 256))]))
    assert str(out / "replaced/s0.tif~1") in run(slides / "s0.tif", "--roi", bed).stderr
    assert contents(out / "replaced/s0.tif~1") == before
    assert "done earlier" in run(slides / "s0.tif", "--roi", bed).stdout


def test_saving_from_python_keeps_what_it_would_overwrite(exported, slides, out):
    with Analyzer(exported, "cpu") as analyzer:
        first, second = (analyzer.analyze(slide) for slide in sorted(slides.iterdir()))
    assert (first.save(out), first.save(out)) == (None, None)
    before = contents(out)
    assert contents(second.save(out)) == before


def test_a_users_own_table_and_page_stay_and_an_edited_table_is_kept(run, slides, out):
    out.mkdir()
    for name in ("slides.csv", "index.html"):
        (out / name).write_text("mine")
    for _ in range(2):
        assert "dbx-edge-index.html and dbx-edge-slides.csv" in run(slides).stderr
    assert {(out / name).read_text() for name in ("slides.csv", "index.html")} == {"mine"}
    (out / "slides.csv").unlink()
    run(slides)
    edited = (out / "slides.csv").read_text().replace(",", ";")
    (out / "slides.csv").write_text(edited)
    run(slides)
    assert [file.read_text() for file in (out / "replaced").iterdir()] == [edited]
    assert len(rows(out)) == 2


def test_a_second_run_is_refused_and_disturbs_nothing(run, slides, out):
    with closing(OutputFolder(out, SILENT)):
        scratch = storage.scratch_in(out)
        scratch.touch()
        done = run(slides)
        assert (done.exit_code, "Another run" in done.stderr, scratch.exists()) == (1, True, True)
    assert run(slides).exit_code == 0


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
@pytest.mark.parametrize("after", [0, 1])
def test_a_folder_that_takes_nothing_stops_the_run_before_the_next_slide_is_scored(
    code, after, run, slides, monkeypatch
):
    scored = []
    do_tasks = Analyzer.do_tasks
    write = Path.write_bytes

    def refuse(path, data):
        if len(scored) >= after and path.parent.name == "out":
            raise OSError(code, os.strerror(code))
        return write(path, data)

    monkeypatch.setattr(Analyzer, "do_tasks", lambda *given: scored.append(1) or do_tasks(*given))
    monkeypatch.setattr(Path, "write_bytes", refuse)
    done = run(slides)
    assert (done.exit_code, len(scored), os.strerror(code) in done.stderr) == (1, after, True)


@pytest.mark.parametrize("text", ['{"format": 7}', '{"accuracy": 1}', "[1]", "<html>", '{"format": 1, "notices": 3}'])
def test_a_foreign_or_newer_summary_is_named_and_left_alone(text, run, slides, out):
    (out / "s0.tif").mkdir(parents=True)
    (out / "s0.tif/summary.json").write_text(text)
    done = run(slides)
    assert (done.exit_code, "s0.tif/summary.json" in done.stderr) == (0, True)
    assert [(file.name, file.read_text()) for file in (out / "s0.tif").iterdir()] == [("summary.json", text)]
    assert [row["status"] for row in rows(out)] == ["complete"] * 2


def test_a_failed_rerun_stays_failed_until_the_slide_is_done_again(run, slides, out):
    run(slides / "s0.tif")
    run(slides / "s0.tif", "--mpp", 5, "--override-mpp")
    (out / "s0.tif/notes.txt").touch()
    run(slides / "s1.tif")
    assert [(row["status"], row["tiles"]) for row in rows(out)] == [("failed", ""), ("complete", "2")]
    assert "done earlier" in run(slides / "s0.tif").stdout
    assert rows(out)[0]["status"] == "complete"


def test_namesakes_are_told_apart_by_path_and_by_title_however_they_are_given(run, slides, out, tmp_path):
    for patient, source in zip(("P1", "P2"), sorted(slides.iterdir()), strict=True):
        (tmp_path / "study" / patient).mkdir(parents=True)
        shutil.copyfile(source, tmp_path / "study" / patient / "患者.tif")
    for inputs in ([tmp_path / "study"], tmp_path.glob("study/*"), tmp_path.glob("study/*/*")):
        run(*inputs)
        assert sorted(row["path"] for row in rows(out)) == ["P1/患者.tif", "P2/患者.tif"]
    titles = {heatmap._printable(heatmap._title(ResultFolder(out / row["folder"]).read())) for row in rows(out)}
    assert len(titles) == 2 and "?" not in "".join(titles)


def test_one_more_slide_reads_no_earlier_result_yet_the_table_follows_the_folder(run, slides, out, monkeypatch):
    run(slides / "s0.tif")
    for number in range(250):
        shutil.copytree(out / "s0.tif", out / f"copy{number}", copy_function=os.link)
    run(slides / "s0.tif")
    read = []
    original = ResultFolder.read
    monkeypatch.setattr(ResultFolder, "read", lambda folder: read.append(folder.path.name) or original(folder))
    shutil.rmtree(out / "copy7")
    run(slides / "s1.tif")
    assert (set(read), len(rows(out))) == ({"s1.tif"}, 251)
    assert (out / "index.html").read_text(encoding="utf-8").count("data:image/jpeg") == 200
    (out / ".dbx-edge.catalogue").write_text("damaged" * 99)
    run(slides / "s1.tif")
    assert len(rows(out)) == 251


def test_a_deleted_scene_keeps_a_row_until_the_last_of_its_file_has_gone(run, slides, out):
    run(slides / "s0.tif")
    summary = json.loads((out / "s0.tif/summary.json").read_bytes())
    scenes = [out / f"s0.tif scene {number}" for number in (1, 2)]
    for scene in scenes:
        scene.mkdir()
        (scene / "summary.json").write_text(json.dumps(summary | {"slide": scene.name}))
    shutil.rmtree(out / "s0.tif")
    with closing(OutputFolder(out, SILENT)) as folder:
        for scene, statuses in zip(scenes, (["failed", "complete"], []), strict=True):
            shutil.rmtree(scene)
            folder.write_tables()
            assert [row["status"] for row in rows(out)] == statuses


def test_a_catalogue_of_version_1_keeps_its_paths_and_figures_but_gives_no_index(out, tmp_path):
    shutil.copytree(ROOT / "tests/released/0.2.0/results", out)
    with closing(sqlite3.connect(out / ".dbx-edge.catalogue")) as catalogue:
        (changed,) = catalogue.execute("SELECT changed FROM slides").fetchone()
    # A checkout gives the folder a new date, for which alone it would be read again.
    os.utime(out / "section.svs", ns=(changed, changed))
    (earlier,) = rows(out)
    (tmp_path / "t.csv").write_text("slide,patient,positive_nodes\nsection,P1,0\n")
    with closing(OutputFolder(out, SILENT)) as folder:
        folder.patients = read_case_table(tmp_path / "t.csv", SILENT)
        folder.write_tables()
    (case,) = folder.cases
    figures = case.slides[0].figures
    assert figures.beds[0].cellularity == pytest.approx(float(earlier["bed_cellularity"]), abs=1e-4)
    assert figures.uncorrected_beds[0].cellularity == pytest.approx(float(earlier["model_bed_cellularity"]), abs=1e-4)
    assert case.index is None
    assert "An earlier release measured it" in case.causes[0]
    assert rows(out)[0]["path"] == "section.svs"
    assert not (out / "replaced").exists()


def test_a_watch_tells_of_a_folder_that_goes_or_cannot_be_listed_and_goes_on(slides, tmp_path, monkeypatch):
    notes = Notes()
    watcher = Watcher([slides], tmp_path / "out", 0, notes)
    scandir = os.scandir
    assert len(watcher.poll()) == 2
    slides.rename(tmp_path / "away")
    assert (watcher.poll(), watcher.poll()) == ([], [])
    (tmp_path / "away").rename(slides)
    (slides / "locked").mkdir()
    shutil.copyfile(slides / "s0.tif", slides / "new.tif")

    def guarded(path):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert [slide.name for slide, _ in watcher.poll()] == ["new.tif"]
    assert [note.code for note in notes.notes] == ["folder-unlisted", "folder-unlisted", "folder-back"]


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_rename_that_is_held_up_is_tried_again_and_the_work_is_never_deleted(refusals, tmp_path, monkeypatch):
    tries = []
    replace = Path.replace

    def held(source, target):
        if len(tries) < refusals:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(storage.time, "sleep", tries.append)
    with (
        pytest.raises(OutputError, match="rename that") if refusals > 9 else nullcontext(),
        new_folder(tmp_path / "b") as new,
    ):
        (new / "work").touch()
    storage.remove_leftovers(tmp_path)
    assert [file.parent for file in tmp_path.glob("*/work")] == [new if refusals > 9 else tmp_path / "b"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("package", ["runtime", "training"])
def test_ctrl_c_while_a_command_loads_is_a_clean_stop(package):
    code = (
        "import os, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "sys.addaudithook(lambda event, what: event == 'import' and what[0] == 'numpy' and os.kill(os.getpid(), 2));"
        f"from dbx_edge.{package}.__main__ import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Stopped.\n")


def test_a_bad_file_keeps_its_row_until_its_folder_is_run_without_it(run, slides, out):
    (slides / "bad.svs").touch()
    run(slides / "bad.svs", slides / "mistyped.svs")
    run(slides / "s0.tif")
    assert [(row["slide"], row["status"]) for row in rows(out)] == [("bad.svs", "failed"), ("s0.tif", "complete")]
    (slides / "bad.svs").unlink()
    run(slides)
    assert [row["status"] for row in rows(out)] == ["complete"] * 2
