"""Cheaper workers than `Isolated`. A new process imports this module, so it imports little."""

import pickle

from dbx_edge.benchmarks.timing import rounds
from dbx_edge.benchmarks.timing.isolation import Isolated


class InProcess:
    """A worker in the test's own process, where the stand-in card is and the libraries are loaded."""

    def __init__(self, factory, *arguments):
        self._contender = factory(*arguments)

    def call(self, method, *arguments):
        """What a real worker could not send back fails here too."""
        return pickle.loads(pickle.dumps(getattr(self._contender, method)(*arguments)))

    def peak_host_mb(self):
        return 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if hasattr(self._contender, "close"):
            self._contender.close()


def in_own_process(factory, *arguments):
    """A real worker, whose rounds end after one sample."""
    return Isolated(_build_with_short_rounds, factory, *arguments)


def _build_with_short_rounds(factory, *arguments):
    rounds.ROUND_SECONDS = 0
    return factory(*arguments)
