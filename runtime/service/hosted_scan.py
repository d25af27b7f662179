"""One scan that a host drives over HTTP, from its start to its result in the output folder."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import BackendError, NotFiniteError, OutputError, OutputFullError, ScanTimeoutError
from dbx_edge.runtime.results import MODELS, OutputFolder, ResultFolder, SlideResult, failure_notice
from dbx_edge.runtime.service.events import EventLog
from dbx_edge.runtime.service.limits import ServiceLimits
from dbx_edge.runtime.service.live_results import LiveResults
from dbx_edge.runtime.service.metrics import Metrics
from dbx_edge.runtime.service.refusal import RefusalError
from dbx_edge.runtime.service.scan_saving import ScanSaving
from dbx_edge.runtime.service.schemas import NewScan, State
from dbx_edge.runtime.slides import scan_grid
from dbx_edge.runtime.stream import Scan, ScanLimits, ScanVerdict
from dbx_edge.runtime.system import Spool

_PUSH_WAIT_SECONDS = 1.0
_VERDICT_WAIT_SECONDS = 1.0
_BACKLOG_SECONDS = 0.5
_ROW_BYTES = 1 << 20
_LULL_SECONDS = 10
"""How long after its start or its last strip a scan still keeps files from the model."""


class HostedScan:
    """Any thread may call it."""

    def __init__(
        self,
        asked: NewScan,
        analyzer: Analyzer,
        out: OutputFolder,
        limits: ServiceLimits,
        metrics: Metrics,
        saving: ScanSaving,
        show_changes: Callable[[], None],
    ) -> None:
        self.grid = scan_grid(asked.name, asked.size, asked.mpp, analyzer.manifest.tiling)
        out.check()
        self.id = secrets.token_hex(8)
        self.name = asked.name
        self._out = out
        self._saving = saving
        self._show_changes = show_changes
        self._metrics = metrics
        self.state: State = "open"
        self.summary: dict[str, Any] | None = None
        self._other_summaries: dict[str, dict[str, Any]] = {}
        self.backlog = {"incomplete": 0, "waiting": 0, "scored": 0}
        self.events = EventLog(out.path, {"scan": self.id, "reference": asked.reference}, analyzer.cell_classes)
        self._asked = asked
        self._has_pixels = False
        self._final_verdict: ScanVerdict | None = None
        self.device_fault: str | None = None
        self._cause = ""
        self._could_not_write = False
        self._told_at = 0.0
        self.heard_at = time.monotonic()
        self._pushed_at = self.heard_at
        self._changing = threading.RLock()
        self._finishing = threading.Lock()
        self._live = LiveResults(self.events, self.grid, analyzer.classes, metrics)
        self.events.add("started", [{"name": asked.name, "size": asked.size, "tile_px": self.grid.tile_px}])
        self._room_for_a_row = Spool(out.path)
        """Given back when the scan ends, so that even a full disk takes its row. Noise cannot be compressed."""
        with contextlib.suppress(OutputError):
            self._room_for_a_row.append(np.random.default_rng().integers(0, 256, _ROW_BYTES, np.uint8))
        scan_limits = ScanLimits(limits.backlog_mb, out.path, _PUSH_WAIT_SECONDS, spool_backlog=False)
        self._scan: Scan | None = analyzer.scan(
            asked.size,
            asked.mpp,
            name=asked.name,
            reference=asked.reference,
            planned=asked.planned_areas,
            on_scores=self._live.tell_scores,
            on_left_out=self._live.tell_left_out,
            on_bed=self._live.tell_bed,
            cells=True,
            limits=scan_limits,
        )
        self._kept = saving.start_keeping(self.grid)
        self._in_order = threading.Lock() if self._kept else contextlib.nullcontext()
        """So that the kept file gets the strips that the model gets, in the same order."""

    @property
    def has_ended(self) -> bool:
        return self.state not in ("open", "finishing")

    @property
    def is_being_saved(self) -> bool:
        return self._finishing.locked()

    @property
    def is_busy(self) -> bool:
        is_fresh = time.monotonic() - self._pushed_at < _LULL_SECONDS
        return is_fresh or self.is_being_saved or self.backlog["waiting"] > 0

    def push(self, strip: Pixels, x: int, y: int, replace: bool) -> None:
        self._pushed_at = time.monotonic()
        with self._in_order, self._using("open") as scan:
            try:
                self._check_room()
                scan.push(strip, x, y, replace=replace)
            except ScanTimeoutError as error:
                text = "The backlog is full, so this strip was not taken. Wait, and send it again."
                raise RefusalError(429, "backlog-full", text) from error
            except OutputError as error:
                self._fail(error)
                raise self.refusal() from error
            self._has_pixels = True
            if self._kept:
                self._kept.add(strip, x, y, replace)
            self._tell_backlog(scan)

    def verdict(self) -> ScanVerdict:
        if self._final_verdict is not None and self.state == "finished":
            return self._final_verdict
        with self._using("open", "finishing", "finished") as scan:
            return scan.verdict(_VERDICT_WAIT_SECONDS)

    def finish(self) -> dict[str, Any]:
        """Save the result. After a full disk, or an answer that was lost, it may be called again."""
        with self._finishing:
            if self.summary is None:
                with self._using("open", "finishing") as scan, self._metrics.finish_seconds.time():
                    if not self._has_pixels:
                        raise RefusalError(
                            409, "no-pixels", "This scan has had no strip. Send its pixels, or cancel it."
                        )
                    with self._in_order:
                        self.state = "finishing"
                    if self._kept:
                        self._kept.end()
                    result = scan.close()
                    self._final_verdict = scan.verdict()
                    self._save(result)
            return self.summary or {}

    def summary_of(self, model: str) -> dict[str, Any]:
        """For a model beside the first."""
        if self.summary is None and self.has_ended:
            raise self.refusal()
        if self.summary is None:
            raise RefusalError(409, "scan-open", "This scan has no results yet. Finish it first.")
        status = self.summary["models"].get(model)
        if status is None:
            names = ", ".join(self.summary["models"]) or "none"
            raise RefusalError(404, "no-such-model", f"There is no such model. Those beside the first are: {names}.")
        if status["status"] == "failed":
            raise RefusalError(409, "model-failed", failure_notice(model, status["cause"]))
        return self._other_summaries[model]

    def cancel(self, how: State = "cancelled", cause: str = "The host asked for that.") -> None:
        with self._changing:
            scan = self._scan
            if scan is None:
                return
            self._note_device_fault(scan.failure)
            scan.cancel()
            if self._kept:
                self._kept.discard()
            if how == "failed":
                self._room_for_a_row.close()
                with contextlib.suppress(OutputError):
                    self._out.add_failed_scan(self._asked.name, self.id[:8], self._asked.reference, cause)
                self._show_changes()
            self._end(how, how, {"cause": cause})
        # It raises what has stopped it, and frees its threads and its spool.
        with contextlib.suppress(Exception):
            scan.close()

    def look_after(self, idle_s: float) -> None:
        """Now and then, so that a failure or a host that has gone is noticed without a request."""
        scan = self._scan
        if scan is None or self.is_being_saved:
            return
        is_idle = time.monotonic() - self.heard_at > idle_s
        if scan.failure:
            self._fail(scan.failure)
        elif is_idle and self.state == "finishing":
            self.save_or_fail()
        elif is_idle:
            self.cancel("expired", f"It got no request for {idle_s:g} s.")
        else:
            self._tell_backlog(scan)

    def save_or_fail(self) -> None:
        """The last try for a scan whose result could not be saved. It must not keep its place for ever."""
        try:
            self.finish()
        except Exception as error:  # noqa: BLE001 - it becomes the row's cause
            self._fail(error)

    def refusal(self) -> RefusalError:
        if self._could_not_write:
            return RefusalError(507, "cannot-write", f"This scan has failed. {self._cause}")
        cause = f" {self._cause}" if self._cause else ""
        return RefusalError(
            409,
            f"scan-{self.state}",
            f"This scan {'has' if self.state == 'failed' else 'is'} {self.state}.{cause} Start another.",
        )

    @contextlib.contextmanager
    def _using(self, *states: State) -> Iterator[Scan]:
        scan = self._scan
        if scan is None or self.state not in states:
            raise self.refusal()
        try:
            yield scan
        except Exception as error:
            if scan.failure is None:
                raise
            self._fail(scan.failure)
            raise self.refusal() from error
        finally:
            self.heard_at = time.monotonic()

    def _check_room(self) -> None:
        """The kept pixels go before the scan does."""
        try:
            self._out.check_room()
        except OutputFullError as error:
            if self._kept is None:
                raise
            self._kept.give_up(error)
            self._out.check_room()

    def _fail(self, error: BaseException) -> None:
        cause = str(error)
        with self._changing:
            if self._scan is None:
                return
            if isinstance(error, OutputError | OSError):
                self._could_not_write = True
                why = getattr(error.__cause__ or error, "strerror", None)
                cause = f"The disk took no more ({why}). Free some space, and scan it again." if why else cause
        self.cancel("failed", cause)

    def _save(self, result: SlideResult) -> None:
        with self._changing:
            if self._scan is None:
                raise self.refusal()
            result, folder = self._saving.save(result, self.id[:8], self._kept, self._announce)
            for name, other in result.models.items():
                self._other_summaries[name] = self._saved_summary(folder / MODELS / name, other)
            for failure in result.models.failures.values():
                self._note_device_fault(failure)
            self.summary = self._saved_summary(folder, result)
            self._show_changes()
            self._end("finished", result.status, {"summary": self.summary})

    def _announce(self, result: SlideResult) -> None:
        assert self._scan is not None
        self._live.tell_result(result)
        self._told_at = 0
        self._tell_backlog(self._scan)

    def _saved_summary(self, folder: Path, result: SlideResult) -> dict[str, Any]:
        summary = ResultFolder(folder).read() or result.typed_summary
        return summary.model_dump() | {"folder": folder.relative_to(self._out.path).as_posix()}

    def _note_device_fault(self, failure: BaseException | None) -> None:
        if isinstance(failure, BackendError) and not isinstance(failure, NotFiniteError):
            self.device_fault = str(failure)

    def _end(self, state: State, outcome: str, fields: dict[str, Any]) -> None:
        self.state = state
        self._room_for_a_row.close()
        self._scan = None
        self._cause = fields.get("cause", "")
        self.backlog |= {"incomplete": 0, "waiting": 0}
        self._metrics.scans.labels(outcome).inc()
        self.events.end(state, fields)

    def _tell_backlog(self, scan: Scan) -> None:
        counts = {key: count for key, count in asdict(scan.backlog).items() if key != "spooled"}
        if counts != self.backlog and time.monotonic() - self._told_at >= _BACKLOG_SECONDS:
            self.backlog = counts
            self._told_at = time.monotonic()
            # The next one says as much, and a strip that has been taken must not be refused for this.
            with contextlib.suppress(OSError):
                self.events.add("backlog", [counts])
