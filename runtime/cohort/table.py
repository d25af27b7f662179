"""A row for each slide of an output folder, written as `slides.csv` and `index.html`."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dbx_edge.runtime.cohort.jobs import Outcome
from dbx_edge.runtime.cohort.page import INDEX, cohort_page, pictures
from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.storage import new_file, remove_leftovers

TABLE = "slides.csv"
_FIGURES = ("tiles", "unreadable_tiles", "scored_area_mm2", "mean_cellularity", "mpp")
_PROVENANCE = ("model", "model_id", "model_status", "backend", "precision", "gate")
_BED = ("bed_diameter_1_mm", "bed_diameter_2_mm", "bed_area_mm2", "bed_cellularity")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class SlideTable:
    """Starts from the results that earlier runs left in the folder."""

    def __init__(self, out: Path, earlier: Mapping[Path, dict[str, Any]]) -> None:
        self._file = out / TABLE
        remove_leftovers(out)
        self._rows = {f.name: _row(s.get("slide"), s["status"], f, s, None) for f, s in earlier.items()}

    def set(self, outcome: Outcome) -> None:
        folder = outcome.job.folder
        row = _row(outcome.job.slide.path.name, outcome.status, folder, outcome.summary, outcome.cause)
        self._rows[folder.name] = row

    def write(self) -> None:
        rows = [self._rows[folder] for folder in sorted(self._rows)]
        fractions = dict.fromkeys(key for row in rows for key in row if key.startswith("fraction_"))
        text = io.StringIO()
        columns = ["slide", "status", *_FIGURES, *fractions, *_PROVENANCE, "folder", "sha256", "cause", *_BED]
        columns += [
            "separate_foci",
            "roi",
            "student",
            "student_tiles",
            "cascade",
            *dict.fromkeys(k for row in rows for k in row if k == "class" or k.startswith("prob_")),
            *dict.fromkeys(k for row in rows for k in row if k.startswith(("cells_", "bed_lymphocytes"))),
        ]
        writer = csv.DictWriter(text, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
        # Excel reads accents only after a byte-order mark, which other readers are better off without.
        encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
        # The page first, since a spreadsheet may be holding the table open.
        _store(self._file.with_name(INDEX), cohort_page(rows))
        _store(self._file, text.getvalue().encode(encoding, "backslashreplace"))


def _store(file: Path, content: bytes) -> None:
    try:
        with new_file(file) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise OutputError(
            f"{file} cannot be written ({error}). Close it in other programs, and check the free space."
        ) from error


def _row(
    slide: object, status: str, folder: Path, summary: Mapping[str, Any] | None, cause: str | None
) -> dict[str, Any]:
    row = {"slide": slide, "status": status, "folder": folder.name, "cause": cause} | pictures(folder, bool(summary))
    if summary is None:
        return row
    model, bed, foci = summary.get("model", {}), summary.get("tumour_bed"), summary.get("separate_foci")
    if bed:
        row |= dict(zip(_BED, (*bed["diameters_mm"], bed["area_mm2"], bed["mean_cellularity"]), strict=True))
    if probabilities := summary.get("probabilities"):
        row |= {"class": max(probabilities, key=probabilities.get)} | {f"prob_{k}": p for k, p in probabilities.items()}
    if screen := summary.get("screen"):
        row |= {"student": screen["model"]["name"], "cascade": "flagged" if screen["flagged"] else screen["verdict"]}
        row["student_tiles"] = screen["student_tiles"]
    if cells := summary.get("cells"):
        row |= {f"cells_{name}": count for name, count in cells["counts"].items()}
        row["bed_lymphocytes_per_mm2"] = cells["bed_lymphocytes_per_mm2"]
    row["limits"] = model.get("limits", [])
    row["roi"] = (summary.get("roi") or {}).get("file")
    row["separate_foci"] = None if foci is None else len(foci)
    return (
        row
        | {key: summary.get(key) for key in (*_FIGURES, "backend", "precision")}
        | {
            f"fraction_{name}": share
            for name, share in summary.get("class_fractions", {}).items()
            if summary.get("mpp")
        }
        | {"model": model.get("name"), "model_id": model.get("id", "")[:12], "model_status": model.get("status")}
        | {"gate": summary.get("gate", {}).get("verdict"), "sha256": (summary.get("source") or {}).get("sha256")}
    )


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
