import json
import shutil
import threading
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from fastapi.testclient import TestClient

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer, BackendError, InputError, ScanLimits, SlideError
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.cohort import Settings
from dbx_edge.runtime.errors import NotFiniteError
from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import OutputFolder
from dbx_edge.runtime.service import ServiceLimits
from dbx_edge.runtime.service.app import make_app
from dbx_edge.runtime.service.edits import Edit
from dbx_edge.runtime.service.people import account_holder
from dbx_edge.runtime.service.reviews import Reviews
from dbx_edge.runtime.service.scans import Scans
from dbx_edge.runtime.slides import SharedReads, examination, open_slide, shared_reads
from dbx_edge.runtime.slides.readers.tiff_level import TiffLevel
from tests.runtime.cohorts import contents, rows
from tests.samples import change_manifest, corners, invoke, save_tiff, sedeen

PIXELS = np.full((700, 900, 3), 255, np.uint8)
PIXELS[:500, :780] = Phantom(4, even_cellularity=50).render((0, 0), (780, 500), 0.5)
TILINGS = {
    "first": Tiling(),
    "alike": Tiling(),
    "fine/rim": Tiling(size_um=89.6, size_px=224, input_px=224, margin_px=12),
}
FINE = "fine_rim"


@pytest.fixture(scope="module")
def bundles(exported, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    return [
        change_manifest(shutil.copytree(exported, folder / str(number)), name=name, tiling=tiling).folder
        for number, (name, tiling) in enumerate(TILINGS.items())
    ]


@pytest.fixture(scope="module")
def together(bundles):
    with Analyzer(bundles, "cpu", precision="fp32") as analyzer:
        yield analyzer


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return save_tiff(tmp_path_factory.mktemp("slides") / "a.tif", PIXELS)


@pytest.fixture
def only(together, monkeypatch):
    """`only(*names)` leaves the analyzer, and the commands, with these models. Loading them anew would take seconds."""
    loaded = together.models

    def keep(*names):
        monkeypatch.setattr(together, "models", {name: loaded[name] for name in names})
        monkeypatch.setattr(together, "_first", loaded[names[0]])
        return together

    monkeypatch.setattr(Settings, "load", lambda *_: together)
    monkeypatch.setattr(together, "_close_models", lambda: None)
    return keep


@pytest.fixture
def run(only, file, tmp_path):
    def run(names, *more, slides=file, exit_code=0):
        only(*names)
        done = invoke(main, slides, "-o", tmp_path / "out", *["--model", "cells"] * len(names), *more)
        assert done.exit_code == exit_code, done.output
        return done

    return run


@pytest.fixture
def decoded(monkeypatch):
    counts = Counter()
    decode = TiffLevel._decode
    monkeypatch.setattr(TiffLevel, "_decode", lambda level, index: counts.update([index]) or decode(level, index))
    return counts


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("dbx-scan-", "dbx-scorer"))]


def scanned(analyzer, pixels=PIXELS, mpp=0.5, **options):
    with analyzer.scan(pixels.shape[1::-1], mpp, name="a.tif", limits=ScanLimits(0.1), **options) as scan:
        for y in np.random.default_rng(0).permutation(range(0, len(pixels), 90)):
            scan.push(pixels[y : y + 90], 0, y)
    return scan.result


def fail(analyzer, name, monkeypatch, error):
    def broken(*_):
        raise error

    monkeypatch.setattr(analyzer.models[name].fast.scorer._backend, "submit", broken)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_each_models_files_are_those_of_its_own_run(together, only, file, tmp_path):
    together.analyze(file, embeddings=True).save(tmp_path / "all")
    saved = contents(tmp_path / "all")
    for name in ("alike", FINE):
        only(name).analyze(file, embeddings=True).save(tmp_path / name)
        alone = contents(tmp_path / name)
        assert "embeddings.h5" in alone
        assert {key: saved.pop(f"models/{name}/{key}") for key in alone} == alone
        assert f'href="models/{name}/report.html"'.encode() in saved["report.html"]
    only("first").analyze(file, embeddings=True).save(tmp_path / "all")
    alone = contents(tmp_path / "all")
    assert {key for key in saved if saved[key] != alone[key]} == {"report.html", "summary.json"}
    assert {key.split("/")[2] for key in alone if "models" in key} == {"alike~1", f"{FINE}~1"}


