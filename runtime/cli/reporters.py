"""How `dbx-run` tells a person, or with `--events` a program, what happens."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.cli.console import ConsoleReporter
from dbx_edge.runtime.cohort import CohortReporter, Job, Outcome
from dbx_edge.runtime.patients import Case
from dbx_edge.runtime.progress import AUDIT_STAGE, Notice, Reporter, timestamp
from dbx_edge.runtime.results import MODELS, SETTLED, ModelSummary, failure_notice

_PROGRESS_SECONDS = 0.5
_SAID_AT_ONCE = ("several-pieces", *SETTLED)
"""Notices of a result that change what its line means. Those about an outline come when it is read."""


def tell_of_cases(cases: Sequence[Case], file: Path, reporter: Reporter) -> None:
    lacking = [case for case in cases if case.causes]
    for case in lacking[:20]:
        reporter.note(Notice("no-class", f"{case.patient} has no class. {' '.join(case.causes)}"))
    reporter.note(
        Notice(
            "patients", f"Patients: {len(cases) - len(lacking):,} with a class, {len(lacking):,} without. See {file}."
        )
    )


class TextReporter(ConsoleReporter, CohortReporter):
    def finished(self, outcome: Outcome) -> None:
        self.close()
        job = outcome.job
        summary = outcome.summary
        if summary is None:
            if outcome.cause:
                self.note(f"Error: {outcome.cause}")
            return
        how = (
            "done earlier"
            if outcome.resumed
            else "scored earlier"
            if outcome.remeasured
            else f"in {summary.timings.slide_s:.1f} s"
        )
        nothing = "no tile could be scored" if summary.cause or summary.corrections else "no tissue found"
        parts = [f"{summary.tiles:,} tile{'s' * (summary.tiles > 1)} {how}" if summary.tiles else nothing]
        if summary.mean_cellularity is not None:
            mark = " (demonstration model)" * summary.is_demonstration
            parts.append(f"mean cellularity {summary.mean_cellularity:.1f}%{mark}")
        bed = summary.tumour_bed
        if summary.bed_range:
            parts.append("tumour bed UNCERTAIN: {} mm by {} mm at {}%".format(*summary.bed_range.words))
        elif bed and summary.tiles and bed.mean_cellularity is not None:
            parts.append("tumour bed {:.2f} x {:.2f} mm at {:.0f}%".format(*bed.diameters_mm, bed.mean_cellularity))
        elif summary.specks and not summary.is_node:
            parts.append(f"{summary.specks:,} speck{'s' * (summary.specks > 1)} of tumour, too small for a bed")
        if summary.cells and summary.mean_cellularity is None:
            parts.append(f"cells: {sum(summary.cells.counts.values()):,}")
        if summary.mean_cellularity is None:
            areas = (pair for own in summary.maps.values() for pair in own.area_mm2.items())
            parts += [f"{name} {area_mm2:.2f} mm2" for name, area_mm2 in areas]
        if summary.places_to_check:
            count = len(summary.places_to_check)
            parts.append(f"{count:,} place{'s' * (count > 1)} to check")
        if summary.finding:
            parts.append(f"finding: {summary.finding}")
        if summary.probabilities:
            parts[0] = "{} ({:.0%})".format(*max(summary.probabilities.items(), key=lambda pair: pair[1]))
        if summary.screen:
            parts.append(f"{summary.screen.teacher_tiles:,} by the teacher")
        parts += ["corrected"] * bool(summary.corrections) + ["a lymph node"] * summary.is_node
        if outcome.cause:
            parts.append(f"PARTIAL: {outcome.cause}")
        click.echo(
            click.format_filename(f"{job.slide.path.with_name(job.slide.name)}: {', '.join(parts)} -> {job.folder}")
        )
        for code, text in zip(summary.notice_codes, summary.notices, strict=True):
            if code in _SAID_AT_ONCE and not (outcome.resumed or outcome.remeasured):
                self.note(text)
        for name, other in outcome.others:
            if other.status == "failed":
                self.note(f"Error: {failure_notice(name, other.cause)}")
            else:
                state = f"PARTIAL: {other.cause}" if other.cause else other.status
                click.echo(click.format_filename(f"  {name}: {state} -> {job.folder / MODELS / name}"))


class EventReporter(CohortReporter):
    """One JSON object a line on standard output, in ASCII, flushed at once."""

    def __init__(self, models: Sequence[Path | None], reference: str | None) -> None:
        self._out = sys.stdout
        self._models = models
        self._reference = reference
        self._slide: str | None = None
        self._last_progress = 0.0

    def emit(self, event: str, **fields: object) -> None:
        self._out.write(
            json.dumps({"event": event, "time": timestamp(), "reference": self._reference, **fields}) + "\n"
        )
        self._out.flush()

    def note(self, message: str) -> None:
        self.emit("notice", message=message, code=message.code if isinstance(message, Notice) else None)

    def advance(self, stage: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last_progress >= _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self.emit(
                "auditing" if stage.endswith(AUDIT_STAGE) else "progress", slide=self._slide, done=done, total=total
            )

    def ready(self) -> None:
        bundles = (Bundle.open(model) if model else Bundle.built_in() for model in self._models)
        first, *others = (ModelSummary.model_validate(bundle.manifest).model_dump() for bundle in bundles)
        self.emit("ready", model=first, other_models=others)

    def started(self, job: Job) -> None:
        self._slide = str(job.slide.path)
        self.emit("started", slide=self._slide)

    def finished(self, outcome: Outcome) -> None:
        self.emit(
            "slide",
            slide=str(outcome.job.slide.path),
            status=outcome.status,
            resumed=outcome.resumed,
            folder=str(outcome.job.folder) if outcome.summary else None,
            cause=outcome.cause,
            summary=outcome.summary.model_dump() if outcome.summary else None,
        )
