"""How much the service takes."""

from dataclasses import dataclass

MAX_STRIP_BYTES = 256 << 20
MAX_JSON_BYTES = 4 << 20
MAX_LOGIN_BYTES = 4096
LOGIN_SECONDS = 12 * 3600
REQUESTS_PER_SECOND = 1000
"""For each open scan, each user, and all other requests that are let in. A second's worth may come at once."""
ENDED_SCANS_KEPT = 50
ENDED_SCANS_WITH_CELLS = 4
"""A section's cells take some 50 MB of disk among its events."""


@dataclass(frozen=True)
class ServiceLimits:
    open_scans: int = 4
    idle_s: float = 300
    """A scan that gets no request for this long is ended."""
    backlog_mb: float = 256
