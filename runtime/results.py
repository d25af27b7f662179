"""A scored slide, and the files that it is saved as."""

import json
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Floats, Pixels
from dbx_edge.runtime.cascade import Screening
from dbx_edge.runtime.cell_maps import Cells
from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.gallery import Exhibit
from dbx_edge.runtime.manifest import ExecutionPath, Manifest, ScreenRecord
from dbx_edge.runtime.outputs.geojson import write_geojson
from dbx_edge.runtime.outputs.heatmap import draw_heatmap, draw_thumbnail
from dbx_edge.runtime.outputs.pages import encoded
from dbx_edge.runtime.outputs.report import write_report
from dbx_edge.runtime.outputs.table import write_cells, write_table
from dbx_edge.runtime.selection import Standing
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.storage import new_file, remove_leftovers, sha256, write_text
from dbx_edge.runtime.tumour.bed import Findings, Tissue, TumourBed, find_tumour
from dbx_edge.runtime.tumour.cells import CellCounts, count_cells
from dbx_edge.runtime.tumour.roi import Roi

FORMAT = 1
SUMMARY, TILES, CELLS, HEATMAP = "summary.json", "tiles.csv", "cells.csv", "heatmap.png"
REPORT, GEOJSON, THUMBNAIL = "report.html", "tiles.geojson", "thumbnail.jpg"
_FILES = (TILES, HEATMAP, REPORT, GEOJSON, THUMBNAIL)
RESEARCH_USE = "For research use. Not a medical device."
DEMONSTRATION = "Demonstration model: its scores show the pipeline at work and say nothing about a patient."
_GATE_CAUTIONS = {
    "inconclusive": "The gate is inconclusive for {}: it is not proven to give FP32's answers on real tissue.",
    "ungated": "{} has passed its self-test, but has not been through the gate.",
}


@dataclass(frozen=True)
class Provenance:
    """What computed a result."""

    path: ExecutionPath
    gate: Standing
    hardware: str
    versions: dict[str, str]
    load_seconds: float


def cautions(manifest: Manifest, provenance: Provenance, screen: tuple[Manifest, ScreenRecord] | None) -> list[str]:
    """What a reader of any result must be told."""
    found = [DEMONSTRATION] * ("demonstration" in (manifest.status, screen and screen[0].status))
    found += manifest.limits
    if screen and screen[1].verdict != "passed":
        reasons = "; ".join(screen[1].reasons)
        found.append(f"The cascade is not proven ({reasons}). Run dbx-calibrate --teacher on real slides.")
    if manifest.is_student:
        found.append("A student ran without its teacher. The gate compares it only with its own FP32.")
    if provenance.gate in _GATE_CAUTIONS:
        found.append(_GATE_CAUTIONS[provenance.gate].format(provenance.path))
    return found


def has_whole_files(folder: Path, summary: dict[str, Any]) -> bool:
    """Whether the files beside a saved summary are still those that it was written for."""
    try:
        return bool(summary.get("files") == _hashes(folder, has_cells=bool(summary.get("cells"))))
    except OSError:
        return False


