"""The audit on scripted models, whose tiles are row numbers of a table, and then on real bundles."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer, ScanLimits
from dbx_edge.runtime.arrays import softmax
from dbx_edge.runtime.bundle.schema import PAPER_CLASSES, TileClass
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.kinds import Answers, cellularity
from dbx_edge.runtime.scoring import FirstPass, LoadedModels, SlideWeights, conclude_audit
from dbx_edge.runtime.scoring.loaded_models import Loaded
from dbx_edge.runtime.stream.held_tiles import HeldTiles
from tests.runtime.cohorts import rows
from tests.samples import PUBLIC_DATA, invoke, needs_public_data, save_tiff

VALUES = np.array([tile_class.cellularity for tile_class in PAPER_CLASSES], np.float32)


def shares(percents):
    return np.stack([np.interp(percents, VALUES, row) for row in np.eye(4)], axis=1).astype(np.float32)


class Scripted:
    batch_size = 512

    def __init__(self, answers):
        self.answers = answers
        self.asked = 0

    def batches(self, tiles, embeds=False):
        if tiles := list(tiles):
            self.asked += len(tiles)
            yield [key for key, _ in tiles], self.answers.rows([int(pixels) for _, pixels in tiles])

    def score(self, tiles, deliver, embeds=False):
        for indices, answers in self.batches(tiles):
            deliver(indices, answers)


class Slide:
    """Its bed is the first third of its tiles."""

    def __init__(self, count):
        self.percents = np.zeros(count)
        self.classes = np.zeros(count, int)
        self.all = np.full(count, 1 / count)
        self.bed = (np.arange(count) < count // 3) / (count // 3)

    def tiles(self, indices):
        return ((index, index) for index in indices)

    def rescore(self, tiles, score):
        score(tiles, self.revise)

    def revise(self, indices, answers):
        self.classes[list(indices)] = answers.probabilities.argmax(axis=1)
        self.percents[list(indices)] = 100 if answers.cellularity is None else answers.cellularity

    def weights(self):
        return SlideWeights(self.all, self.bed, bool(np.sum(self.percents > 30) >= 4))


def audited(fast, exact, as_student=True):
    return audited_by_class(shares(fast), shares(exact), PAPER_CLASSES, as_student)


def audited_by_class(fast, exact, classes, as_student=True):
    """The slide, its audit, and the share of its tiles that the reference scored."""
    ours, reference = (
        Loaded(SimpleNamespace(path=None), Scripted(Answers(table, cellularity(classes, table))))
        for table in (fast, exact)
    )

    def batches(tiles):
        for batch, answers in ours.scorer.batches((tile, tile[1]) for tile in tiles):
            yield batch, answers, answers.probabilities

    manifest = SimpleNamespace(classes=classes, has_cellularity=classes is PAPER_CLASSES, outputs=())
    kinds = SimpleNamespace(example=ours.scorer.answers, differences=lambda *_: {}, faults=lambda _: [])
    student = SimpleNamespace(manifest=manifest, path=None, shares_classes=False, batches=batches)
    models = LoadedModels(
        manifest, kinds, reference if as_student else ours, reference, student if as_student else None
    )
    slide = Slide(len(exact))
    first_pass = FirstPass(models, len(exact))
    first_pass.score(slide.tiles(range(len(exact))), slide.revise)
    audit = conclude_audit(first_pass.ledger, slide, np.ones(len(exact), bool))
    return slide, audit, reference.scorer.asked / len(exact)


def coverage(fast, exact, count, trials, as_student=True):
    """How often the slide's and the bed's intervals hold, over slides drawn from these pairs of scores."""
    rng, held = np.random.default_rng(0), []
    for _ in range(trials):
        drawn = rng.integers(len(exact), size=count)
        slide, audit, _ = audited(fast[drawn], exact[drawn], as_student)
        for weights in (slide.all, slide.bed):
            low, high = audit.cellularity_errors.interval(weights @ slide.percents, weights)
            assert high - low <= 2
            held.append(low - 1e-4 <= weights @ (shares(exact[drawn]) @ VALUES) <= high + 1e-4)
    print(count, rates := np.reshape(held, (-1, 2)).mean(axis=0))  # noqa: T201 - the figures in the docs
    return rates


def skewed(kind, count=20_000):
    rng = np.random.default_rng(1)
    exact = 85 * rng.beta(0.3, 1.5, count)
    errors = {
        "noise": rng.normal(0, 10, count),
        "long tail": -rng.lognormal(0.5, 1.3, count),
        "rare misses": -exact * (rng.random(count) < 0.02),
        "rare false alarms": 85 * (rng.random(count) < 0.005),
    }
    return np.clip(exact + errors[kind], 0, 85), exact


@pytest.mark.parametrize("trials", [100, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["noise", "long tail", "rare misses", "rare false alarms"])
def test_the_intervals_hold_on_skewed_scores(kind, trials):
    assert coverage(*skewed(kind), 3000, trials).min() >= 0.94


@pytest.mark.parametrize("kind", ["noise", "long tail"])
def test_the_sample_also_gives_intervals_for_outlines_that_are_drawn_later(kind):
    (fast, exact), rng, held = skewed(kind, 3000), np.random.default_rng(0), []
    slide, audit, _ = audited(fast, exact)
    for size in rng.integers(5, 2000, 300):
        weights = np.isin(np.arange(3000), rng.permutation(3000)[:size]) / size
        low, high = audit.cellularity_errors.interval(weights @ slide.percents, weights)
        held.append(low <= weights @ (shares(exact) @ VALUES) <= high)
    assert np.mean(held) >= 0.94


@pytest.mark.slow
@needs_public_data
@pytest.mark.parametrize("name", ["C2.jpg", "C4.jpg"])
def test_the_intervals_hold_on_the_scores_of_real_sections(name, once):
    from dbx_edge.export.exporter import export

    def scores(*bundle, **request):
        with Analyzer(*bundle, audit=False, **request) as analyzer:
            result = analyzer.analyze(PUBLIC_DATA / "sections" / name, mpp=0.69)
        return dict(zip(result.scored, np.minimum(result.cellularity, 85), strict=True))

    found = scores(), scores(precision="fp32"), scores(once("starter", lambda folder: export("starter", folder)))
    int8, fp32, teacher = np.array([[held[i] for held in found] for i in found[0].keys() & found[2].keys()]).T
    for count, trials in ((len(int8), 1000), (13_733, 200)):
        assert coverage(int8, teacher, count, trials).min() >= 0.94
        assert coverage(int8, fp32, count, trials, as_student=False).min() >= 0.94


PLAIN_CLASSES = tuple(TileClass(name=name) for name in ("stroma", "fat", "tumour"))


def plain_pair(seed, noise):
    """A student's and a teacher's probabilities for 8,000 tiles, about 8% of which are of the last class."""
    rng = np.random.default_rng(seed)
    logits = rng.normal((2, 0, -3), 3, (8000, 3)).astype(np.float32)
    return softmax(logits + rng.normal((0, 1, -1), noise, logits.shape)), softmax(logits)


def test_without_cellularity_the_intervals_hold_each_classes_share_and_the_teacher_sees_few_tiles():
    held = []
    for seed in range(20):
        student, teacher = plain_pair(seed, noise=0.5)
        slide, audit, share = audited_by_class(student, teacher, PLAIN_CLASSES)
        assert (audit.faults, share < 0.5) == ((), True)
        for number, errors in enumerate(audit.class_errors):
            low, high = errors.interval(100 * np.mean(slide.classes == number), slide.all)
            assert high - low <= 2
            held.append(low <= 100 * np.mean(teacher.argmax(axis=1) == number) <= high)
    assert np.mean(held) >= 0.94


def test_without_cellularity_a_student_that_knows_nothing_leaves_the_slide_to_its_teacher():
    _, teacher = plain_pair(0, noise=0)
    slide, audit, _ = audited_by_class(np.full_like(teacher, 1 / 3), teacher, PLAIN_CLASSES)
    assert audit.is_all_reference
    assert (slide.classes == teacher.argmax(axis=1)).all()


def test_a_small_focus_that_the_student_is_blind_to_is_found():
    exact = np.zeros(5000)
    for start in (100, 2000, 4500):
        exact[:], exact[start : start + 5] = 0, 70
        slide, audit, _ = audited(np.zeros(5000), exact)
        np.testing.assert_allclose(slide.percents, exact, atol=1e-3)
        assert (audit.is_all_reference, audit.by_student.any()) == (True, False)


def test_a_faithful_precision_costs_a_section_about_one_tile_in_a_hundred():
    _, exact = skewed("noise", 13_733)
    _, audit, share = audited(exact + np.random.default_rng(0).normal(0, 0.1, len(exact)), exact, as_student=False)
    assert (audit.faults, share < 0.025) == ((), True)


@given(st.lists(st.integers(0, 19)), st.integers(1, 10), st.booleans())
def test_a_scan_holds_the_latest_pixels_of_the_tiles_with_the_lowest_keys(tmp_path_factory, order, room, spools):
    keys, spool = np.random.default_rng(0).random(20), tmp_path_factory.getbasetemp() if spools else None
    held, latest = HeldTiles(keys, (1, 1, 3), 3 * room, spool), {}
    for turn, index in enumerate(order):
        held.put(index, np.full((1, 1, 3), turn, np.uint8))
        latest[index] = turn
    expected = sorted(latest, key=keys.__getitem__)[: None if spools else room]
    assert {index: pixels[0, 0, 0] for index, pixels in held.tiles(range(20))} == {i: latest[i] for i in expected}
    held.discard()


USUAL = Phantom(3, even_cellularity=50).render((0, 0), (2048, 2048), 0.5)
BLUER = (USUAL * (0.8, 0.95, 1)).astype(np.uint8)


@pytest.fixture
def misled(calibrated, monkeypatch):
    """Its INT8 is turned round on tiles that are bluer than usual."""
    with Analyzer(calibrated, "cpu", backend="openvino", precision="int8") as analyzer:
        sound, limit = analyzer._scorer._backend._infer, 0.9 * USUAL[..., 0].mean()

        def infer(tiles, wanted):
            return {name: (1 if tiles[..., 0].mean() > limit else -1) * v for name, v in sound(tiles, wanted).items()}

        monkeypatch.setattr(analyzer._scorer._backend, "_infer", infer)
        yield analyzer


def test_int8_that_is_wrong_for_one_stain_is_dropped_for_that_slide_alone(misled, calibrated, tmp_path):
    files = [save_tiff(tmp_path / f"{n}.tif", pixels, (0.5, 0.5)) for n, pixels in enumerate((BLUER, USUAL))]
    wrong, usual = map(misled.analyze, files)
    with Analyzer(calibrated, "cpu", precision="fp32") as reference:
        exact = reference.analyze(files[0])
    np.testing.assert_allclose(wrong.probabilities, exact.probabilities, atol=1e-4)
    summary = wrong.summary()
    assert (summary["precision"], summary["status"], exact.summary()["audit"]) == ("fp32", "complete", None)
    assert "precision-dropped" in summary["notice_codes"]
    assert (usual.summary()["precision"], usual.summary()["audit"]["reference"]) == ("int8", "fp32")


@pytest.mark.parametrize(
    ("audit_mb", "spools", "status"), [(192, False, "complete"), (4, True, "complete"), (4, False, "partial")]
)
def test_a_scan_is_scored_again_if_it_still_holds_its_tiles_and_else_is_partial(
    audit_mb, spools, status, misled, tmp_path
):
    with misled.scan(
        (2048, 2048), 0.5, limits=ScanLimits(audit_mb=audit_mb, spool=tmp_path if spools else None)
    ) as scan:
        scan.push(BLUER, 0, 0)
    summary = scan.result.summary()
    assert (summary["status"], scan.backlog.scored) == (status, 64)
    assert summary["notice_codes"][0] == ("precision-dropped" if status == "complete" else "precision-flagged")


def test_the_audit_is_on_by_default_and_a_result_without_it_says_so(calibrated, tmp_path):
    slide, out = save_tiff(tmp_path / "a.tif", USUAL, (0.5, 0.5)), tmp_path / "out"
    invoke(main, slide, "--model", calibrated, "-o", out, "--no-audit")
    assert (rows(out)[0]["audit_tiles"], "not compared" in (out / "a.tif/report.html").read_text()) == ("", True)
    invoke(main, slide, "--model", calibrated, "-o", out)
    low, mean, high = (float(rows(out)[0][f"mean_cellularity{end}"]) for end in ("_low", "", "_high"))
    assert low <= mean <= high <= low + 2
