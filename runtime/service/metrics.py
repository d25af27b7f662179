"""The counters behind `/metrics`. No label holds a slide's name."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("dbx_requests", "Answers, by HTTP status.", ["status"], registry=own)
        self.scans = Counter("dbx_scans", "Scans that have ended, by how.", ["outcome"], registry=own)
        self.tiles = Counter("dbx_tiles", "Tile events, by state.", ["state"], registry=own)
        self.pixel_bytes = Counter("dbx_pixel_bytes", "Bytes of the strips that were taken.", registry=own)
        self.open_scans = Gauge("dbx_open_scans", "Scans that have not ended.", registry=own)
        self.backlog = Gauge("dbx_backlog_tiles", "Tiles that wait to be scored.", registry=own)
        self.files = Counter("dbx_files", "Watched files that have been scored, by status.", ["status"], registry=own)
        self.waiting_files = Gauge("dbx_waiting_files", "Watched files that wait or are being scored.", registry=own)
        self.finish_seconds = Histogram(
            "dbx_finish_seconds", "From finish to a saved result.", buckets=(1, 2, 5, 10, 30, 60, 300), registry=own
        )
        for outcome in ("complete", "partial", "failed", "cancelled", "expired"):
            self.scans.labels(outcome)
        for status in ("complete", "partial", "failed"):
            self.files.labels(status)
