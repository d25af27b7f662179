"""Notices an uncompressed image whose copy was cut off after room had been made for all of it."""

from pathlib import Path

import numpy as np

from dbx_edge.runtime.errors import SlideError

_FEWEST_ROWS = 16
_MOST_ZEROS = 0.6
"""Of a row without any black. Samples of 16 bits may have a zero in every second byte."""
_PIXEL_BYTES = 8


def check_no_zero_tail(path: Path, start: int, row_bytes: int, rows: int) -> None:
    """Such zeros begin within a row, and no black lies above them. Padding begins with a row, and a surround curves."""
    if rows <= _FEWEST_ROWS or path.stat().st_size < start + rows * row_bytes:
        return
    stored = np.memmap(path, np.uint8, "r", start, (rows, row_bytes))
    last = next((row for row in reversed(range(rows)) if stored[row].any()), 0)
    if not 0 < last < rows - _FEWEST_ROWS:
        return
    used = int(np.flatnonzero(stored[last])[-1]) + 1
    used_above = len(np.trim_zeros(stored[last - 1], "b"))
    is_cut_within = used < used_above - _PIXEL_BYTES
    is_whole_above = used_above > row_bytes - _PIXEL_BYTES and np.mean(stored[last - 1] == 0) < _MOST_ZEROS
    if is_cut_within and is_whole_above:
        lost = 1 - last / rows
        raise SlideError(f"The last {lost:.0%} of the pixels of {path.name} are zeros. Check that it was copied whole.")
