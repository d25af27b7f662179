"""Does one job after another on one loaded model, skipping what is already done."""

import dataclasses
import hashlib
import itertools
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.cohort.jobs import Job, Outcome, location, read_summary, tagged
from dbx_edge.runtime.errors import BackendError, DbxError, InputError, NotFiniteError, OutputError, SlideError
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.results import cautions, has_whole_files
from dbx_edge.runtime.selection import Request
from dbx_edge.runtime.slides.files import check_opens_safely
from dbx_edge.runtime.storage import sha256

_REPLACED = "replaced"


@dataclass(frozen=True)
class Settings:
    model: Path | None
    """None is the built-in one."""
    request: Request
    mpp: float | None = None
    override_mpp: bool = False
    screen: Path | None = None


class SlideWorker:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        asked, self._settings = settings.request, settings
        self._analyzer = Analyzer(
            settings.model,
            asked.device,
            backend=asked.backend,
            precision=asked.precision,
            screen=settings.screen,
            threads=asked.threads,
            reporter=reporter,
        )
        manifest, source = self._analyzer.manifest, self._analyzer.provenance
        reporter.note(f"Running {source.path} ({source.hardware}). Gate: {source.gate}.")
        if screen := self._analyzer.screen:
            reporter.note(f"Each tile goes first to the student {screen.manifest.name!r}, on {screen.path}.")
        for caution in cautions(manifest, source, (screen.manifest, screen.record) if screen else None):
            reporter.note(caution)
        recipe: list[object] = [
            version("dbx-edge"),
            manifest.model_dump(mode="json", include={"model_id", "status", "classes", "cutoffs", "tiling", "fusion"}),
            [manifest.files[name] for name in manifest.variants[source.path.variant].files],
            source.path.model_dump(),
            [settings.mpp, settings.override_mpp],
        ]
        if screen:
            weights = [screen.manifest.files[name] for name in screen.manifest.variants[screen.path.variant].files]
            recipe.append([weights, screen.path.model_dump(), screen.record.model_dump(mode="json")])
        self._recipe = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]

    def process(self, job: Job) -> Outcome:
        """A bad slide is an outcome. A broken device is raised, since every later slide would fail on it too."""
        try:
            return self._process(job)
        except DbxError as error:
            if isinstance(error, BackendError) and not isinstance(error, NotFiniteError):
                raise
            return Outcome(job, "failed", cause=str(error))
        except OSError as error:
            return Outcome(job, "failed", cause=f"{job.slide.path} cannot be read ({error.strerror}). Check the path.")
        except Exception as error:  # noqa: BLE001 - what one odd file does to a library must not end a cohort
            cause = f"{job.slide.path.name} could not be scored ({error!r}). Check that a slide viewer opens it."
            return Outcome(job, "failed", cause=cause)

    def close(self) -> None:
        self._analyzer.close()

    def _process(self, job: Job) -> Outcome:
        slide, stamp = job.slide, job.slide.stamp()
        if job.settled_stamp not in (None, stamp):
            return Outcome(job, "pending")
        if isinstance(roi := job.roi, InputError):
            raise roi
        recipe = f"{self._recipe}+{sha256(roi)[:16]}" if roi else self._recipe
        earlier = _earlier_result(job, recipe)
        if earlier and earlier["source"].get("stamp") == stamp:
            return Outcome(job, "complete", earlier, resumed=True)
        content = slide.content_hash()
        if earlier and earlier["source"].get("sha256") == content:
            return Outcome(job, "complete", earlier, resumed=True)
        _set_aside_if_outdated(job.folder, content)
        check_opens_safely(slide.path)
        result = self._analyzer.analyze(
            slide.path, mpp=self._settings.mpp, override_mpp=self._settings.override_mpp, roi=roi
        )
        if slide.stamp() != stamp:
            raise SlideError(f"{slide.path.name} changed while it was being scored. Score it once it is whole.")
        source = {"location": location(slide), "stamp": stamp, "sha256": content, "recipe": recipe}
        result = dataclasses.replace(result, source=source)
        result.save(job.folder)
        if result.unreadable:
            cause = f"{len(result.unreadable):,} tiles are unreadable. Copy or scan the slide again."
            return Outcome(job, "partial", result.summary(), cause)
        return Outcome(job, "complete", result.summary())


def _earlier_result(job: Job, recipe: str) -> dict[str, Any] | None:
    """The folder's summary, if it is of a complete result by this model with these settings."""
    summary = read_summary(job.folder)
    if summary is None or summary["status"] != "complete":
        return None
    same_recipe = (summary.get("source") or {}).get("recipe") == recipe
    return summary if same_recipe and has_whole_files(job.folder, summary) else None


def _set_aside_if_outdated(folder: Path, content_hash: str) -> None:
    """A scanner may use a file name again. The earlier slide's result is neither lost nor taken for the new one's."""
    summary = read_summary(folder)
    if summary is None or (summary.get("source") or {}).get("sha256") == content_hash:
        return
    names = (folder.parent / _REPLACED / tagged(folder.name, str(number)) for number in itertools.count(1))
    target = next(name for name in names if not name.exists())
    try:
        target.parent.mkdir(exist_ok=True)
        folder.rename(target)
    except OSError as error:
        raise OutputError(f"The old result in {folder} cannot be moved aside ({error}). Close its files.") from error
