"""Finds the rows of a table of patients that may mean a slide."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from dbx_edge.runtime.patients.names import endings, plain
from dbx_edge.runtime.slides import SLIDE_SUFFIXES

_SCENE = re.compile(r" scene \d+$")


class RowPosition(NamedTuple):
    patient: int
    slide: int
    """Among that patient's."""


class _IndexedRow(NamedTuple):
    position: RowPosition
    suffix: str


class RowIndex:
    def __init__(self, names: Sequence[Sequence[str]]) -> None:
        """`names` has those of each patient's rows."""
        self._by_name: defaultdict[str, list[_IndexedRow]] = defaultdict(list)
        self._by_ending: defaultdict[str, list[_IndexedRow]] = defaultdict(list)
        self._by_folder: defaultdict[str, list[RowPosition]] = defaultdict(list)
        self._found: dict[tuple[str, str], Sequence[RowPosition]] = {}
        for number, own in enumerate(names):
            for position, name in enumerate(own):
                self._add(name, RowPosition(number, position))

    def rows_for(self, path: str, folder: str) -> Sequence[RowPosition]:
        if (path, folder) not in self._found:
            self._found[path, folder] = sorted({*self._rows_for_path(path), *self._by_folder.get(plain(folder), ())})
        return self._found[path, folder]

    def _add(self, name: str, position: RowPosition) -> None:
        """A row names a result's folder by a slash after it, or by the tag in it."""
        is_folder = name.endswith(("/", "\\"))
        if is_folder or "~" in name:
            self._by_folder[plain(name.rstrip("/\\"))].append(position)
        if is_folder:
            return
        row = _IndexedRow(position, _suffix(name))
        whole, *shorter = endings(name)
        self._by_name[whole].append(row)
        for ending in shorter:
            self._by_ending[ending].append(row)

    def _rows_for_path(self, path: str) -> list[RowPosition]:
        for name in dict.fromkeys((path, _SCENE.sub("", path))):
            own = list(endings(name))
            shorter = [row for ending in own for row in self._by_name.get(ending, ())]
            longer = self._by_ending.get(own[0], ())
            fitting = sorted({row.position for row in (*shorter, *longer) if row.suffix in ("", _suffix(name))})
            if fitting:
                return fitting
        return []


@functools.lru_cache(maxsize=1)
def index_of(names: tuple[tuple[str, ...], ...]) -> RowIndex:
    """Kept, since an entered value makes a new table with the same rows."""
    return RowIndex(names)


def _suffix(slide: str) -> str:
    suffix = PurePosixPath(slide).suffix.lower()
    return suffix if suffix in SLIDE_SUFFIXES else ""