def test_files_and_scans_give_each_model_its_own_answers_within_an_outline(together, only, file, tmp_path):
    roi = tmp_path / "roi.xml"
    roi.write_text(sedeen([("polygon", "Tumour bed", corners(300, 20, 300, 150))]))
    joint = [together.analyze(file, roi=roi), scanned(together, roi=roi)]
    for name in ("first", "alike", FINE):
        alone = only(name).analyze(file, roi=roi)
        assert alone.scored
        for result in joint:
            own = result if name == "first" else result.models[name]
            assert own.scored == alone.scored
            np.testing.assert_allclose(own.probabilities, alone.probabilities, atol=1e-6)


@pytest.mark.parametrize("memory_bytes", [shared_reads.MEMORY_BYTES, 0])
def test_pixels_are_decoded_once_and_alike_tiles_checked_once(memory_bytes, together, file, decoded, monkeypatch):
    checked = []
    see = examination.see
    monkeypatch.setattr(examination, "see", lambda views: checked.append(len(views)) or see(views))
    monkeypatch.setattr(shared_reads, "MEMORY_BYTES", memory_bytes)
    result = together.analyze(file)
    assert decoded == dict.fromkeys(range(12), 1)
    assert sum(checked) == len(result.grid) + len(result.models[FINE].grid)
    if memory_bytes:
        checked.clear()
        scanned(together)
        assert sum(checked) == len(result.grid) + len(result.models[FINE].grid)


def test_what_is_kept_for_another_model_is_a_few_rows_however_long_the_slide(together, tmp_path, decoded, monkeypatch):
    held = []
    release = SharedReads.release
    monkeypatch.setattr(SharedReads, "release", lambda own, step: held.append(len(own._blocks)) or release(own, step))
    monkeypatch.setattr(together, "_readers", 1)
    together.analyze(save_tiff(tmp_path / "a.tif", np.full((256 * 24, 256 * 4, 3), 255, np.uint8)))
    assert decoded == dict.fromkeys(range(96), 1)
    assert max(held) <= 48


@pytest.mark.parametrize("name", ["own.tif", "section.svs"])
def test_shared_blocks_give_the_readers_very_pixels_at_every_level(name, slide, tmp_path):
    path = slide if name == slide.name else save_tiff(tmp_path / name, PIXELS[:699, :899], levels=(1, 2))
    with closing(open_slide(path)) as plain, closing(SharedReads(open_slide(path))) as shared:
        shared.keep_until(lambda *_: 1)
        for level in range(len(plain.downsamples)):
            for origin_px in ((0, 0), (333, 257), (512, 480), (plain.size_px[0] - 80, plain.size_px[1] - 48)):
                region = (origin_px, level, (300, 200))
                np.testing.assert_array_equal(shared.read(*region), plain.read(*region))


@pytest.mark.parametrize("failing", ["alike", FINE])
def test_another_models_failure_is_told_and_costs_no_other_result(failing, together, file, monkeypatch):
    fail(together, failing, monkeypatch, BackendError("The card fell off the bus."))
    for result in (together.analyze(file), scanned(together)):
        assert (result.status, set(result.models)) == ("complete", {"alike", FINE} - {failing})
        assert result.summary()["models"][failing] == {"status": "failed", "cause": "The card fell off the bus."}
        assert "model-failed" in [notice.code for notice in result.notices]
        with pytest.raises(KeyError, match="fell off"):
            result.models[failing]


def test_the_first_models_failure_is_the_slides(together, file, monkeypatch):
    fail(together, "first", monkeypatch, BackendError("The card fell off the bus."))
    with pytest.raises(BackendError):
        together.analyze(file)
    with pytest.raises(BackendError):
        scanned(together)


def test_two_models_of_one_name_are_refused_before_either_loads(bundles, file, tmp_path):
    namesake = change_manifest(shutil.copytree(bundles[1], tmp_path / "b"), name="FIRST").folder
    with pytest.raises(InputError, match="both named"):
        Analyzer([bundles[0], namesake])
    done = invoke(main, file, "--model", "cells", "--model", "cells", "-o", tmp_path / "out")
    assert (done.exit_code, "both named cells" in done.stderr) == (1, True)


