"""Keeps the patients' pages in an output folder true to their cases."""

from collections.abc import Mapping
from pathlib import Path

from dbx_edge.runtime.bundle import json_hash
from dbx_edge.runtime.patients import Case
from dbx_edge.runtime.results.file_names import PATIENTS, REPLACED
from dbx_edge.runtime.results.result_folder import has_mark, portable, tagged, vacant_name
from dbx_edge.runtime.results.writers.case_page import case_page
from dbx_edge.runtime.results.writers.cohort_page import PAGE_MARK
from dbx_edge.runtime.system import move, new_file


class PatientPages:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._written: dict[str, Case] = {}

    def write(self, wanted: Mapping[str, Case], cohort_page: str) -> None:
        """Only those that have changed. The page of a patient who has left moves to `replaced/`."""
        if not self._written or self._written.keys() != wanted.keys():
            self._clear_the_way(wanted)
        for page, case in wanted.items():
            if self._written.get(page) is not case:
                _write_if_changed(self._out / page, case_page(case, cohort_page))
        self._written = dict(wanted)

    def _clear_the_way(self, wanted: Mapping[str, Case]) -> None:
        present = {f"{PATIENTS}/{file.name}" for file in (self._out / PATIENTS).glob("*.html")}
        for page in present - (wanted.keys() & self._written.keys()):
            file = self._out / page
            # One of ours that is no longer wanted, or a user's own that is in the way.
            if has_mark(file, PAGE_MARK) != (page in wanted):
                move(file, vacant_name(self._out / REPLACED, file.stem, file.suffix))


def page_name(case: Case) -> str:
    """Below the output folder."""
    name = portable(case.patient.encode("ascii", "replace").decode())
    is_plain = name == case.patient and len(name) < 60
    return f"{PATIENTS}/{name if is_plain else tagged(name, json_hash(case.patient)[:8])}.html"


def _write_if_changed(file: Path, content: bytes) -> None:
    if not (file.is_file() and file.read_bytes() == content):
        with new_file(file) as scratch:
            scratch.write_bytes(content)
