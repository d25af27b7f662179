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
    SlideError,
)
from dbx_edge.runtime.results import SlideResult

__all__ = [
    "Analyzer",
    "BackendError",
    "BundleError",
    "DbxError",
    "InputError",
    "MissingExtraError",
    "OutputError",
    "SlideError",
    "SlideResult",
]
