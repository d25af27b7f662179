"""Gives each slide of a cohort its outline from `--roi`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dbx_edge.runtime.cohort.jobs import Job
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements import ANNOTATION_SUFFIXES, AnnotationIndex
from dbx_edge.runtime.slides import files_below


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
    index = AnnotationIndex(files_below(roi.absolute(), ANNOTATION_SUFFIXES))
    outlined = [_outlined(job, index, roi) for job in jobs]
    uses = Counter(job.roi for job in outlined)
    advice = "Name each after its slide's whole file name, in a folder named as the slide's is."
    return [
        replace(job, failure=f"{job.roi} could outline {uses[job.roi]} slides. {advice}")
        if job.roi and uses[job.roi] > 1
        else job
        for job in outlined
    ]


def _outlined(job: Job, index: AnnotationIndex, folder: Path) -> Job:
    slide = job.slide.path
    try:
        file = index.find(slide)
    except InputError as error:
        return replace(job, failure=str(error))
    missing = f"{folder} has no outline for {slide.name}. Add {slide.stem}.geojson or {slide.stem}.xml."
    return replace(job, roi=file, failure=None if file else missing)
