"""Gives each slide of a cohort its outline from `--roi`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dbx_edge.runtime.annotations.files import SUFFIXES, AnnotationIndex
from dbx_edge.runtime.cohort.jobs import Job
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.slides.files import files_below


def with_outlines(jobs: Sequence[Job], roi: Path | None) -> list[Job]:
    """A slide that has none, or must share one, will fail: scored whole, it would pass for an outlined one."""
    if roi is None or not jobs:
        return list(jobs)
    if not roi.is_dir():
        if len(jobs) > 1:
            raise InputError(
                f"{roi.name} can outline one slide, not {len(jobs):,}. Give --roi a folder with one for each."
            )
        return [replace(jobs[0], roi=roi.absolute())]
    index = AnnotationIndex(files_below(roi.absolute(), SUFFIXES))
    found = [_find(index, job.slide.path, roi) for job in jobs]
    uses = Counter(found)
    advice = "Name each after its slide's whole file name, in a folder named as the slide's is."
    return [
        replace(job, roi=file if uses[file] == 1 else InputError(f"{file} could outline {uses[file]} slides. {advice}"))
        for job, file in zip(jobs, found, strict=True)
    ]


def _find(index: AnnotationIndex, slide: Path, folder: Path) -> Path | InputError:
    try:
        file = index.find(slide)
    except InputError as error:
        return error
    return file or InputError(
        f"{folder} has no outline for {slide.name}. Add {slide.stem}.geojson or {slide.stem}.xml."
    )
