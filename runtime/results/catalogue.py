"""What an output folder remembers between runs, so that no run has to read the earlier results again.

Each slide's record is kept for its patient. Its row is kept ready for the table and for the page, so that writing those
is little more than a copy.
"""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dbx_edge.runtime.patients import SlideRecord
from dbx_edge.runtime.results.writers.cohort_page import page_cells, page_shape
from dbx_edge.runtime.results.writers.cohort_table import Row, header_line, review_columns, table_columns, table_line

NO_RESULT = -1
_VERSION = 4
"""A catalogue of an unknown version is made anew from the results."""

_FROM_VERSION_1 = """
    BEGIN;
    ALTER TABLE slides ADD COLUMN record TEXT;
    UPDATE slides SET record = row;
    PRAGMA user_version = 2;
    COMMIT;
"""
"""A row has all of a record but its figures."""

_FROM_VERSIONS_2_AND_3 = f"UPDATE slides SET changed = 0 WHERE changed != {NO_RESULT};"
"""Each result is marked as changed, so that its figures are read from it again."""

_COLUMNS = """(folder BLOB PRIMARY KEY, name BLOB, location TEXT, sha256 TEXT, changed INTEGER, result TEXT,
    path BLOB, status TEXT, shape INTEGER, line BLOB, cells TEXT, row TEXT, record TEXT)"""
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS slides {_COLUMNS};
    CREATE INDEX IF NOT EXISTS by_name ON slides (name, location);
    CREATE INDEX IF NOT EXISTS by_path ON slides (path);
    CREATE TABLE IF NOT EXISTS shapes (id INTEGER PRIMARY KEY, shape TEXT UNIQUE);
    CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value TEXT);
    CREATE TEMP TABLE passing {_COLUMNS};
    CREATE TEMP VIEW shown AS
        SELECT * FROM passing UNION ALL SELECT * FROM slides WHERE folder NOT IN (SELECT folder FROM passing);
    PRAGMA user_version = {_VERSION};
"""


class Entry(NamedTuple):
    """What is known of a folder that holds a result, or of a slide that failed and has none."""

    location: str
    sha256: str
    changed: int
    """The folder's time of change when it was last read. `NO_RESULT` if there is none."""
    result: str
    """Tells one result in this folder from the next. For a slide with none, it stands for the folder that was given."""


