"""The kind `points` without names, as our cell models give it: heat maps [N,C,H,W], whose peaks are nuclei.

The first such output gives the peaks. The last has a channel for each of `CELL_CLASSES`, and names them. They may be
the same output. If they are two, the second may be coarser, which saves time.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.kinds.answers import CELL_CLASSES, Answers, Cells, SlideAnswers
from dbx_edge.runtime.kinds.cell_table import CELLS_TABLE, write_cells
from dbx_edge.runtime.kinds.contract import Kind
from dbx_edge.runtime.kinds.csv_columns import Column, decimals
from dbx_edge.runtime.kinds.peaks import find_cells, heat_of
from dbx_edge.runtime.slides import TileGrid

TUMOUR, BENIGN, LYMPHOCYTE, STROMA = range(len(CELL_CLASSES))
CELL_COLOURS = ((255, 125, 0), (0, 225, 90), (0, 210, 255), (255, 255, 255))
"""In the order of `CELL_CLASSES`. H&E has none of them, and each dot has a dark rim."""

MALIGNANCY = "malignancy"
"""A measure of the tile. If the model has it, `cells.csv` repeats it for each epithelial cell."""


class Points(Kind):
    files = (CELLS_TABLE,)

    @property
    def cell_classes(self) -> tuple[str, ...]:
        return CELL_CLASSES

    def check(self) -> None:
        shapes = [output.shape for output in self.outputs]
        are_square = all(len(shape) == 3 and shape[1] == shape[2] for shape in shapes)
        self.require(len(shapes) <= 2 and are_square, "points are one or two outputs of square maps")
        self.require(shapes[0][1] % shapes[-1][1] == 0, "the last one's side must divide the first one's")
        self.require(shapes[-1][0] == len(CELL_CLASSES), f"the last needs a channel for each of {CELL_CLASSES}")
        self.require(not self.manifest.tiling.whole, "points need a tile size")

    def read(self, outputs: Outputs, answers: Answers) -> Answers:
        return replace(answers, cells=find_cells(outputs[self.outputs[0].name], outputs[self.outputs[-1].name]))

    def student_features(self, outputs: Outputs, answers: Answers) -> list[Floats]:
        return self.embeddings(outputs)

    def embeddings(self, outputs: Outputs) -> list[Floats]:
        """A few numbers for each tile: how much of it is tumour and how surely, and its nuclei by class and place."""
        classes = outputs[self.outputs[-1].name]
        side = classes.shape[2]
        areas = [outputs[own.name] for own in self.manifest.outputs_of("map") if own.shape[1:] == (side, side)]
        area = areas[0] if areas else np.ones_like(classes[:, :1])
        nuclei = _shrunk(heat_of(outputs[self.outputs[0].name]), side)[:, None]
        surer = [(area > limit).mean(axis=(1, 2, 3)) for limit in (0.02, 0.1, 0.3, 0.6, 0.9)]
        by_class = nuclei * classes
        means = [held.mean(axis=(2, 3)) for held in (classes, area, by_class, by_class * area)]
        columns = [*surer, *means, *map(np.sqrt, means), nuclei.std(axis=(1, 2, 3))]
        return [np.asarray(np.column_stack(columns), np.float32)]

    def write(self, slide: SlideAnswers, path: Path) -> None:
        write_cells(slide, CELL_CLASSES, path, partial(_malignancies, slide))


def dot_paths(cells: Cells, classes: Sequence[str], grid: TileGrid, index: int) -> dict[str, str]:
    """For each class of cell, an SVG path with a point on each of those in a tile, whose side is 100."""
    left, top, width, height = grid.box(index)
    cells = cells[(cells["y"] >= top) & (cells["y"] < top + height)]
    cells = cells[(cells["x"] >= left) & (cells["x"] < left + width)]
    points = 100 * (np.column_stack([cells["x"], cells["y"]]) - (left, top)) / grid.tile_px
    return {
        name: "".join(f"M{x:.1f},{y:.1f}h0" for x, y in points[cells["class"] == number].tolist())
        for number, name in enumerate(classes)
    }


def _malignancies(slide: SlideAnswers, cells: Cells) -> dict[str, Column]:
    if MALIGNANCY not in slide.answers.measures:
        return {}
    by_tile = np.zeros(len(slide.grid), np.float32)
    by_tile[slide.scored] = slide.answers.measures[MALIGNANCY]
    tiles = slide.grid.tiles_at(np.column_stack([cells["x"], cells["y"]]))
    return {MALIGNANCY: decimals(by_tile[tiles] * np.isin(cells["class"], (TUMOUR, BENIGN)), 3)}


def _shrunk(heat: Floats, side: int) -> Floats:
    factor = heat.shape[1] // side
    parts = [heat[:, down::factor, across::factor] for down, across in np.ndindex(factor, factor)]
    return np.asarray(np.mean(parts, axis=0))
