"""Notices a rescan that was pushed without `replace`. The earlier pixels then win, and nothing is mended."""

from dbx_edge.runtime.stream.verdict import RescanRegion, ScanVerdict

HINT = "A region was pushed again without `replace`, so its earlier pixels still hold. Push it with `replace` set."


class DroppedRescans:
    """For one thread at a time. A strip is known by its middle."""

    def __init__(self) -> None:
        self._middles: set[tuple[int, int]] = set()

    def __bool__(self) -> bool:
        return bool(self._middles)

    def add(self, middle_px: tuple[int, int], asked: ScanVerdict) -> None:
        """For a strip whose pixels had all come before. Outside the regions asked for, it is only an overlap."""
        if any(_holds(region, middle_px) for region in asked.regions):
            self._middles.add(middle_px)

    def replaced(self, x: int, y: int, width: int, height: int) -> None:
        self._middles = {(a, b) for a, b in self._middles if not (x <= a < x + width and y <= b < y + height)}

    def hint_for(self, verdict: ScanVerdict) -> str | None:
        is_asked_again = any(_holds(region, middle) for region in verdict.regions for middle in self._middles)
        return HINT if is_asked_again else None


def _holds(region: RescanRegion, point_px: tuple[int, int]) -> bool:
    return 0 <= point_px[0] - region.x < region.width and 0 <= point_px[1] - region.y < region.height
