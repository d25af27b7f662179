"""The models that an `Analyzer` holds: the named one at its fastest, its reference, and perhaps a student."""

from contextlib import ExitStack
from dataclasses import dataclass

from dbx_edge.runtime.bundle import Bundle, Manifest
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.execution import Provenance, Request, load_fastest, reference_request
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.scoring.scorer import Scorer
from dbx_edge.runtime.scoring.student import Screen, can_refit, load_screen, screen_record


@dataclass(frozen=True, eq=False)
class Loaded:
    provenance: Provenance
    scorer: Scorer


@dataclass(frozen=True, eq=False)
class Lineup:
    manifest: Manifest
    fast: Loaded
    reference: Loaded
    """The same as `fast` if that is the most exact precision here, or if nothing is audited."""
    screen: Screen | None

    @classmethod
    def load(
        cls, bundle: Bundle, student: Bundle | None, request: Request, audit: bool, reporter: Reporter
    ) -> "Lineup":
        # Before the teacher is loaded, which can take minutes.
        record = screen_record(student, bundle) if student else None
        if student and not audit:
            raise InputError("A student is fitted on the audit's sample, so it needs the audit. Leave out --no-audit.")
        if student and record and record.threshold is None and not can_refit(student.manifest, bundle.manifest):
            text = f"The student cannot help ({'; '.join(record.reasons)}), so the teacher runs alone."
            reporter.note(Notice("student-unused", text))
            student = None
        if student and not (record and record.threshold is not None):
            exact = reference_request(bundle, request)
            if request.precision not in (None, exact.precision):
                text = f"The teacher scores only the audit's sample, and does so in {exact.precision}."
                reporter.note(Notice("precision-unused", text))
            request = exact
        with ExitStack() as unless_all_load:

            def load(asked: Request, beside: Scorer | None = None) -> Loaded:
                provenance, backend = load_fastest(bundle, asked, reporter)
                unless_all_load.callback((scorer := Scorer(bundle, provenance.path, backend, beside)).close)
                return Loaded(provenance, scorer)

            fast = reference = load(request)
            if audit and fast.provenance.path.precision != "fp32":
                exact = reference_request(bundle, request)
                reference = fast if exact.precision == fast.provenance.path.precision else load(exact, fast.scorer)
            screen = load_screen(student, bundle, fast.provenance, fast.scorer, request, reporter) if student else None
            unless_all_load.pop_all()
        return cls(bundle.manifest, fast, reference, screen)

    @property
    def is_audited(self) -> bool:
        return self.screen is not None or self.reference is not self.fast

    def close(self) -> None:
        with ExitStack() as each:
            for held in (self.fast, self.reference, self.screen):
                if held:
                    each.callback(held.scorer.close)
