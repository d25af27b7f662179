"""The scanner under test: its checks in their order, and what they hand on to one another."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from dbx_edge.benchmarks.acceptance.answers import check_answers
from dbx_edge.benchmarks.acceptance.disk import check_disk
from dbx_edge.benchmarks.acceptance.hashes import check_hashes
from dbx_edge.benchmarks.acceptance.memory import MemoryUse, check_memory, watching
from dbx_edge.benchmarks.acceptance.rate import check_rate, time_scans
from dbx_edge.benchmarks.acceptance.records import Check, CheckFailedError, Terms
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import DbxError, MissingExtraError
from dbx_edge.runtime.execution import installed_flavours, load_fastest
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.results import DEMONSTRATION


class _Notes(Reporter):
    def __init__(self) -> None:
        self.all: list[str] = []

    def note(self, message: str) -> None:
        self.all.append(message)


class Unit:
    """Each check gives what it has found, or raises."""

    def __init__(self, terms: Terms, scratch: Path) -> None:
        self._terms = terms
        self._scratch = scratch
        self._notes = _Notes()
        self._model: dict[str, str] = {}
        self._loaded: Analyzer | None = None
        self._memory_use: MemoryUse | None = None
        self._section_mb: float | None = None

    def check(self, name: str) -> Check:
        try:
            return Check(name=name, passed=True, detail=CHECKS[name](self))
        except (CheckFailedError, DbxError) as error:
            return Check(name=name, passed=False, detail=str(error))
        except Exception as error:  # noqa: BLE001 - the other checks must still run, and the report be written
            return Check(name=name, passed=False, detail=f"The check crashed. {type(error).__name__}: {error}")

    def learnt(self) -> tuple[dict[str, str], list[str]]:
        """The facts about the model so far, and the runtime's notices."""
        return self._model, self._notes.all

    def close(self) -> None:
        if self._loaded:
            self._loaded.close()

    def hashes(self) -> str:
        return check_hashes(self._bundle)

    def self_test(self) -> str:
        request = self._terms.request
        lacks_card = request.gpu is None and not request.wants_cpu and bool(installed_flavours())
        try:
            ran, backend = load_fastest(self._bundle, request, self._notes, retest=True)
        except MissingExtraError as error:
            if lacks_card:
                raise CheckFailedError(f"No NVIDIA card was found. Check it, and its driver. {error}") from error
            raise
        if lacks_card:
            self._notes.note("No NVIDIA card was found, so the CPU was tested. To require a card, name it as --device.")
        backend.close()
        self._model |= {"runs_as": str(ran.path), "runs_on": ran.hardware, "gate": ran.gate}
        # The runtime goes on with a slower path, but a new scanner that needs one is faulty.
        failures = [note for note in self._notes.all if isinstance(note, Notice) and note.code == "self-test-failed"]
        if failures:
            raise CheckFailedError(f"{' '.join(failures)} That passes, but check the hardware and its driver.")
        return f"{ran.path} gives the probes their stored outputs, in batches of {backend.batch_size}."

    def scan(self) -> str:
        return check_answers(self._analyzer(), self._bundle, self._scratch / "probes")

    def rate(self) -> str:
        analyzer = self._analyzer()
        with watching(self._terms.request.gpu) as use:
            scans = time_scans(analyzer, self._terms.mpp or analyzer.manifest.tiling.mpp, self._scratch / "section")
        self._memory_use = use
        self._section_mb = scans[-1].section_mb
        return check_rate(scans, self._terms.scan_s)

    def memory(self) -> str:
        if self._memory_use is None:
            raise CheckFailedError("It was not measured, since the scans for the rate did not run.")
        return check_memory(self._memory_use)

    def disk(self) -> str:
        return check_disk(self._terms.out, self._section_mb)

    @cached_property
    def _bundle(self) -> Bundle:
        bundle = Bundle.open(self._terms.model) if self._terms.model else Bundle.built_in()
        manifest = bundle.manifest
        self._model |= {"name": manifest.name, "version": manifest.version, "date": manifest.date or "not stated"}
        if manifest.status == "demonstration":
            self._notes.note(DEMONSTRATION)
        return bundle

    def _analyzer(self) -> Analyzer:
        request = self._terms.request
        if self._loaded is None:
            self._loaded = Analyzer(
                self._bundle.folder,
                request.device,
                backend=request.backend,
                precision=request.precision,
                threads=request.threads,
                reporter=self._notes,
            )
        return self._loaded


CHECKS: dict[str, Callable[[Unit], str]] = {
    "hashes": Unit.hashes,
    "self-test": Unit.self_test,
    "scan": Unit.scan,
    "rate": Unit.rate,
    "memory": Unit.memory,
    "disk": Unit.disk,
}
