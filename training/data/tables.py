"""Reads CSV tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.slides import SLIDE_SUFFIXES

SUFFIXES = frozenset({".csv", ".tsv"})
MAX_BYTES = 100_000_000
_TITLE_ROWS = 20

ALIASES = {
    "file": ("file", "filename", "path", "filepath", "image", "imagename", "patch"),
    "label": ("label", "class", "cellularity", "y"),
    "patient": ("patient", "patientid", "case", "caseid"),
    "slide": ("slide", "slideid", "slidename", "wsi", "wsiid"),
    "rid": ("rid",),
}
"""What each column may be called, in any letter case, with or without spaces."""


@dataclass(frozen=True)
class Row:
    where: str
    cells: Mapping[str, str]
    """By the keys of `ALIASES`."""

    def __getitem__(self, column: str) -> str:
        if not self.cells[column]:
            raise InputError(f"{self.where} has no {column}. Fill it in, or delete the row.")
        return self.cells[column]


def read_table(file: Path, suits: Callable[[set[str]], bool]) -> list[Row] | None:
    """The rows below the first header whose columns suit, or None if there is no such header."""
    if file.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{file} is a workbook. Save its sheet as CSV UTF-8.")
    if file.suffix.lower() in SLIDE_SUFFIXES:
        raise InputError(f"{file} is one image. Give the folder of the data set, or its table.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES // 10**6} MB, the limit for a table. Keep only its labels.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in islice(reader, _TITLE_ROWS):
                if suits(set(_columns(header))):
                    lines = ((f"{file.name} line {reader.line_num}", cells) for cells in reader)
                    return _rows(file, header, [line for line in lines if any(map(str.strip, line[1]))])
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(
            f"{file} cannot be read as a table ({error}). Check its quotes, and save it as CSV."
        ) from error
    return None


def _plain(title: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", title.casefold())


def _columns(header: list[str]) -> dict[str, int]:
    """Of two columns that could serve, the one with the earlier alias does."""
    titles = list(map(_plain, header))
    found = {key: next((titles.index(a) for a in names if a in titles), None) for key, names in ALIASES.items()}
    return {key: position for key, position in found.items() if position is not None}


def _rows(file: Path, header: list[str], lines: list[tuple[str, list[str]]]) -> list[Row]:
    columns, titles = _columns(header), list(map(_plain, header))
    for position in columns.values():
        if titles.count(titles[position]) > 1:
            raise InputError(f"{file} has two columns called {header[position]!r}. Remove or rename one.")
    in_percent = "label" in columns and "%" in header[columns["label"]]
    rows = []
    for where, cells in lines:
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(f"{where} has more cells than the header. Quote a number that has a decimal comma.")
        values = {key: cells[position].strip() if position < len(cells) else "" for key, position in columns.items()}
        if in_percent and values["label"][-1:].isdigit():
            values["label"] += "%"
        # Tables that were joined end to end repeat their header.
        if cells != header:
            rows.append(Row(where, values))
    return rows
