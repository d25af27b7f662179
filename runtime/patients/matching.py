"""Finds the slides that the table lists for each patient."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from dbx_edge.runtime.patients.case_table import CaseTable, ListedSlide
from dbx_edge.runtime.patients.slide_records import SlideFigures, SlideRecord
from dbx_edge.runtime.progress import some

_Matches: TypeAlias = list[tuple[int, SlideRecord]]
"""The slides that fit a patient's rows, each after its row's position."""


class _Matched(NamedTuple):
    listed: Sequence[ListedSlide]
    matches: _Matches
    slides: tuple[SlideRecord, ...]
    pixel_hashes: frozenset[str]


class Matcher:
    """It remembers its last answer, since an edit or an entry changes one patient among thousands."""

    def __init__(self) -> None:
        self._earlier: list[_Matched] = []

    def slides_by_patient(self, table: CaseTable, slides: Iterable[SlideRecord]) -> list[tuple[SlideRecord, ...]]:
        """In the table's order. A slide that cannot be used has another status than `complete`."""
        matches = _matches(table, slides)
        patients = [self._one(number, own.slides, matches[number]) for number, own in enumerate(table.patients)]
        self._earlier = patients
        return _unless_shared(patients, table)

    def _one(self, number: int, listed: Sequence[ListedSlide], matches: _Matches) -> _Matched:
        earlier = self._earlier[number] if number < len(self._earlier) else None
        if earlier and earlier.listed == listed and earlier.matches == matches:
            return earlier
        by_row: defaultdict[int, list[SlideRecord]] = defaultdict(list)
        for position, slide in matches:
            by_row[position].append(slide)
        # Two of a patient's rows may mean one slide.
        by_folder = {
            slide.folder or slide.slide: slide
            for position, row in enumerate(listed)
            for slide in _slides_of_row(row, by_row[position])
        }
        slides = tuple(by_folder.values())
        pixel_hashes = frozenset(pixels for slide in slides for pixels in slide.figures.pixel_hashes)
        return _Matched(listed, matches, slides, pixel_hashes)


def _matches(table: CaseTable, slides: Iterable[SlideRecord]) -> list[_Matches]:
    matches: list[_Matches] = [[] for _ in table.patients]
    for slide in slides:
        rows = table.rows_for(slide.name, slide.folder)
        # They are sorted by patient.
        if rows and rows[0].patient != rows[-1].patient:
            names = some(list(dict.fromkeys(table.patients[row.patient].name for row in rows)))
            slide = slide.with_status("ambiguous", f"It fits the rows of two patients: {names}. Take it from one.")
        for row in rows:
            matches[row.patient].append((row.slide, slide))
    return matches


def _unless_shared(patients: Sequence[_Matched], table: CaseTable) -> list[tuple[SlideRecord, ...]]:
    """Each patient's slides. One that has the pixels of another patient's cannot be used."""
    counts = Counter(chain.from_iterable(own.pixel_hashes for own in patients))
    shared = {pixels for pixels, count in counts.items() if count > 1}
    sharing = [number for number, own in enumerate(patients) if not shared.isdisjoint(own.pixel_hashes)]
    holders: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for number in sharing:
        for slide in patients[number].slides:
            for pixels in slide.figures.pixel_hashes:
                holders[pixels][number] = f"{slide.name} of {table.patients[number].name}"

    def checked(slide: SlideRecord, number: int) -> SlideRecord:
        held = (holder for pixels in slide.figures.pixel_hashes for holder in holders[pixels].items())
        other = next((name for patient, name in held if patient != number), None)
        if other is None or slide.status != "complete":
            return slide
        return slide.with_status("ambiguous", f"It has the same pixels as {other}. Find out whose it is.")

    slides = [own.slides for own in patients]
    for number in sharing:
        slides[number] = tuple(checked(slide, number) for slide in slides[number])
    return slides


def _slides_of_row(listed: ListedSlide, matches: Sequence[SlideRecord]) -> list[SlideRecord]:
    if not matches:
        return [_missing(listed)]
    if len(matches) == 1:
        return [_as_listed(matches[0], listed.is_node)]
    matches = _without_superseded(matches)
    if not _are_scenes_of_one_file(matches):
        candidates = some([slide.path or slide.folder for slide in matches])
        folders = some([f"{slide.folder}/" for slide in matches])
        remedy = f"In its place, list the right result's folder with its slash ({folders}), or move the others away."
        return [_missing(listed).with_status("ambiguous", f"It could be {candidates}. {remedy}")]
    return [_as_listed(slide, listed.is_node) for slide in matches]


def _missing(listed: ListedSlide) -> SlideRecord:
    return SlideRecord(slide=listed.name, status="missing", figures=SlideFigures(is_node=listed.is_node))


def _without_superseded(slides: Sequence[SlideRecord]) -> list[SlideRecord]:
    """A try that failed gives way to any other of its scene. Of several that all failed, one tells the cause."""
    kept = [slide for slide in slides if slide.status != "failed"]
    # A file that could not be opened has no scenes, though another copy has.
    scenes = {_scene_of(slide) for slide in kept} | ({""} if kept else set())
    failed = {_scene_of(slide): slide for slide in slides if _scene_of(slide) not in scenes}
    return [slide for slide in slides if slide.status != "failed" or failed.get(_scene_of(slide)) is slide]


def _scene_of(slide: SlideRecord) -> str:
    return slide.name.partition(" scene ")[2]


def _are_scenes_of_one_file(slides: Sequence[SlideRecord]) -> bool:
    names = {slide.name for slide in slides}
    files = {name.partition(" scene ")[0] for name in names}
    return len(files) == 1 and len(names) == len(slides)


def _as_listed(slide: SlideRecord, is_node: bool) -> SlideRecord:
    figures = slide.figures
    if slide.status == "complete" and figures.is_node != is_node:
        slide = slide.with_status("out of date", "Its tissue has changed in the table. Run it again.")
    elif slide.status == "complete" and figures.is_outdated:
        slide = slide.with_status("out of date", "An earlier release measured it, by another rule. Run dbx-run again.")
    elif slide.status == "complete" and figures.lacks_cellularity:
        slide = slide.with_status("empty", "It has no tissue that was given a cellularity. Check it, or its row.")
    if figures.is_node == is_node:
        return slide
    figures = figures.model_copy(update={"is_node": is_node, "beds": ()})
    return slide.model_copy(update={"figures": figures})
