"""Writes `cells.csv`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dbx_edge.runtime.kinds.answers import Cells, SlideAnswers
from dbx_edge.runtime.kinds.csv_columns import Column, decimals, lines, words

CELLS_TABLE = "cells.csv"
_CELLS_AT_ONCE = 50_000


def write_cells(
    slide: SlideAnswers, classes: Sequence[str], path: Path, further: Callable[[Cells], dict[str, Column]] | None = None
) -> None:
    """`further` gives more columns for some of the cells."""
    assert slide.cells is not None
    with path.open("wb") as file:
        for start in range(0, max(1, len(slide.cells)), _CELLS_AT_ONCE):
            rows = slice(start, start + _CELLS_AT_ONCE)
            cells = slide.cells[rows]
            columns = {
                "x": decimals(cells["x"], 1),
                "y": decimals(cells["y"], 1),
                "class": words(classes, cells["class"]),
                "score": decimals(cells["score"], 3),
            }
            if slide.model_cells is not None:
                columns["model_class"] = words(classes, slide.model_cells["class"][rows])
            if further:
                columns |= further(cells)
            if start == 0:
                file.write(f"{','.join(columns)}\n".encode())
            file.write(lines(list(columns.values())))
