"""What a scanner embeds: the bundle format, slides, the pipeline, the backends, results and `dbx-run`.
It imports no other part of dbx-edge, and never torch."""

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.errors import (
    BackendError,
    BundleError,
    DbxError,
    InputError,
    MissingExtraError,
    OutputError,
    ScanCancelledError,
    ScanError,
    ScanTimeoutError,
    SlideError,
)
from dbx_edge.runtime.results import SlideResult
from dbx_edge.runtime.stream import Scan, ScanBacklog, ScanLimits, TileScores

__all__ = [
    "Analyzer",
    "BackendError",
    "BundleError",
    "DbxError",
    "InputError",
    "MissingExtraError",
    "OutputError",
    "Scan",
    "ScanBacklog",
    "ScanCancelledError",
    "ScanError",
    "ScanLimits",
    "ScanTimeoutError",
    "SlideError",
    "SlideResult",
    "TileScores",
]
