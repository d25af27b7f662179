"""The scans that the service holds: those that are open, and the latest that have ended."""

import threading
import time
from contextlib import suppress

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.cohort import Settings
from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.results import OutputFolder
from dbx_edge.runtime.service.board import Board
from dbx_edge.runtime.service.hosted_scan import HostedScan
from dbx_edge.runtime.service.limits import ENDED_SCANS_KEPT, ENDED_SCANS_WITH_CELLS, ServiceLimits
from dbx_edge.runtime.service.metrics import Metrics
from dbx_edge.runtime.service.refusal import RefusalError
from dbx_edge.runtime.service.scan_saving import ScanSaving
from dbx_edge.runtime.service.schemas import NewScan

_ROUND_SECONDS = 0.25
_TABLE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 30


class Scans:
    def __init__(
        self,
        analyzer: Analyzer,
        out: OutputFolder,
        limits: ServiceLimits,
        reporter: Reporter = SILENT,
        kept_with: Settings | None = None,
    ) -> None:
        """`kept_with` are the settings that loaded the analyzer, if the scans' pixels are to be kept."""
        self.analyzer = analyzer
        self.out = out
        self.limits = limits
        self.metrics = Metrics()
        self.board = Board(reporter)
        self.file_fault: str | None = None
        """What the device did wrong with a watched file, if none has been scored since."""
        self._saving = ScanSaving(analyzer, out, self.board, kept_with)
        self._held: dict[str, HostedScan] = {}
        self._starting = threading.Lock()
        self._closed = threading.Event()
        self.metrics.open_scans.set_function(lambda: len(self.open))
        self.metrics.backlog.set_function(lambda: sum(scan.backlog["waiting"] for scan in self.open))
        threading.Thread(target=self._look_after, name="dbx-scans", daemon=True).start()
        self._tables = threading.Thread(target=self._look_after_tables, name="dbx-tables", daemon=True)
        self._tables.start()

    @property
    def open(self) -> list[HostedScan]:
        return [scan for scan in list(self._held.values()) if not scan.has_ended]

    @property
    def are_busy(self) -> bool:
        """Whether one needs the model now or soon, so that files must wait."""
        return any(scan.is_busy for scan in self.open)

    @property
    def device_fault(self) -> str | None:
        """What the device did wrong, if no scan has been finished since."""
        telling = [scan for scan in list(self._held.values()) if scan.device_fault or scan.state == "finished"]
        return (telling[-1].device_fault if telling else None) or self.file_fault

    def is_open(self, scan_id: str) -> bool:
        scan = self._held.get(scan_id)
        return scan is not None and not scan.has_ended

    def __getitem__(self, scan_id: str) -> HostedScan:
        scan = self._held.get(scan_id)
        if scan is None:
            text = "There is no such scan: it ended long ago, or the service has restarted. Start another."
            raise RefusalError(404, "no-such-scan", text)
        return scan

    def start(self, asked: NewScan) -> HostedScan:
        with self._starting:
            if self._closed.is_set():
                raise RefusalError(503, "stopping", "The service is stopping. Start it again.")
            if len(self.open) >= self.limits.open_scans:
                text = f"{self.limits.open_scans} scans are open, which is the limit. Finish or cancel one."
                raise RefusalError(429, "too-many-scans", text)
            ended = [scan for scan in self._held.values() if scan.has_ended]
            for old in ended[:-ENDED_SCANS_WITH_CELLS]:
                old.events.discard_cells()
            for old in ended[:-ENDED_SCANS_KEPT]:
                self._held.pop(old.id).events.discard()
            scan = HostedScan(
                asked, self.analyzer, self.out, self.limits, self.metrics, self._saving, self.show_changes
            )
            self._held[scan.id] = scan
        return scan

    def show_changes(self) -> None:
        """After a slide or the patients have changed. A table that cannot be written now is tried again."""
        with suppress(OutputError):
            self.out.write_tables_soon()
        self.board.changed()

    def stop(self) -> None:
        """Cancel those that are not being finished, which ends their streams of events."""
        with self._starting:
            self._closed.set()
        for scan in self.open:
            if scan.state == "open":
                scan.cancel(cause="The service has stopped.")

    def save_the_rest(self) -> None:
        """After `stop`. It waits for those that are being finished."""
        for scan in self.open:
            scan.save_or_fail()
        self._tables.join()
        self.out.keep_tables_true()

    def _look_after_tables(self) -> None:
        """On a thread of its own, since a folder on a share may take seconds to look through."""
        pause_s = _TABLE_SECONDS
        while not self._closed.wait(pause_s):
            started = time.monotonic()
            self.out.keep_tables_true()
            pause_s = _TABLE_SECONDS + min(_LONGEST_PAUSE_SECONDS, 100 * (time.monotonic() - started))

    def _look_after(self) -> None:
        while not self._closed.wait(_ROUND_SECONDS):
            for scan in self.open:
                scan.look_after(self.limits.idle_s)
