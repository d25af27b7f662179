"""Runs every check, whatever becomes of the others."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from dbx_edge.benchmarks.acceptance.disk import scratch_folder
from dbx_edge.benchmarks.acceptance.machine import machine_facts, versions
from dbx_edge.benchmarks.acceptance.records import Acceptance, Check, Terms
from dbx_edge.benchmarks.acceptance.unit import CHECKS, Unit
from dbx_edge.benchmarks.timing.isolation import Isolated
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.progress import timestamp
from dbx_edge.runtime.results import RESEARCH_USE

_DIED = "The check's process died, as when a driver crashes or memory runs out. See the system's log."


def accept(terms: Terms, on_check: Callable[[Check], object]) -> Acceptance:
    """The checks run in a process of their own. If that dies, a new one takes the rest."""
    started = time.perf_counter()
    checks: list[Check] = []
    model: dict[str, str] = {}
    notes: list[str] = []
    with ExitStack() as held:
        scratch = _scratch(terms.out, held)
        unit = None
        for name in CHECKS:
            try:
                unit = unit or held.enter_context(Isolated(Unit, terms, scratch))
                check = unit.call("check", name)
                facts, notices = unit.call("learnt")
                model |= facts
                notes += notices
            except BackendError:
                check = Check(name=name, passed=False, detail=_DIED)
                unit = None
            checks.append(check)
            on_check(check)
    return Acceptance(
        accepted=all(check.passed for check in checks),
        date=timestamp(),
        seconds=round(time.perf_counter() - started, 1),
        checks=tuple(checks),
        settings=_settings(terms),
        model=model,
        machine=machine_facts(),
        versions=versions(),
        notes=tuple(dict.fromkeys([*notes, RESEARCH_USE])),
    )


def _scratch(out: Path, held: ExitStack) -> Path:
    """Scans are saved on the output disk. If that takes nothing, its own check says so, and the others still run."""
    try:
        return held.enter_context(scratch_folder(out))
    except OSError:
        return Path(held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))


def _settings(terms: Terms) -> dict[str, str]:
    return {
        "device": terms.request.device,
        "threads": str(terms.request.threads or "all"),
        "scan_time": f"{terms.scan_s:g} s for 15 × 15 mm",
        "pixel_size": f"{terms.mpp:g} µm" if terms.mpp else "the model's",
        "output": str(terms.out.absolute()),
    }
