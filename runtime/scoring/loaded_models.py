"""The models that an `Analyzer` holds: the named one at its fastest, its reference, and perhaps a student."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Self

from dbx_edge.runtime.bundle import Bundle, Manifest
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.execution import InTurns, Provenance, Request, load_fastest, reference_request
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.scoring.scorer import Scorer
from dbx_edge.runtime.scoring.student import LoadedStudent, check_can_screen
from dbx_edge.runtime.system import Cores


@dataclass(frozen=True, eq=False)
class Loaded:
    provenance: Provenance
    scorer: Scorer


@dataclass(frozen=True, eq=False)
class LoadedModels:
    manifest: Manifest
    kinds: Kinds
    fast: Loaded
    reference: Loaded
    """The same as `fast` if that is the most exact precision here, if nothing is audited, or if there is a student."""
    student: LoadedStudent | None
    cores: Cores = field(default_factory=Cores)
    """Shared by all of an `Analyzer`'s models and readers."""

    @classmethod
    def load(
        cls, bundle: Bundle, student: Bundle | None, request: Request, audit: bool, cores: Cores, reporter: Reporter
    ) -> Self:
        # The checks come first, since loading can take minutes.
        kinds = Kinds(bundle.manifest)
        if student:
            request = _teachers_request(bundle, student, request, audit, reporter)
        with ExitStack() as unless_all_load:

            def load(model: Bundle, asked: Request, beside: Scorer | None = None) -> Loaded:
                provenance, backend = load_fastest(model, asked, reporter)
                if cores.limit and not asked.gpu:
                    backend = InTurns(backend, cores)
                scorer = Scorer(model, provenance.path, backend, beside)
                unless_all_load.callback(scorer.close)
                return Loaded(provenance, scorer)

            fast = reference = load(bundle, request)
            loaded_student = None
            if student:
                own = load(student, replace(request.on_the_same_device(), precision=None), fast.scorer)
                loaded_student = LoadedStudent(student.manifest, own.provenance.path, bundle.manifest, own.scorer)
            elif audit and fast.provenance.path.precision != "fp32":
                exact = reference_request(bundle, replace(request, backend=fast.provenance.path.backend))
                if exact.precision != fast.provenance.path.precision:
                    reference = load(bundle, exact, fast.scorer)
            unless_all_load.pop_all()
        return cls(bundle.manifest, kinds, fast, reference, loaded_student, cores)

    @property
    def is_audited(self) -> bool:
        return self.student is not None or self.reference is not self.fast

    def close(self) -> None:
        with ExitStack() as each:
            for held in (self.fast, self.reference, self.student):
                if held:
                    each.callback(held.scorer.close)


def _teachers_request(teacher: Bundle, student: Bundle, request: Request, audit: bool, reporter: Reporter) -> Request:
    check_can_screen(student, teacher)
    if not audit:
        raise InputError("A student is fitted on the audit's sample, so it needs the audit. Leave out --no-audit.")
    exact = reference_request(teacher, request)
    if request.precision not in (None, exact.precision):
        text = f"The teacher scores only the audit's sample, and does so in {exact.precision}."
        reporter.note(Notice("precision-unused", text))
    return exact