def test_a_rerun_scores_only_the_added_model_and_keeps_what_it_replaces(run, together, tmp_path, monkeypatch, decoded):
    folder = tmp_path / "out/a.tif"
    run(["first"])
    before = contents(folder)
    with monkeypatch.context() as patch:
        fail(together, "first", patch, AssertionError())
        assert f"{FINE}: complete" in run(["first", FINE]).stdout
    after = contents(folder)
    assert {key for key in before if before[key] != after[key]} == {"report.html", "summary.json"}
    assert rows(tmp_path / "out")[0][f"status_{FINE}"] == "complete"
    assert b'href="../../../index.html"' in after[f"models/{FINE}/report.html"]
    decoded.clear()
    assert "done earlier" in run(["first", FINE]).stdout
    run(["first"])
    assert (contents(folder), decoded, (tmp_path / "out/replaced").exists()) == (after, {}, False)
    run(["first", FINE], "--mpp", 0.45, "--override-mpp")
    assert summary(folder / "models" / FINE)["mpp"] == 0.45
    assert summary(tmp_path / f"out/replaced/a.tif~models/{FINE}~1")["mpp"] == 0.5


def test_a_slide_that_another_model_refuses_keeps_its_result_and_the_run_says_so(run, only, tmp_path):
    coarse = save_tiff(tmp_path / "coarse.tif", PIXELS[:256:2, :512:2], (1, 1))
    done = run(["first", FINE], slides=coarse, exit_code=1)
    assert f"The model {FINE} gave no result. coarse.tif has 1 µm pixels" in done.stderr
    row = rows(tmp_path / "out")[0]
    assert (row["status"], row[f"status_{FINE}"]) == ("complete", "failed")
    assert "too coarse" in (tmp_path / "out/coarse.tif/report.html").read_text()
    assert isinstance(scanned(only("first", FINE), PIXELS[:128], 1).models.failures[FINE], SlideError)


def test_a_failed_model_is_tried_again_and_does_not_hold_back_the_next(run, together, tmp_path, monkeypatch):
    folder = tmp_path / "out/a.tif"
    with monkeypatch.context() as patch:
        fail(together, "alike", patch, NotFiniteError("NaN."))
        run(["first"])
        run(["first", "alike", FINE], exit_code=1)
    assert {name: own["status"] for name, own in summary(folder)["models"].items()} == {
        "alike": "failed",
        FINE: "complete",
    }
    run(["first", "alike", FINE])
    assert "model-failed" not in summary(folder)["notice_codes"]


def test_a_review_keeps_the_links_and_corrects_only_the_first_model(run, file, tmp_path):
    folder = tmp_path / "out/a.tif"
    run(["first", FINE])
    with closing(OutputFolder(folder.parent, SILENT)) as out, closing(Reviews([file.parent], out, SILENT)) as reviews:
        edit = Edit(stroke={"tool": "healthy", "points": corners(0, 0, 300, 300)})
        reviews.get("a.tif").edit(edit, account_holder())
    assert "done earlier" in run(["first", FINE]).stdout
    assert (list(summary(folder)["models"]), summary(folder)["corrections"]["areas"]) == ([FINE], 1)
    assert summary(folder / "models" / FINE)["corrections"] is None


def test_the_service_saves_and_serves_every_models_result(together, tmp_path, monkeypatch):
    fail(together, "alike", monkeypatch, NotFiniteError("NaN."))
    with closing(OutputFolder(tmp_path, SILENT)) as out, closing(Reviews([], out, SILENT)) as reviews:
        scans = Scans(together, out, ServiceLimits())
        http = TestClient(make_app(scans, reviews, "t"), "http://127.0.0.1", headers={"Authorization": "Bearer t"})
        assert [own["name"] for own in http.get("/health").json()["other_models"]] == ["alike", "fine/rim"]
        scan = "/scans/" + http.post("/scans", json={"name": "a", "size": [900, 256], "mpp": 0.5}).json()["id"]
        http.put(f"{scan}/pixels?x=0&y=0&width=900&height=256&format=rgb8", content=PIXELS[:256].tobytes())
        assert http.get(f"{scan}/models/{FINE}").json()["code"] == "scan-open"
        assert http.post(f"{scan}/finish").json()["models"][FINE]["status"] == "complete"
        folder = f"a/models/{FINE}"
        assert http.get(f"{scan}/models/{FINE}").json() == summary(tmp_path / folder) | {"folder": folder}
        assert http.get(f"/{folder}/report.html").content == (tmp_path / folder / "report.html").read_bytes()
        assert [http.get(f"{scan}/models/{name}").json()["code"] for name in ("alike", "other")] == [
            "model-failed",
            "no-such-model",
        ]
        assert http.get(f"/{folder}/scores.npz").status_code == 404
        scans.stop()
