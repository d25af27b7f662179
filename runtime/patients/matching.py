"""Finds the slides that the table lists for each patient."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dbx_edge.runtime.patients.case_table import CaseTable, ListedSlide
from dbx_edge.runtime.patients.row_index import RowPosition
from dbx_edge.runtime.patients.slide_records import SlideFigures, SlideRecord
from dbx_edge.runtime.progress import some


def slides_by_patient(table: CaseTable, slides: Iterable[SlideRecord]) -> list[tuple[SlideRecord, ...]]:
    """In the table's order. A slide that cannot be used has another status than `complete`."""
    patients = list(_matched(table, slides))
    holders: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for number, own in enumerate(patients):
        for slide in own:
            for pixels in slide.figures.pixel_hashes:
                holders[pixels][number] = f"{slide.name} of {table.patients[number].name}"

    def unless_shared(slide: SlideRecord, number: int) -> SlideRecord:
        shared = (held for pixels in slide.figures.pixel_hashes for held in holders[pixels].items())
        other = next((name for patient, name in shared if patient != number), None)
        if other is None or slide.status != "complete":
            return slide
        return slide.with_status("ambiguous", f"It has the same pixels as {other}. Find out whose it is.")

    return [tuple(unless_shared(slide, number) for slide in own) for number, own in enumerate(patients)]


def _matched(table: CaseTable, slides: Iterable[SlideRecord]) -> Iterator[tuple[SlideRecord, ...]]:
    matches: defaultdict[RowPosition, list[SlideRecord]] = defaultdict(list)
    for slide in slides:
        rows = table.rows_for(slide.name, slide.folder)
        if len({row.patient for row in rows}) > 1:
            names = some(list(dict.fromkeys(table.patients[row.patient].name for row in rows)))
            slide = slide.with_status("ambiguous", f"It fits the rows of two patients: {names}. Take it from one.")
        for row in rows:
            matches[row].append(slide)
    for number, patient in enumerate(table.patients):
        # Two of a patient's rows may mean one slide.
        by_folder = {
            slide.folder or slide.slide: slide
            for position, listed in enumerate(patient.slides)
            for slide in _slides_of_row(listed, matches[RowPosition(number, position)])
        }
        yield tuple(by_folder.values())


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