def _lists_cells(summary: Path) -> bool:
    """Whether the `cells.csv` beside a summary is that result's, and so would be false beside another's."""
    try:
        return CELLS in json.loads(summary.read_bytes())["files"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _model_summary(manifest: Manifest) -> dict[str, Any]:
    return {"name": manifest.name, "id": manifest.model_id, "status": manifest.status, "limits": list(manifest.limits)}


def _hashes(folder: Path, has_cells: bool) -> dict[str, str]:
    return {name: sha256(folder / name) for name in (*_FILES, *[CELLS] * has_cells)}


@dataclass(frozen=True, eq=False)
class SlideResult:
    slide: str
    mpp: tuple[float, float] | None
    """None for an image that was taken whole."""
    grid: TileGrid
    scored: tuple[int, ...]
    """The grid's index of each row of `probabilities`, rising."""
    probabilities: Floats
    cellularity: Floats | None
    """Each scored tile's, in percent. None if the model's classes have none."""
    padded: tuple[int, ...]
    """The scored tiles of a scan that never got all their pixels."""
    overview: Pixels
    manifest: Manifest
    provenance: Provenance
    seconds: float
    screening: Screening | None = None
    roi: Roi | None = None
    cells: Cells | None = None
    """Records of `x`, `y` (level-0 pixels), `class` (a position in `CELL_CLASSES`) and `score`. None if the model
    finds no cells."""
    pen: tuple[int, ...] = ()
    """Tiles without tissue that hold ink or dirt."""
    tissue_outside: tuple[int, ...] = ()
    """Tiles beyond the outline that seem to hold tissue."""
    galleries: Mapping[str, tuple[Exhibit, ...]] = field(default_factory=dict)
    unreadable: tuple[int, ...] = ()
    bounds_origin_px: tuple[int, int] = (0, 0)
    reading_seconds: Mapping[str, float] = field(default_factory=dict)
    """The processor time of each stage of reading a file, over all threads."""
    source: dict[str, str] | None = None
    """What a cohort needs to tell whether this result is still that of its slide, model and settings."""

    @cached_property
    def boxes_px(self) -> NDArray[np.int64]:
        """Each scored tile's x, y, width and height in level-0 pixels, cut off at the slide's edge."""
        return self.grid.boxes(self.scored)

    @cached_property
    def by_student(self) -> NDArray[np.bool_]:
        """For each scored tile, whether the answer is a student's."""
        return np.isin(self.scored, list(self.screening.by_student if self.screening else ()))

    @property
    def flagged(self) -> bool:
        """Whether a scan holds scores of a student that was then found not to suit the slide."""
        return self.screening is not None and self.screening.flagged

    @property
    def mean_cellularity(self) -> float | None:
        """The mean over the scored tiles, by area. None, not 0, where there is no tissue."""
        return None if self.cellularity is None else self._mean_by_area(self.cellularity)

    @property
    def class_fractions(self) -> dict[str, float | None]:
        called = self.probabilities.argmax(axis=1)
        return {c.name: self._mean_by_area(called == i) for i, c in enumerate(self.manifest.classes)}

    @cached_property
    def findings(self) -> Findings | None:
        """The bed, regions and foci. None if the classes have no cellularity, or the image no pixel size."""
        if self.cellularity is None or self.mpp is None:
            return None
        percents = np.array([tile_class.cellularity for tile_class in self.manifest.classes])
        tumour = self.probabilities[:, percents > percents.min()].sum(axis=1)

        def spread(tiles: tuple[int, ...], values: Floats | int) -> NDArray[np.float64]:
            flat = np.zeros(len(self.grid))
            flat[list(tiles)] = values
            return flat.reshape(self.grid.rows, self.grid.columns)

        masks = (
            spread(self.scored + self.unreadable + self.tissue_outside, 1) > 0,
            spread(self.unreadable + self.pen, 1) > 0,
        )
        maps = spread(self.scored, tumour), spread(self.scored, self.cellularity)
        return find_tumour(Tissue(self.grid, self.mpp, *masks, *maps), self.roi)

    @property
    def tumour_bed(self) -> TumourBed | None:
        return self.findings.bed if self.findings else None

    @cached_property
    def cell_counts(self) -> CellCounts | None:
        return None if self.cells is None else count_cells(self.cells, self.tumour_bed)

    @property
    def is_demonstration(self) -> bool:
        return DEMONSTRATION in self.notices

    @property
    def status(self) -> str:
        return "partial" if self.unreadable else "complete"

    @property
    def notices(self) -> list[str]:
        padding = (
            f"{len(self.padded):,} of the {len(self.scored):,} scored tiles never got all their pixels, and were "
            "padded with glass. If strips of tissue were lost, the scores are too low."
        )
        flag = (
            f"FLAGGED: the student disagreed with its teacher too often, after it had scored {self.by_student.sum():,} "
            "tiles. Score the slide's file again."
        )
        screen = (self.screening.student, self.screening.record) if self.screening else None
        found = cautions(self.manifest, self.provenance, screen)
        return [
            *[flag] * self.flagged,
            *found,
            *[padding] * bool(self.padded),
            *(self.roi.notices if self.roi else ()),
            RESEARCH_USE,
        ]

    def summary(self) -> dict[str, Any]:
        manifest, source = self.manifest, self.provenance
        record = manifest.record_for(source.path)
        area = float(self._areas_px.sum()) * self.mpp[0] * self.mpp[1] / 1e6 if self.mpp else None
        fractions, found = self.class_fractions, self.findings
        return {
            "format": FORMAT,
            "status": self.status,
            "slide": self.slide,
            "size_px": list(self.grid.slide_px),
            "bounds_origin_px": list(self.bounds_origin_px),
            "source": self.source,
            "mpp": sum(self.mpp) / 2 if self.mpp else None,
            "mpp_xy": list(self.mpp) if self.mpp else None,
            "tiles": len(self.scored),
            "unreadable_tiles": len(self.unreadable),
            "pen_tiles": len(self.pen),
            "padded_tiles": len(self.padded),
            "scored_area_mm2": area,
            "class_fractions": fractions,
            "class_areas_mm2": None
            if area is None
            else {name: area * (share or 0) for name, share in fractions.items()},
            "probabilities": dict(zip(fractions, self.probabilities[0].tolist(), strict=True))
            if manifest.tiling.whole and self.scored
            else None,
            "mean_cellularity": self.mean_cellularity,
            "tumour_bed": self.tumour_bed.summary() if self.tumour_bed else None,
            "separate_foci": [focus.summary() for focus in found.separate_foci] if found and not self.roi else None,
            "specks": len(found.specks) if found and not self.roi else None,
            "cells": self.cell_counts.summary() if self.cell_counts else None,
            "roi": {"file": self.roi.file} if self.roi else None,
            "model": _model_summary(manifest),
            "screen": self._screen_summary(),
            "device": source.path.device,
            "hardware": source.hardware,
            "backend": source.path.backend,
            "precision": source.path.precision,
            "arithmetic": source.path.arithmetic,
            "gate": {"verdict": source.gate}
            | (record.model_dump(mode="json", include={"data", "reasons", "figures"}) if record else {}),
            "versions": {"dbx-edge": version("dbx-edge"), "python": platform.python_version()} | source.versions,
            "timings": {"load_s": round(source.load_seconds, 3), "slide_s": round(self.seconds, 3)}
            | {"reading_cpu_s": {stage: round(spent, 3) for stage, spent in self.reading_seconds.items()}},
            "notices": self.notices,
        }

    def save(self, folder: Path | str) -> None:
        """Write all the files, and `summary.json` last. A folder without it is unfinished."""
        folder = Path(folder)
        try:
            remove_leftovers(folder)
            with ExitStack() as files:
                scratch = {name: files.enter_context(new_file(folder / name)) for name in _FILES}
                write_table(self, scratch[TILES])
                draw_heatmap(self, self.notices).save(scratch[HEATMAP], "PNG", compress_level=2)
                write_report(self, scratch[REPORT])
                write_geojson(self, scratch[GEOJSON])
                scratch[THUMBNAIL].write_bytes(encoded(draw_thumbnail(self)))
                if self.cells is not None:
                    write_cells(self.cells, files.enter_context(new_file(folder / CELLS)))
                elif _lists_cells(folder / SUMMARY):
                    (folder / CELLS).unlink(missing_ok=True)
                (folder / SUMMARY).unlink(missing_ok=True)
            hashes = _hashes(folder, has_cells=self.cells is not None)
            write_text(folder / SUMMARY, json.dumps(self.summary() | {"files": hashes}, indent=2) + "\n")
        except OSError as error:
            raise OutputError(
                f"The results cannot be written to {folder} ({error}). Choose a writable folder with free space."
            ) from error

    def _screen_summary(self) -> dict[str, Any] | None:
        if (screening := self.screening) is None:
            return None
        return {
            "model": _model_summary(screening.student),
            "precision": screening.path.precision,
            "student_tiles": len(screening.by_student),
            "teacher_tiles": len(self.scored) - len(screening.by_student),
            "audited_tiles": screening.audited,
            "disagreements": screening.disagreed,
            "distrusted": screening.distrusted,
            "flagged": screening.flagged,
        } | screening.record.model_dump(mode="json", include={"threshold", "verdict", "reasons"})

    @property
    def _areas_px(self) -> NDArray[np.float64]:
        """Of each scored tile, the part that is on the slide and inside any outline."""
        shares = self.roi.shares[list(self.scored)] if self.roi else 1.0
        return np.asarray(self.boxes_px[:, 2] * self.boxes_px[:, 3] * shares)

    def _mean_by_area(self, values: NDArray[Any]) -> float | None:
        return float(np.average(values, weights=self._areas_px)) if self.scored else None
