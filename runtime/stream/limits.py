"""How much memory a scan may take, and what happens beyond it."""

from dataclasses import dataclass
from pathlib import Path

from dbx_edge.runtime.errors import InputError


@dataclass(frozen=True)
class ScanLimits:
    """With several models, each may take this much."""

    backlog_mb: float = 256
    """Memory for complete tiles that wait to be scored."""
    spool: Path | str | None = None
    """A folder for the tiles beyond that, so that `push` never waits."""
    timeout_s: float | None = 60
    """Without a spool, how long `push` waits for room. None waits for as long as it takes."""
    incomplete_mb: float = 2048
    """Memory for tiles that still lack pixels."""
    rescan_mb: float | None = None
    """Memory for the latest complete tiles, so that a rescan may cover only a part of one. None is a quarter of
    `backlog_mb`."""
    audit_mb: float | None = None
    """Memory for the scored tiles that the audit may ask for again. With a spool, the others are kept there. None is
    three quarters of `backlog_mb`."""
    spool_backlog: bool = True
    """False keeps the spool for the audit alone, so that `push` waits when the backlog is full."""

    def __post_init__(self) -> None:
        if not (
            self.backlog_mb > 0
            and self.incomplete_mb > 0
            and (self.audit_mb or 0) >= 0
            and (self.rescan_mb or 0) >= 0
            and 0 <= (self.timeout_s or 0) <= 1e6
        ):
            raise InputError(
                f"{self} will not do: backlog_mb and incomplete_mb must be above 0, other memory not below, "
                f"and the timeout None or 0 to 1e6."
            )

    @property
    def unchecked_bytes(self) -> float:
        """Of the backlog, for tiles that await the tile check. It is small, since a verdict waits for them."""
        return self.backlog_mb * 1e6 / 4

    @property
    def unscored_bytes(self) -> float:
        """The rest, for tissue that awaits the model."""
        return self.backlog_mb * 1e6 - self.unchecked_bytes
