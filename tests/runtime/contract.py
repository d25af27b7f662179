"""What every backend must do, as functions that any backend can be put through."""

import numpy as np

from dbx_edge.runtime.execution.pipeline import run_graphs

GRAPHS = ("embedding", "knowledge_block", "vision")


def assert_rows(outputs, expected, rows):
    """Within FP16's rounding, which is far less than one tile's output differs from another's."""
    for name, values in outputs.items():
        reference = expected[name][rows]
        assert (values.dtype, values.shape) == (np.float32, reference.shape)
        assert np.linalg.norm(values - reference, axis=1).max() < 0.1 * np.linalg.norm(expected[name].std(axis=0))


def many_batches_and_a_short_last_one(backend, tiles, expected):
    outputs = run_graphs(backend, tiles[:67], GRAPHS)
    assert tuple(outputs) == GRAPHS
    assert_rows(outputs, expected, slice(67))


def batches_of_any_size(backend, tiles, expected):
    for count in (backend.batch_size, 1, 7, 2, backend.batch_size - 1):
        assert_rows(backend.submit(tiles[count : 2 * count], GRAPHS).result(), expected, slice(count, 2 * count))


def batches_in_flight_keep_their_results_though_the_buffer_is_reused(backend, tiles, expected):
    buffer, pending = tiles[:3].copy(), []
    for start in range(0, 15, 3):
        buffer[:] = tiles[start : start + 3]
        pending.append(backend.submit(buffer, [GRAPHS[start % 2]]))
    buffer[:] = 0
    results = [batch.result() for batch in reversed(pending)][::-1]
    run_graphs(backend, tiles[20:22], GRAPHS)
    for start, outputs in zip(range(0, 15, 3), results, strict=True):
        assert list(outputs) == [GRAPHS[start % 2]]
        assert_rows(outputs, expected, slice(start, start + 3))


def a_cancelled_batch_does_not_disturb_the_next(backend, tiles, expected):
    for _ in range(3):
        backend.submit(tiles[:3], GRAPHS).cancel()
    assert_rows(backend.submit(tiles[3:5], GRAPHS).result(), expected, slice(3, 5))


def results_outlive_a_close_with_work_in_flight(backend, tiles, expected):
    outputs = backend.submit(tiles[:2], GRAPHS).result()
    backend.submit(tiles[2:4], GRAPHS)
    backend.close()
    backend.close()
    assert_rows(outputs, expected, slice(2))


CLAUSES = (
    many_batches_and_a_short_last_one,
    batches_of_any_size,
    batches_in_flight_keep_their_results_though_the_buffer_is_reused,
    a_cancelled_batch_does_not_disturb_the_next,
    results_outlive_a_close_with_work_in_flight,
)
