"""What a scanner embeds: the bundle format, slides, the pipeline, the backends, results and `dbx-run`.
It imports no other part of dbx-edge, and never torch."""

import importlib
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from dbx_edge.runtime.analyzer import Analyzer
    from dbx_edge.runtime.results import SlideResult
    from dbx_edge.runtime.stream import (
        LeftOutTile,
        RescanRegion,
        Scan,
        ScanBacklog,
        ScanLimits,
        ScanVerdict,
        TileScores,
    )

__all__ = [
    "Analyzer",
    "BackendError",
    "BundleError",
    "DbxError",
    "InputError",
    "LeftOutTile",
    "MissingExtraError",
    "OutputError",
    "RescanRegion",
    "Scan",
    "ScanBacklog",
    "ScanCancelledError",
    "ScanError",
    "ScanLimits",
    "ScanTimeoutError",
    "ScanVerdict",
    "SlideError",
    "SlideResult",
    "TileScores",
]


def __getattr__(name: str) -> Any:
    """The heavy names load on first use, so that a command can listen for Ctrl-C before they do."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = {"Analyzer": "analyzer", "SlideResult": "results"}.get(name, "stream")
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
