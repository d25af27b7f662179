"""The cascade's logic on scripted models, and then on real bundles."""

import csv
import json
import queue
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.calibration.screen import calibrate_screen
from dbx_edge.runtime import Analyzer, BundleError
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.bundle.manifest import Fusion
from dbx_edge.runtime.bundle.schema import PAPER_CLASSES
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.scoring import cascade
from dbx_edge.runtime.scoring.cascade import Cascade, Screen
from dbx_edge.runtime.scoring.scorer import Scorer
from tests.samples import Notes, change_manifest, change_weights, invoke, with_record

MANIFEST = SimpleNamespace(fusion=Fusion(graphs=("logits",), temperature=1), classes=PAPER_CLASSES)


class Scripted:
    """A backend whose tiles are row numbers of a table of probabilities."""

    batch_size = 8

    def __init__(self, probabilities):
        self.logits, self.batches = np.log(np.array(probabilities, np.float32)), []

    def submit(self, tiles, wanted):
        self.batches.append(tiles.tolist())
        return SimpleNamespace(result=lambda: {"logits": self.logits[tiles]}, cancel=lambda: None)


def run(students, teachers):
    student, teacher, delivered = Scripted(students), Scripted(teachers), []
    pair = Cascade(Scorer(MANIFEST, None, teacher), Screen(MANIFEST, None, None, 0.5, Scorer(MANIFEST, None, student)))
    tiles = ((n, np.array(n)) for n in range(len(students)))
    pair.score(tiles, lambda indices, answers: delivered.extend(zip(indices, answers.probabilities, strict=True)))
    indices, probabilities = zip(*sorted(delivered, key=lambda row: row[0]), strict=True)
    assert indices == tuple(range(len(students)))
    return pair, student, teacher, np.array(probabilities)


SURE, NEARLY, UNSURE, OTHER = (
    [0.85, 0.05, 0.05, 0.05],
    [0.84, 0.06, 0.05, 0.05],
    [0.4, 0.3, 0.2, 0.1],
    [0.05] * 3 + [0.85],
)


@given(st.lists(st.booleans(), min_size=1, max_size=120))
def test_each_tile_is_answered_once_and_the_doubtful_by_the_teacher_in_full_batches(sure):
    pair, _, teacher, answers = run([SURE if s else UNSURE for s in sure], [NEARLY] * len(sure))
    by_student = pair.screening().by_student
    assert all(sure[tile] for tile in by_student)
    np.testing.assert_allclose(answers, [SURE if n in by_student else NEARLY for n in range(len(sure))], atol=1e-6)
    assert {len(batch) for batch in teacher.batches[:-1]} <= {8}
    assert not pair.distrusted


def test_the_audit_is_seeded_small_and_goes_on_to_the_end():
    (pair, _, teacher, _), (_, _, again, _) = (run([SURE] * 5000, [NEARLY] * 5000) for _ in range(2))
    assert teacher.batches == again.batches
    assert 0.015 < pair.screening().audited / 5000 < 0.03
    assert teacher.batches[-1][-1] > 4500


@pytest.mark.parametrize("teachers", [OTHER, [0.6, 0.05, 0.05, 0.3]], ids=["another class", "another cellularity"])
def test_a_student_that_is_confidently_wrong_is_stopped(teachers):
    pair, student, _, answers = run([SURE] * 2000, [teachers] * 2000)
    assert pair.screening().flagged
    assert sum(map(len, student.batches)) < 400
    np.testing.assert_allclose(answers[400:], [teachers] * 1600, atol=1e-6)
    assert pair.withdraw() and not pair.screening().flagged


@given(audited=st.integers(1, 3000), share=st.floats(0, 1))
def test_the_audits_test_is_the_binomial_one(audited, share):
    disagreed = max(1, int(share * audited))
    assert cascade._chance_of_so_many(disagreed, audited) == pytest.approx(
        binom.sf(disagreed - 1, audited, 0.02), abs=1e-9
    )


@pytest.fixture
def contrary(twin, tmp_path):
    """With its logits turned round, and sure of all that it says."""
    folder = shutil.copytree(twin, tmp_path / "contrary")
    for variant in ("fp32", "fp16"):
        change_weights(folder, variant, "knowledge_block", "8/", np.negative)
    with np.load(folder / "probes.npz") as probes:
        np.savez(folder / "probes.npz", **(dict(probes) | {"knowledge_block": -probes["knowledge_block"]}))
    change_manifest(folder, files={k: v for k, v in Bundle.open(folder).manifest.files.items() if k != "probes.npz"})
    return with_record(folder, threshold=0.0)


