import numpy as np
import pytest

from dbx_edge.calibration.threshold import PairAnswers, pick_threshold
from dbx_edge.runtime.bundle.schema import TileClass

PLAIN = [TileClass(name="a"), TileClass(name="b")]
GRADED = [TileClass(name="a", cellularity=0), TileClass(name="b", cellularity=100)]
SLIDES = np.arange(1000) // 100


def both(first):
    return np.column_stack([first, 1 - np.asarray(first)]).astype(np.float32)


def test_the_student_may_use_half_of_the_limit_on_clear_tiles():
    truth, student = both([0.9] * 1000), np.full(1000, 0.95)
    # Wrong with margins of 0.02, 0.04 and so on to 0.4. Five in a thousand may stand.
    student[:20] = 0.5 - 0.01 * np.arange(1, 21)
    answers = PairAnswers(PLAIN, SLIDES, both(student), truth, truth)
    assert 0.3 <= pick_threshold(answers) <= 0.305
    assert answers.at(0.305).clear_agreement == 0.995


def test_one_slides_shift_counts_though_the_mean_of_all_is_small():
    truth, student = both([0.9] * 1000), np.full(1000, 0.9)
    student[:100] = 0.87
    answers = PairAnswers(GRADED, SLIDES, both(student), truth, truth)
    assert answers.at(0).cellularity_shift == pytest.approx(3, abs=1e-3)
    assert 0.74 <= pick_threshold(answers) <= 0.745


def test_no_threshold_mends_a_teacher_that_is_outside_the_limits():
    truth = both([0.9] * 1000)
    assert pick_threshold(PairAnswers(PLAIN, SLIDES, truth, both([0.1] * 11 + [0.9] * 989), truth)) is None
