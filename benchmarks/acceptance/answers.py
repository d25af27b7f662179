"""Scans the bundle's probes in strips, and compares the saved files with the answers that the bundle stores."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from dbx_edge.benchmarks.acceptance.probe_slide import ProbeSlide
from dbx_edge.benchmarks.acceptance.records import CheckFailedError
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.arrays import Floats, Outputs, Tiles
from dbx_edge.runtime.bundle import Bundle, VariantName
from dbx_edge.runtime.kinds import Answers, Kinds
from dbx_edge.runtime.progress import some
from dbx_edge.runtime.results import EMBEDDINGS, TILES_TABLE, ResultFolder

TOLERANCE: dict[VariantName, float] = {"fp32": 0.02, "fp16": 0.02, "int8": 0.05}
"""For the mean difference of an answer over the probes, as a share of its scale."""
_FULL_PERCENT = 100
_LEAST_CELL_SCALE = 50
"""Among few cells, one that lies at its threshold must not fail the scanner."""
_CELL_COUNT = "cells"
_STRIPS = 11
"""So that strips end inside tiles."""

Origin = tuple[int, int]


@dataclass(frozen=True, eq=False)
class _Comparison:
    name: str
    saved: Floats
    stored: Floats
    least_scale: float = 1

    @property
    def difference(self) -> float:
        scale = max(self.least_scale, float(np.abs(self.stored).max()))
        return float(np.abs(self.saved - self.stored).mean()) / scale


def check_answers(analyzer: Analyzer, bundle: Bundle, folder: Path) -> str:
    kinds = Kinds(bundle.manifest)
    probes, outputs = _unaltered_probes(bundle, kinds)
    slide = ProbeSlide.of(probes, bundle.manifest.tiling)
    _scan(analyzer, slide, kinds.only_embeds, folder)
    file_count = _check_whole(folder)

    tiles = {(int(row["minx"]), int(row["miny"])): row for row in _rows(folder / TILES_TABLE)}
    # The tile check may rightly leave out a probe that is mostly glass.
    numbers = [number for number, origin in enumerate(slide.origins_px) if origin in tiles]
    if 2 * len(numbers) < len(probes):
        raise CheckFailedError(
            f"Only {len(numbers)} of {len(probes)} tiles of tissue were scored. Install dbx-edge again."
        )
    origins = [slide.origins_px[number] for number in numbers]
    stored = kinds.read({name: values[numbers] for name, values in outputs.items()}, kinds.only_embeds)
    comparisons = _of_columns([tiles[origin] for origin in origins], kinds, stored)
    if stored.cells is not None:
        counts = np.array([len(cells) for cells in stored.cells], np.float32)
        comparisons.append(_Comparison("cells", _cell_counts(folder, slide, origins), counts, _LEAST_CELL_SCALE))
    if stored.embeddings is not None:
        comparisons.append(_Comparison("embedding", _embeddings(folder, origins), stored.embeddings, 1e-6))

    limit = TOLERANCE[analyzer.provenance.path.variant]
    wrong = [f"{own.name} by {own.difference:.1%}" for own in comparisons if not own.difference <= limit]
    if wrong:
        raise CheckFailedError(
            f"The saved answers differ from the stored ones by over {limit:.0%} of their scale: {some(wrong)}. "
            "Run it again with --device cpu --precision fp32, to tell a fault of the device from one of the install."
        )
    worst = max(comparisons, key=lambda own: own.difference)
    return (
        f"{len(numbers)} tiles went through {_STRIPS} strips into {file_count} files, and have their stored answers. "
        f"The largest difference is in {worst.name}: {worst.difference:.2%} of its scale. The limit is {limit:.0%}."
    )


def _unaltered_probes(bundle: Bundle, kinds: Kinds) -> tuple[Tiles, Outputs]:
    """A second look may repaint a tile, and no answer is stored for that."""
    probes, outputs = bundle.probes()
    seen = kinds.second_look.second_view(probes) if kinds.second_look else probes
    is_unaltered = (seen == probes).all(axis=(1, 2, 3))
    return probes[is_unaltered], {name: values[is_unaltered] for name, values in outputs.items()}


def _scan(analyzer: Analyzer, slide: ProbeSlide, embeds: bool, folder: Path) -> None:
    height, width, _ = slide.pixels.shape
    top = 0
    with analyzer.scan((width, height), slide.mpp, name="probes", embeddings=embeds) as scan:
        for strip in np.array_split(slide.pixels, _STRIPS):
            scan.push(strip, 0, top)
            top += len(strip)
    scan.result.save(folder)


def _check_whole(folder: Path) -> int:
    """Gives the number of files."""
    saved = ResultFolder(folder)
    summary = saved.read()
    if summary is None or not saved.is_whole(summary):
        raise CheckFailedError("The saved files do not read back as they were written. Check the output disk.")
    return len(summary.files) + 1


def _rows(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))


def _of_columns(rows: Sequence[dict[str, str]], kinds: Kinds, stored: Answers) -> list[_Comparison]:
    def saved(column: str) -> Floats:
        return np.array([float(row[column]) for row in rows], np.float32)

    # A kind keeps some of its measures to itself, and cells are counted in their own file.
    columns = {name: values for name, values in stored.measures.items() if name in rows[0] and name != _CELL_COUNT}
    columns |= kinds.probability_columns(stored)
    comparisons = [_Comparison(name, saved(name), values) for name, values in columns.items()]
    if stored.cellularity is not None:
        comparisons.append(_Comparison("cellularity", saved("cellularity"), stored.cellularity, _FULL_PERCENT))
    return comparisons


def _cell_counts(folder: Path, slide: ProbeSlide, origins: Sequence[Origin]) -> Floats:
    def start_px(position: str) -> int:
        return int(float(position)) // slide.tile_px * slide.tile_px

    counts = Counter((start_px(cell["x"]), start_px(cell["y"])) for cell in _rows(folder / "cells.csv"))
    return np.array([counts[origin] for origin in origins], np.float32)


def _embeddings(folder: Path, origins: Sequence[Origin]) -> Floats:
    with h5py.File(folder / EMBEDDINGS, locking=False) as file:
        by_origin = dict(zip(map(tuple, file["coords"][:].tolist()), file["features"][:], strict=True))
    return np.array([by_origin[origin] for origin in origins], np.float32)
