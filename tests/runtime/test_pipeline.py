import threading

import numpy as np
import pytest

from dbx_edge.runtime.execution.pipeline import infer, read_ahead


class Recorder:
    """A backend that logs when batches start and when they are waited for."""

    batch_size = 2

    def __init__(self):
        self.log = []

    def submit(self, tiles, wanted):
        number, log = int(tiles[0, 0, 0, 0]) // 2, self.log
        log.append(f"submit {number}")

        class Pending:
            def cancel(self):
                log.append(f"cancel {number}")

            def result(self):
                log.append(f"wait {number}")
                return {"value": tiles[:, 0, 0, 0]}

        return Pending()


def numbered(count):
    return ((index, np.full((1, 1, 3), index, np.uint8)) for index in range(count))


def test_the_next_batch_is_queued_before_one_is_waited_for():
    backend = Recorder()
    batches = [(keys, outputs["value"].tolist()) for keys, outputs in infer(backend, numbered(5), ["value"])]
    assert batches == [((0, 1), [0, 1]), ((2, 3), [2, 3]), ((4,), [4])]
    assert backend.log == ["submit 0", "submit 1", "wait 0", "submit 2", "wait 1", "wait 2"]


def test_stopping_early_cancels_what_is_in_flight():
    backend = Recorder()
    batches = infer(backend, numbered(100), ["value"])
    next(batches)
    batches.close()
    assert backend.log == ["submit 0", "submit 1", "wait 0", "cancel 1"]


def test_readers_work_ahead_of_the_consumer_but_only_so_far():
    started, ahead = [], threading.Event()

    def read(key):
        started.append(key)
        if key == 3:
            ahead.set()
        return key

    values = read_ahead(read, range(10_000), threads=2, depth=4)
    assert next(values) == 0
    assert ahead.wait(30)
    values.close()
    assert max(started) == 3


def test_order_is_kept_when_a_later_read_finishes_first():
    second_done = threading.Event()

    def read(key):
        assert second_done.wait(30) if key == 0 else not second_done.set()
        return key

    assert list(read_ahead(read, range(6), threads=2, depth=3)) == list(range(6))


def test_a_readers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(read_ahead(lambda key: 1 / (key - 7), range(20), threads=2, depth=4))
