"""Tells a scan's host of the tumour bed so far, seldom enough to cost little."""

import time
from collections.abc import Callable

from dbx_edge.runtime.measurements import TumourBed

_LEAST_PAUSE_S = 0.5
_SHARE_OF_TIME = 0.03


class LiveBed:
    """For the scorer's thread."""

    def __init__(self, measure: Callable[[], TumourBed | None], tell: Callable[[TumourBed | None], None]) -> None:
        self._measure = measure
        self._tell = tell
        self._told: TumourBed | None = None
        self._due_at = 0.0
        self.is_stale = False

    @property
    def due_in_s(self) -> float:
        return max(0, self._due_at - time.monotonic())

    def tell_if_changed(self) -> None:
        # Processor time, so that a busy machine does not lengthen the pause.
        started = time.thread_time()
        bed = self._measure()
        self.is_stale = False
        if _figures(bed) != _figures(self._told):
            self._told = bed
            self._tell(bed)
        self._due_at = time.monotonic() + max(_LEAST_PAUSE_S, (time.thread_time() - started) / _SHARE_OF_TIME)


def _figures(bed: TumourBed | None) -> object:
    return bed and (bed.outline_px, bed.mean_cellularity)
