"""How the gate and the audit judge a faster precision's maps and points."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import f1_score

from dbx_edge.runtime.bundle import Bundle, Output, TileClass
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.scoring.agreement import answer_faults, compare
from dbx_edge.runtime.scoring.audit.ledger import Ledger

CLASSES = ("other", "tumour", "mitosis")
TISSUE = Output(name="tissue", kind="map", shape=(3, 32, 32), classes=CLASSES)
NUCLEI = Output(name="nuclei", kind="points", shape=(2, 32, 32), classes=("a", "b"))


@pytest.fixture(scope="module")
def manifest():
    built_in = Bundle.built_in().manifest
    graph = built_in.graphs[0].model_copy(update={"outputs": (TISSUE, NUCLEI)})
    return built_in.model_copy(update={"graphs": (graph,), "classes": tuple(TileClass(name=own) for own in CLASSES)})


def answers(manifest, labels, places=()):
    heat = np.zeros((len(labels), *NUCLEI.shape), np.float32)
    for channel, y, x in places:
        heat[:, channel, y, x] = 1
    return Kinds(manifest).read({"tissue": np.eye(3, dtype=np.float32)[labels].transpose(0, 3, 1, 2), "nuclei": heat})


def labels_of(tiles, shares=(0.7, 0.3, 0)):
    return np.random.default_rng(0).choice(3, (tiles, 32, 32), p=shares)


def judged(manifest, fast, exact):
    figures = compare(fast, exact, Kinds(manifest))
    return figures, answer_faults(Kinds(manifest), figures)


def test_a_map_that_keeps_its_shares_but_not_its_places_fails_by_each_classs_dice(manifest):
    exact = labels_of(20)
    fast = exact.copy()
    fast[:, :8] = exact[:, :8, ::-1]
    figures, faults = judged(manifest, answers(manifest, fast), answers(manifest, exact))
    assert figures.probability_difference == 0
    dice = [figures.get(f"dice_tissue_{name}") for name in CLASSES[:2]]
    assert dice == pytest.approx(f1_score(exact.ravel(), fast.ravel(), average=None))
    assert [fault.split(" in the map")[0] for fault in faults] == ["the Dice of other", "the Dice of tumour"]


@pytest.mark.parametrize(("share", "fails"), [(0.0005, False), (0.01, True)])
def test_a_lost_class_fails_unless_it_was_only_a_few_pixels(manifest, share, fails):
    exact = labels_of(20, (0.7 - share, 0.3, share))
    _, faults = judged(manifest, answers(manifest, exact % 2), answers(manifest, exact))
    assert faults == ["the Dice of mitosis in the map tissue is 0.000, below 0.97"] * fails


def test_points_match_only_within_reach_and_of_one_class(manifest):
    labels = labels_of(20)
    exact = answers(manifest, labels, [(0, 4, 4), (0, 4, 14), (1, 14, 4), (1, 14, 14)])
    near = answers(manifest, labels, [(0, 5, 5), (0, 4, 14), (1, 14, 4), (1, 14, 14)])
    astray = answers(manifest, labels, [(0, 5, 5), (0, 4, 18), (0, 14, 4), (1, 14, 14), (1, 24, 24)])
    assert judged(manifest, near, exact)[1] == []
    figures, faults = judged(manifest, astray, exact)
    assert figures.get("f_points") == pytest.approx(2 * 2 / (4 + 5))
    assert faults == ["the F of the points is 0.444, below 0.95"]


def test_peaks_two_pixels_apart_are_two_cells_in_a_coarse_heat_map(manifest):
    (cells,) = answers(manifest, labels_of(1), [(0, 4, 4), (0, 4, 6)]).cells
    assert (32 * cells["x"]).tolist() == [4.5, 6.5]


def test_the_audit_judges_its_sample_by_dice_and_f_however_many_tiles_came_after_it(manifest):
    exact = labels_of(1500)
    fast = answers(manifest, exact[:, :, ::-1], [(0, 4, 4)])

    def score(tiles, deliver):
        deliver(tiles, answers(manifest, exact[tiles], [(0, 20, 20)]))

    reference = SimpleNamespace(scorer=SimpleNamespace(score=score))
    models = SimpleNamespace(manifest=manifest, kinds=Kinds(manifest), student=None, reference=reference)
    ledger = Ledger(models, len(exact), embeds=False)
    ledger.add_estimates(range(len(exact)), fast)
    ledger.check(np.argsort(ledger.keys)[:100].tolist())
    assert ledger.figures(ledger.is_checked).get("points") == 100
    assert [fault.split(" of ")[0] for fault in ledger.broken_limits()] == ["the Dice", "the Dice", "the F"]