class Catalogue:
    """For one thread at a time. Changes last once they are committed."""

    def __init__(self, file: Path) -> None:
        self._store = sqlite3.connect(file, check_same_thread=False)
        try:
            version = self._one("PRAGMA user_version")
        except sqlite3.DatabaseError:
            version = None
        if version == 1:
            self._store.executescript(_FROM_VERSION_1)
        if version in (1, 2, 3):
            self._store.executescript(_FROM_VERSIONS_2_AND_3)
        elif version not in (0, _VERSION):
            self._store.close()
            file.unlink()
            self._store = sqlite3.connect(file, check_same_thread=False)
        self._store.executescript(_SCHEMA)
        self._columns: list[str] = self.recall("columns") or []
        self._held: dict[str, SlideRecord] | None = None
        """The shown records by their folders, once they have been asked for."""
        self._in_order: Sequence[SlideRecord] | None = None

    def put(self, record: SlideRecord, row: Row, entry: Entry | None) -> None:
        """A slide without an entry is shown in this run only, in place of any that is stored."""
        shape = json.dumps([list(row), *page_shape(row)])
        self._store.execute("INSERT OR IGNORE INTO shapes (shape) VALUES (?)", [shape])
        folder = os.fsencode(record.folder)
        values = [
            folder,
            _key(record.slide),
            *(entry or [None] * len(Entry._fields)),
            os.fsencode(record.path or ""),
            record.status,
            self._one("SELECT id FROM shapes WHERE shape = ?", shape),
            table_line(row, self._columns),
            page_cells(row),
            json.dumps({key: value for key, value in row.items() if key != "notices"}),
            # pydantic's own JSON refuses a file's name that is not valid Unicode.
            json.dumps(record.model_dump()),
        ]
        self._store.execute("DELETE FROM passing WHERE folder = ?", [folder])
        table = "slides" if entry else "passing"
        self._store.execute(f"INSERT OR REPLACE INTO {table} VALUES ({','.join('?' * len(values))})", values)
        self._hold(record)

    def set_review(self, record: SlideRecord) -> None:
        """For a stored record that differs from this one only in its signature."""
        folder = os.fsencode(record.folder)
        row = json.loads(self._one("SELECT row FROM slides WHERE folder = ?", folder)) | review_columns(
            record.signature
        )
        values = [table_line(row, self._columns), page_cells(row), json.dumps(row), json.dumps(record.model_dump())]
        self._store.execute(
            "UPDATE slides SET (line, cells, row, record) = (?, ?, ?, ?) WHERE folder = ?", [*values, folder]
        )
        self._hold(record)

    def signed(self) -> set[str]:
        """The folders whose records have a signature."""
        found = self._store.execute("""SELECT folder FROM slides WHERE instr(row, '"review": "signed"')""")
        return {os.fsdecode(folder) for (folder,) in found}

    def remove(self, folder: str) -> None:
        self._store.execute("DELETE FROM slides WHERE folder = ?", [os.fsencode(folder)])
        self._forget_records()

    def entry(self, folder: str) -> Entry | None:
        query = "SELECT location, sha256, changed, result FROM slides WHERE folder = ?"
        found = self._store.execute(query, [os.fsencode(folder)]).fetchone()
        return Entry(*found) if found else None

    def holds(self, folder: str) -> bool:
        """Whether that folder has a result."""
        entry = self.entry(folder)
        return entry is not None and entry.changed != NO_RESULT

    def record(self, folder: str) -> SlideRecord:
        """Of a folder that has an entry."""
        return _record(self._one("SELECT record FROM slides WHERE folder = ?", os.fsencode(folder)))

    def times(self) -> dict[str, int]:
        found = self._store.execute("SELECT folder, changed FROM slides WHERE changed != ?", [NO_RESULT])
        return {os.fsdecode(name): at for name, at in found}

    def folders(self) -> list[str]:
        """Those with a result."""
        query = "SELECT CAST(group_concat(folder, '/') AS BLOB) FROM slides WHERE changed != ?"
        names = self._one(query, NO_RESULT)
        return os.fsdecode(names).split("/") if names else []

    def forget_failures(self, given: str) -> None:
        self._store.execute("DELETE FROM slides WHERE changed = ? AND result = ?", [NO_RESULT, given])
        self._forget_records()

    def forget_failure(self, folder: str) -> None:
        self._store.execute("DELETE FROM passing WHERE folder = ?", [os.fsencode(folder)])
        self._store.execute("DELETE FROM slides WHERE folder = ? AND changed = ?", [os.fsencode(folder), NO_RESULT])
        self._forget_records()

    def forget_failures_without_results(self, given: str) -> None:
        """Only those of files that have no result at all."""
        with_result = "SELECT location FROM slides WHERE changed != ?1"
        query = f"DELETE FROM slides WHERE changed = ?1 AND result = ?2 AND location NOT IN ({with_result})"
        self._store.execute(query, [NO_RESULT, given])
        self._forget_records()

    def folder_at(self, slide: str, location: str) -> str | None:
        found = self._one("SELECT min(folder) FROM slides WHERE name = ? AND location = ?", _key(slide), location)
        return None if found is None else os.fsdecode(found)

    def namesakes(self, slide: str) -> list[tuple[str, str]]:
        """The folders of the slides of this name, each with its slide's hash."""
        found = self._store.execute("SELECT folder, sha256 FROM slides WHERE name = ? ORDER BY folder", [_key(slide)])
        return [(os.fsdecode(folder), content) for folder, content in found]

    def has_path(self, path: str, but_in: str) -> bool:
        query = "SELECT count(*) FROM shown WHERE path = ? AND folder != ?"
        return bool(self._one(query, os.fsencode(path), os.fsencode(but_in)))

    def shapes(self) -> list[Any]:
        """For each kind of row: its columns, and then what `page_shape` gave."""
        query = "SELECT shape FROM shapes WHERE id IN (SELECT shape FROM shown) ORDER BY shape"
        return [json.loads(shape) for (shape,) in self._store.execute(query)]

    def counts(self) -> dict[str, int]:
        return dict(self._store.execute("SELECT status, count(*) FROM shown GROUP BY status"))

    def table(self) -> list[bytes]:
        """The header, and the rows' lines. Only a new column makes them anew."""
        columns = table_columns([shape[0] for shape in self.shapes()])
        if columns != self._columns:
            self._store.create_function("line", 1, lambda row: table_line(json.loads(row), columns))
            for table in ("slides", "passing"):
                self._store.execute(f"UPDATE {table} SET line = line(row)")
            self._columns = columns
            self.remember("columns", columns)
        return [header_line(columns), self._joined("line", "")]

    def records(self) -> Sequence[SlideRecord]:
        """The same object until one changes."""
        if self._in_order is None:
            shown = self.shown()
            self._in_order = [shown[folder] for folder in sorted(shown)]
        return self._in_order

    def shown(self) -> Mapping[str, SlideRecord]:
        """The same by their folders."""
        if self._held is None:
            self._held = {record.folder: record for record in map(_record, self._joined("record", "\n").splitlines())}
        return self._held

    def cells(self) -> list[str]:
        return self._joined("cells", "\n").decode().splitlines()

    def recall(self, key: str) -> Any:
        return json.loads(self._one("SELECT max(value) FROM notes WHERE key = ?", key) or "null")

    def remember(self, key: str, value: object) -> None:
        self._store.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", [key, json.dumps(value)])

    def commit(self) -> None:
        self._store.commit()

    def close(self) -> None:
        self._store.close()

    def _hold(self, record: SlideRecord) -> None:
        self._in_order = None
        if self._held is not None:
            self._held[record.folder] = record

    def _forget_records(self) -> None:
        self._held = None
        self._in_order = None

    def _joined(self, column: str, separator: str) -> bytes:
        """As one value, since Python gives way to other threads at each row that it fetches, and waits for its turn."""
        in_order = f"SELECT {column}, folder FROM shown ORDER BY folder LIMIT -1"
        return bytes(self._one(f"SELECT CAST(group_concat({column}, ?) AS BLOB) FROM ({in_order})", separator) or b"")

    def _one(self, query: str, *values: object) -> Any:
        return self._store.execute(query, values).fetchone()[0]


def _record(stored: str | bytes) -> SlideRecord:
    return SlideRecord.model_validate(json.loads(stored))


def _key(slide: str) -> bytes:
    """Windows and macOS do not tell names apart by case. A file's name need not be valid Unicode."""
    return slide.casefold().encode(errors="surrogatepass")
