"""Says whose each slide or image is."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.slides import SLIDE_SUFFIXES
from dbx_edge.training.data.items import Item
from dbx_edge.training.data.labels import MISSING, plain
from dbx_edge.training.data.tables import read_table

BREAKHIS_NAME = re.compile(r"SOB_(?P<kind>[BM])_[A-Z]+-\d+-(?P<case>\d+)[A-Z]*-(?P<power>\d+)-\d+", re.IGNORECASE)
UCSB_NAME = re.compile(r"(?P<case>ytma\d+_\d+)_(?P<label>benign|malignant)\d*(_ccd)?", re.IGNORECASE)
_BREAKHIS_ID = re.compile(r"(?:sob_[bm]_[a-z]+[-_])?(?:\d\d-)?(\d{3,})[a-z]{0,3}")
_TCGA_ID = re.compile(r"(tcga-\w\w-\w{4})")
_TCGA_NAME = re.compile(r"(?P<case>TCGA-\w\w-\w{4})\b", re.IGNORECASE)


def patient_key(text: str, where: str = "A table") -> str:
    """One spelling for one patient. Taking two for one costs a little data; taking one for two is a leak.

    In BreakHis, `22549AB` and `22549CD` are two blocks of one case. A TCGA barcode goes on to name a sample.
    """
    if (key := plain_id(text)) in MISSING:
        raise InputError(f"{where} has {text!r} as its patient. Fill it in, or delete the row.")
    key = match[1] if (match := _BREAKHIS_ID.fullmatch(key) or _TCGA_ID.match(key)) else key
    return "-".join(map(plain_id, re.findall(r"\d+|[^\W\d_]+", key))) or key


def plain_id(text: str) -> str:
    """A spreadsheet turns 007 into 7, and a data frame into 7.0."""
    key = plain(text)
    return match[1] if (match := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)) else key


def patient_in_name(file: Path) -> str | None:
    match = BREAKHIS_NAME.fullmatch(file.stem) or UCSB_NAME.fullmatch(file.stem) or _TCGA_NAME.match(file.stem)
    return patient_key(match["case"]) if match else None


class PatientTable:
    """`--patients`. A slide is named by its path below the data, or by any ending of that, with or without suffix."""

    def __init__(self, file: Path) -> None:
        self._file = file
        rows = read_table(file, lambda columns: "patient" in columns and bool(columns & {"slide", "file"}))
        if rows is None:
            raise InputError(f"{file} has no header with the columns slide and patient. Add one.")
        self._patients: defaultdict[str, set[str]] = defaultdict(set)
        for row in rows:
            path = PurePosixPath(row["slide" if "slide" in row.cells else "file"].replace("\\", "/"))
            self._patients[next(_endings(path))].add(patient_key(row["patient"], row.where))

    def patient_of(self, item: Item) -> str:
        """A patch may also be known by its slide's name, with which its own begins: `slide7_x0_y0.png`."""
        slide, words = item.slide, item.image.stem.split("_") if item.label else []
        beginnings = (plain_id("_".join(words[:end])) for end in range(len(words), 0, -1))
        for name in (*_endings(PurePosixPath(slide)), *beginnings):
            if len(found := self._patients.get(name, set())) > 1:
                raise InputError(f"{self._file} gives {slide} to the patients {' and '.join(sorted(found))}. Keep one.")
            if found:
                return next(iter(found))
        raise InputError(f"{self._file} does not say whose {slide} is. Add a row for it.")


def _endings(path: PurePosixPath) -> Iterator[str]:
    parts = (*path.parts[:-1], path.stem if path.suffix.lower() in SLIDE_SUFFIXES else path.name)
    return ("/".join(map(plain_id, parts[start:])) for start in range(len(parts)))
