"""What a command asks of every slide, and the models that it loads for that."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.bundle import Bundle, json_hash
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.execution import Request
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import model_notices
from dbx_edge.runtime.scoring import LoadedModels


@dataclass(frozen=True)
class Settings:
    models: tuple[Path | None, ...]
    """None is the built-in one. The first gives each slide's result."""
    request: Request
    mpp: float | None = None
    override_mpp: bool = False
    screen: Path | None = None
    audit: bool = True
    external_id: str | None = None
    """`--reference`: the host's own name for the slide."""
    dicom: bool = False
    embeddings: bool = False

    def load(self, reporter: Reporter) -> Analyzer:
        """The reporter hears what runs, and of the models' limits."""
        analyzer = Analyzer(
            self.models,
            self.request.device,
            backend=self.request.backend,
            precision=self.request.precision,
            screen=self.screen,
            audit=self.audit,
            threads=self.request.threads,
            reporter=reporter,
        )
        for notice in _loading_notices(analyzer):
            reporter.note(notice)
        return analyzer

    def check_gives_a_bed(self) -> None:
        """Patients need one."""
        first = self.models[0]
        manifest = (Bundle.open(first) if first else Bundle.built_in()).manifest
        if not manifest.has_cellularity:
            raise InputError(
                f"--patients needs a tumour bed, and the model {manifest.name} gives none. "
                "Name first a model that does, or export this one with --cellularity."
            )

    def scoring_hash(self, models: LoadedModels) -> str:
        """Of all that decides a tile's answer."""
        manifest = models.manifest
        ran = models.fast.provenance
        student = models.student
        facts = [version("dbx-edge"), manifest.model_id, manifest.status, self.mpp, self.override_mpp]
        facts += [str(ran.path), *ran.hashes, manifest.tiling.any_stain]
        if student:
            facts += [str(student.path), *student.manifest.hashes(student.path.variant)]
        if models.reference is not models.fast:
            facts += [str(models.reference.provenance.path), *models.reference.provenance.hashes]
        return json_hash(facts)[:16]


def _loading_notices(analyzer: Analyzer) -> Iterator[Notice]:
    for name, models in analyzer.models.items():
        ran = models.fast.provenance
        student = models.student
        yield _of_model(analyzer, name, Notice("running", f"Running {ran.path} ({ran.hardware}). Gate: {ran.gate}."))
        if student:
            text = f"Each tile goes first to the student {student.manifest.name!r}, on {student.path}."
            yield _of_model(analyzer, name, Notice("running-student", text))
        yield from (_of_model(analyzer, name, notice) for notice in model_notices(models.manifest, ran, student))


def _of_model(analyzer: Analyzer, name: str, notice: Notice) -> Notice:
    return Notice(notice.code, f"{name}: {notice}") if len(analyzer.models) > 1 else notice
