"""`--patients`: whose each slide is, and what the laboratory has entered for each patient."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.patients.columns import Column, Meaning, find_columns
from dbx_edge.runtime.patients.names import PatientIds, plain
from dbx_edge.runtime.patients.row_index import RowIndex, RowPosition, index_of
from dbx_edge.runtime.patients.tables import ALIASES, Row, read_table
from dbx_edge.runtime.patients.units import COUNT, MILLIMETRES, PERCENT, Quantity
from dbx_edge.runtime.progress import Notice, Reporter, some

DIAMETERS = ("bed_diameter_1_mm", "bed_diameter_2_mm")
CELLULARITY = "cellularity"
IN_SITU = "in_situ_percent"
NODES = "positive_nodes"
METASTASIS = "largest_metastasis_mm"
NO_RESIDUAL_INVASIVE = "no_residual_invasive"
TISSUE = "tissue"

INPUTS = {
    CELLULARITY: ("Cellularity of the bed", "%"),
    IN_SITU: ("Share in situ", "%"),
    DIAMETERS[0]: ("Bed diameter", " mm"),
    DIAMETERS[1]: ("Diameter at right angles", " mm"),
    NODES: ("Positive nodes", ""),
    METASTASIS: ("Largest metastasis", " mm"),
}
"""The formula's, each with its title and unit."""

Value = bool | float | str | None

MAX_COLUMNS = 1000

_COLUMNS = {
    "slide": (*ALIASES["slide"], *ALIASES["file"]),
    "patient": ALIASES["patient"],
    "tissue": ("tissue", "tissuetype"),
}
_TISSUES = {"": False, "breast": False} | dict.fromkeys(("node", "nodes", "lymph node", "lymph nodes", "ln"), True)


def _diameter(number: int) -> Meaning:
    names = [f"{prefix}beddiameter{number}" for prefix in ("", "tumour", "tumor")]
    sizes = "(diam|dimension|size|length|width|extent)"
    resemblance = rf"(?<!em)bed.*{sizes}|{sizes}.*(?<!em)bed|^(d|(tumou?r)?bedd?)[12]?[mc]m$|^diameter[12]"
    return Meaning(names, resemblance, Quantity(MILLIMETRES, 500))


MEANINGS = {
    DIAMETERS[0]: _diameter(1),
    DIAMETERS[1]: _diameter(2),
    CELLULARITY: Meaning(["cellularity"], "cellularity", Quantity(PERCENT, 100)),
    IN_SITU: Meaning(
        ["insitu"],
        r"insitu(?!hybrid)|^(%|percent(age)?)?(of)?d?cis(%|percent.*|pct|share|fraction)?$",
        Quantity(PERCENT, 100),
    ),
    NODES: Meaning(
        ["positivenodes", "positivelymphnodes", "nodespositive"],
        r"(pos|positive|involved)(lymph)?(node|ln)|(node|^ln)s?(pos(itive|$)|involved|\+)",
        Quantity(COUNT, 200),
    ),
    METASTASIS: Meaning(
        ["largestmetastasis"],
        r"(largest|max|size|diam).*(metasta|deposit)|(metasta|deposit).*(size|diam|[mc]m$)|largestmet",
        Quantity(MILLIMETRES, 300),
    ),
    NO_RESIDUAL_INVASIVE: Meaning(["noresidualinvasive"], "noresidual|^residualinvasive"),
}


class ListedSlide(BaseModel):
    name: str
    is_node: bool


class Entry(BaseModel):
    """What a person has entered on a patient's page."""

    column: str
    slide: str = ""
    """The name of the row that a `tissue` is for."""
    value: Value
    table_had: Value
    """When it was entered."""
    table_rows: list[str] = []
    """The slides that the table then gave the patient."""
    table_has: Value = None
    entered_for: str | None = None
    """The patient who had this one's slides then, and whom the table no longer lists."""
    person: str
    time: str

    @property
    def subject(self) -> tuple[str, str]:
        return self.column, plain(self.slide)

    @property
    def differs_from_the_table(self) -> bool:
        return self.table_has not in (None, self.value)

    @property
    def is_in_conflict(self) -> bool:
        """Whether the person cannot have seen what the table says now."""
        return self.entered_for is not None or (self.differs_from_the_table and self.table_has != self.table_had)


class Patient(BaseModel):
    name: str
    slides: list[ListedSlide] = []
    entered: dict[str, float] = {}
    """By column. A blank has no entry."""
    no_residual_invasive: bool | None = None
    further: dict[str, str] = {}
    """The columns that are not read, by their titles."""
    entries: list[Entry] = []
    """The fields above follow these, where there are any."""
    table_rows: list[str] | None = None
    """Where there are entries: the names of the slides as the table has them."""

    @property
    def rows_in_the_table(self) -> list[str]:
        return [slide.name for slide in self.slides] if self.table_rows is None else self.table_rows