def test_results_say_who_scored_each_tile_and_are_not_taken_for_the_teachers(exported, twin, slide, tmp_path):
    for screen in ((), ("--screen", twin)):
        assert "done earlier" not in invoke(main, slide, "--model", exported, "-o", tmp_path, *screen).stdout
    rows = list(csv.DictReader((tmp_path / slide.name / "tiles.csv").read_text().splitlines()))
    summary = json.loads((tmp_path / slide.name / "summary.json").read_text())
    scorers = [row["scored_by"] for row in rows]
    assert 0 < scorers.count("student") == summary["screen"]["student_tiles"] < len(rows)
    assert f",twin,{scorers.count('student')},inconclusive" in (tmp_path / "slides.csv").read_text()
    assert any("not proven" in notice and "phantoms" in notice for notice in summary["notices"])


def test_a_distrusted_student_leaves_no_score_in_a_file(exported, contrary, slide):
    notes = Notes()
    with Analyzer(exported, "cpu") as alone, Analyzer(exported, "cpu", screen=contrary, reporter=notes) as pair:
        expected, result = alone.analyze(slide), pair.analyze(slide)
        np.testing.assert_array_equal(result.probabilities, expected.probabilities)
        assert (result.screening.distrusted, result.flagged, result.by_student.any()) == (True, False, False)
        assert notes.notes[-1].code == "student-distrusted"


def test_a_scan_whose_later_tissue_misleads_the_student_is_flagged(exported, twin, monkeypatch):
    """The student is right on the first tiles, and wrong on the darker ones that follow. By then it is too late."""
    pale, dark = (Phantom(1, even_cellularity=share).render((0, 0), (256, 256), 0.5) for share in (0, 95))
    scored, limit = queue.SimpleQueue(), (pale.mean() + dark.mean()) / 2
    with Analyzer(exported, "cpu", backend="openvino", screen=twin) as pair:
        backend = pair.screen.scorer._backend
        sound = backend._infer

        def misled(tiles, wanted):
            return {
                name: logits * (20 if tiles.mean() > limit else -20) for name, logits in sound(tiles, wanted).items()
            }

        monkeypatch.setattr(backend, "_infer", misled)
        with pair.scan((256 * 60, 256), 0.5, on_scores=scored.put) as scan:
            for column in range(60):
                scan.push(pale if column < 8 else dark, 256 * column, 0)
                scored.get(timeout=60)
    summary = scan.result.summary()
    assert (scan.result.flagged, summary["notice_codes"][0], summary["tiles"]) == (True, "student-flagged", 60)
    assert 0 < summary["screen"]["student_tiles"] < 60
    assert not scan.result.by_student[-1]


def test_a_pass_does_not_hold_once_the_teacher_runs_in_another_precision_or_on_other_graphs(
    int8_bundle, twin, slide, tmp_path, monkeypatch
):
    def verdict(**request):
        with Analyzer(int8_bundle, "cpu", screen=student, **request) as analyzer:
            return analyzer.screen.record.verdict, " ".join(analyzer.screen.record.reasons)

    monkeypatch.setattr("dbx_edge.calibration.screen.MIN_SPEEDUP", 0)
    calibrate_screen(student := shutil.copytree(twin, tmp_path / "student"), int8_bundle, [slide])
    with_record(student, verdict="passed", reasons=(), threshold=0.5)
    assert verdict() == ("passed", "")
    status, reason = verdict(precision="fp32")
    assert (status, "the teacher runs as openvino fp32" in reason) == ("inconclusive", True)
    change_weights(int8_bundle, "int8", "vision", "Gemm", lambda weights: weights * 1.001)
    assert verdict() == ("inconclusive", "the student or the teacher has changed since the threshold was found")


def test_a_demonstration_student_is_marked_on_the_cohorts_page(bundle, twin, slide, tmp_path):
    change_manifest(bundle, status="trained")
    for screen, is_marked in (((), False), (("--screen", twin), True)):
        invoke(main, slide, "--model", bundle, "-o", tmp_path / "out", *screen)
        assert ("Demonstration model" in (tmp_path / "out/index.html").read_text()) == is_marked


def test_a_student_that_cannot_help_says_so_and_one_without_a_threshold_is_refused(exported, twin, slide, tmp_path):
    student = shutil.copytree(twin, tmp_path / "student")
    assert calibrate_screen(student, exported, [slide]).figures.teacher_share == 0
    with_record(student, threshold=None)
    with Analyzer(exported, "cpu", screen=student, reporter=(notes := Notes())) as analyzer:
        assert analyzer.analyze(slide).screening is None
    assert "the teacher runs alone" in notes.notes[0]
    with_record(student, temperatures=(1, 9))
    with pytest.raises(BundleError, match=r"dbx-calibrate .* --teacher"):
        Analyzer(exported, "cpu", screen=student)
    assert "PROBLEM  Student" in invoke(main, "--check", "--model", exported, "--screen", student).stdout
    with pytest.raises(BundleError, match="Swap the two"):
        Analyzer(twin, "cpu", screen=exported)
