"""Puts the cohort's page and tables in an output folder, and loses nothing of a user's in doing so."""

import hashlib
import os
from pathlib import Path

from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results.catalogue import Catalogue
from dbx_edge.runtime.results.file_names import CASES, INDEX, REPLACED, TABLE
from dbx_edge.runtime.results.result_folder import has_mark, vacant_name
from dbx_edge.runtime.system import move, new_file, sha256


class TableFiles:
    def __init__(self, out: Path, catalogue: Catalogue, reporter: Reporter) -> None:
        self.paths = {name: out / name for name in (INDEX, TABLE, CASES)}
        """By their usual names, which a user's own files may have."""
        self._out = out
        self._catalogue = catalogue
        self._reporter = reporter

    def write(self, name: str, mark: bytes, content: bytes) -> None:
        """A user's own file of that name stays. One of ours that has been edited moves to `replaced/`."""
        file = self.paths[name]
        our_hashes = self._catalogue.recall(file.name) or []
        present_hash = sha256(file) if file.is_file() else None
        if os.path.lexists(file) and present_hash not in our_hashes:
            was_ours = bool(our_hashes and present_hash) or has_mark(file, mark)
            if file.name == name and not was_ours:
                self.paths[name] = file.with_name(f"dbx-edge-{name}")
                text = f"{file} is not from dbx-edge, and is left as it is. Ours is {self.paths[name].name}."
                self._reporter.note(Notice("foreign-table", text))
                return self.write(name, mark, content)
            kept = vacant_name(self._out / REPLACED, file.stem, file.suffix)
            move(file, kept)
            self._reporter.note(Notice("table-replaced", f"{file} may have been edited, so it is kept as {kept}."))
            present_hash = None
        # Both, since a kill may come before the new file is in place.
        self._catalogue.remember(file.name, [present_hash or "", hashlib.sha256(content).hexdigest()])
        self._catalogue.commit()
        with new_file(file) as scratch:
            scratch.write_bytes(content)
        return None