class CaseTable(BaseModel):
    patients: list[Patient]
    has_in_situ: bool
    """Whether it has that column. If so, a blank there is a value that is still to come."""

    def rows_for(self, path: str, folder: str = "") -> Sequence[RowPosition]:
        """Those that may mean the slide shown as `path`, whose result is in `folder`."""
        return self._index.rows_for(path, folder)

    def is_node(self, path: str, folder: str = "") -> bool:
        return any(self.patients[row.patient].slides[row.slide].is_node for row in self.rows_for(path, folder))

    @cached_property
    def _index(self) -> RowIndex:
        return index_of(tuple(tuple(slide.name for slide in patient.slides) for patient in self.patients))


def title_of(column: str, slide: str = "") -> str:
    if column == TISSUE:
        return f"Slide {slide}"
    return "No residual invasive" if column == NO_RESIDUAL_INVASIVE else INPUTS[column][0]


def with_titles(text: str) -> str:
    """A sentence that names the table's columns, as a page's reader knows them."""
    columns = (column for column in MEANINGS if "_" in column)
    return re.sub("|".join(columns), lambda found: f"\u201c{title_of(found[0])}\u201d", text)


def words_for(column: str, value: Value) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else f"{value:g}{INPUTS[column][1]}"


def read_case_table(file: Path, reporter: Reporter) -> CaseTable:
    rows = read_table(file, lambda columns: {"slide", "patient"} <= columns, _COLUMNS)
    if not rows:
        raise InputError(f"{file} has no rows under a header with the columns slide and patient. Add them.")
    header = rows[0].header
    if len(header.columns) + len(header.further) > MAX_COLUMNS:
        raise InputError(f"{file} has over {MAX_COLUMNS:,} columns, the limit for a table of patients. Remove some.")
    columns = find_columns(header, MEANINGS)
    for column in columns:
        column.check_unit(rows)
    used = {column.position for column in columns}
    further = [title for title, position in header.further.items() if position not in used]
    if "tissue" not in header.columns:
        _check_no_nodes(rows)
    patients = [_patient(own, columns, further) for own in _rows_by_patient(rows)]
    _note_unused(file, further, header.other_sheets, reporter)
    return CaseTable(patients=patients, has_in_situ=any(column.name == IN_SITU for column in columns))


def _check_no_nodes(rows: Sequence[Row]) -> None:
    """Without the column tissue, every slide is measured as breast."""
    for row in rows:
        for title, text in row.further.items():
            if "node" in text.casefold() and plain(text) in _TISSUES:
                raise InputError(
                    f"{row.where} has {text!r} as {title!r}, and the table has no column tissue. "
                    "Give that column this title, or add one with breast or node for each slide."
                )


def _rows_by_patient(rows: Sequence[Row]) -> list[list[Row]]:
    ids = PatientIds()
    by_patient = defaultdict(list)
    listings: dict[str, tuple[Row, tuple[str, bool]]] = {}
    for row in rows:
        patient = ids.add(row["patient"], row.where)
        listing = (patient, _is_node(row))
        first_row, first_listing = listings.setdefault(plain(row["slide"]), (row, listing))
        if first_listing != listing:
            raise InputError(f"{first_row.where} and {row.where} say different things of {row['slide']}. Keep one.")
        by_patient[patient].append(row)
    return list(by_patient.values())


def _is_node(row: Row) -> bool:
    is_node = _TISSUES.get(plain(row.cells.get("tissue", "")))
    if is_node is None:
        raise InputError(f"{row.where} has the tissue {row['tissue']!r}. Write breast or node.")
    return is_node


def _patient(rows: Sequence[Row], columns: Sequence[Column], further: Sequence[str]) -> Patient:
    slides: dict[str, ListedSlide] = {}
    for row in rows:
        slides.setdefault(plain(row["slide"]), ListedSlide(name=row["slide"], is_node=_is_node(row)))
    values = {column.name: _one_value(rows, column) for column in columns}
    answers = {name: value for name, value in values.items() if isinstance(value, bool)}
    further_cells = [row.further for row in rows]
    return Patient(
        name=rows[0]["patient"],
        slides=list(slides.values()),
        entered={name: value for name, value in values.items() if isinstance(value, float)},
        no_residual_invasive=answers.get(NO_RESIDUAL_INVASIVE),
        further={title: _joined(cells[title] for cells in further_cells) for title in further},
    )


def _one_value(rows: Sequence[Row], column: Column) -> float | bool | None:
    first_row = rows[0]
    first = None
    for row in rows:
        value = column.read(row)
        if first is None:
            first_row = row
            first = value
        elif value is not None and value != first:
            raise InputError(
                f"{row.where} gives {row['patient']} {row.at(column.position)} as {column.name}, and an earlier row "
                f"{first_row.at(column.position)}. It is the whole specimen's, so give one value."
            )
    return first


def _joined(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))


def _note_unused(file: Path, titles: Sequence[str], sheets: Sequence[str], reporter: Reporter) -> None:
    sentences = []
    if titles:
        sentences.append(f"These columns of {file.name} are copied to cases.csv and not used: {some(titles, 10)}.")
        sentences.append(f"It uses {', '.join((*_COLUMNS, *MEANINGS))}.")
    if sheets:
        sentences.append(f"These sheets of {file.name} are not read: {some(sheets, 10)}.")
    if sentences:
        reporter.note(Notice("columns-unused", " ".join(sentences)))
