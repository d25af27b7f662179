"""Formats a table's columns as arrays of bytes. For a million cells, Python's own formatting takes seconds."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Column: TypeAlias = NDArray[np.uint8]
"""A row of UTF-8 for each value, padded with zeros, which are not written."""


def decimals(values: NDArray[np.float32], places: int) -> Column:
    """As `format(value, ".Nf")` gives them, for values from 0 to a few million."""
    units = np.rint(values.astype(np.float64) * 10**places).astype(np.uint32)
    width = max(places + 1, len(str(units.max(initial=0))))
    column = np.empty((len(values), width + 1), np.uint8)
    column[:, -1 - places] = ord(".")
    for digit in range(width):
        tens = units // 10
        letters = units - 10 * tens + ord("0")
        column[:, -1 - digit - (digit >= places)] = letters * (units > 0) if digit > places else letters
        units = tens
    return column


def words(names: Sequence[str], positions: NDArray[Any]) -> Column:
    return np.array([name.encode() for name in names]).view(np.uint8).reshape(len(names), -1).take(positions, axis=0)


def lines(columns: Sequence[Column]) -> bytes:
    commas = np.full((len(columns[0]), 1), ord(","), np.uint8)
    table = np.hstack([part for column in columns for part in (column, commas)])
    table[:, -1] = ord("\n")
    return table.tobytes().replace(b"\0", b"")
