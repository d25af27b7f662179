"""`slides.csv`: a row for each slide of an output folder."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dbx_edge.runtime.cohort.jobs import Outcome
from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.storage import new_file, remove_leftovers

TABLE = "slides.csv"
_FIGURES = ("tiles", "unreadable_tiles", "scored_area_mm2", "mean_cellularity", "mpp")
_PROVENANCE = ("model", "model_id", "model_status", "backend", "precision", "gate")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class SlideTable:
    """Starts from the results that earlier runs left in the folder."""

    def __init__(self, out: Path, earlier: Mapping[Path, dict[str, Any]]) -> None:
        self._file = out / TABLE
        remove_leftovers(out)
        self._rows = {f.name: _row(s.get("slide"), s["status"], f.name, s, None) for f, s in earlier.items()}

    def set(self, outcome: Outcome) -> None:
        folder = outcome.job.folder.name
        row = _row(outcome.job.slide.path.name, outcome.status, folder, outcome.summary, outcome.cause)
        self._rows[folder] = row

    def write(self) -> None:
        rows = [self._rows[folder] for folder in sorted(self._rows)]
        fractions = dict.fromkeys(key for row in rows for key in row if key.startswith("fraction_"))
        text = io.StringIO()
        columns = ["slide", "status", *_FIGURES, *fractions, *_PROVENANCE, "folder", "sha256", "cause"]
        writer = csv.DictWriter(text, columns)
        writer.writeheader()
        writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
        # Excel reads accents only after a byte-order mark, which other readers are better off without.
        encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
        try:
            with new_file(self._file) as scratch:
                scratch.write_bytes(text.getvalue().encode(encoding, "backslashreplace"))
        except OSError as error:
            raise OutputError(
                f"{self._file} cannot be written ({error}). Close it in other programs, and check the free space."
            ) from error


def _row(
    slide: object, status: str, folder: str, summary: Mapping[str, Any] | None, cause: str | None
) -> dict[str, Any]:
    row = {"slide": slide, "status": status, "folder": folder, "cause": cause}
    if summary is None:
        return row
    model = summary.get("model", {})
    return (
        row
        | {key: summary.get(key) for key in (*_FIGURES, "backend", "precision")}
        | {f"fraction_{name}": share for name, share in summary.get("class_fractions", {}).items()}
        | {"model": model.get("name"), "model_id": model.get("id", "")[:12], "model_status": model.get("status")}
        | {"gate": summary.get("gate", {}).get("verdict"), "sha256": (summary.get("source") or {}).get("sha256")}
    )


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
