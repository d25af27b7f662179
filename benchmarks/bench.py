"""What `dbx-bench` does."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from dbx_edge.benchmarks.contenders import ModelContender, SlideContender
from dbx_edge.benchmarks.report import Figures, Report
from dbx_edge.benchmarks.rounds import Round, alternate
from dbx_edge.benchmarks.subject import paper_bundle
from dbx_edge.benchmarks.worker import Worker
from dbx_edge.runtime import extras
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.manifest import ExecutionPath
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.selection import Request, allowed_paths, standing
from dbx_edge.runtime.slides.cutter import TileCutter

_OURS = "dbx-edge"


@dataclass(frozen=True)
class Plan:
    request: Request
    model: Path | None = None
    slide: Path | None = None
    mpp: float | None = None
    baseline: bool = False
    rounds: int = 5


def bench(plan: Plan, reporter: Reporter = SILENT) -> Report:
    if plan.baseline:
        extras.require("export")
    bundle = Bundle.open(plan.model) if plan.model else paper_bundle(plan.request, reporter)
    manifest = bundle.manifest
    path = allowed_paths(bundle, plan.request)[0]
    if plan.baseline:
        bundle.checkpoint_folder()
    if plan.slide:
        with TileCutter(plan.slide, manifest.tiling, plan.mpp):
            reporter.note(f"Each round scores all of {plan.slide.name}.")
    branches = {name: _time_branch(bundle, path, name, plan.rounds, reporter) for name in manifest.encoder_graphs}

    with ExitStack() as workers:
        kind = (SlideContender, plan.slide, plan.mpp) if plan.slide else (ModelContender, None)
        ours = workers.enter_context(Worker(kind[0], bundle.folder, path, *kind[1:]))
        hardware, versions, batch_size = ours.call("facts")
        contenders: dict[str, Round] = {_OURS: partial(ours.call, "round")}
        notes = ["Each branch is timed alone, on tiles in memory."]
        if plan.baseline:
            torch = workers.enter_context(Worker(_torch_contender, bundle.folder))
            versions["torch"] = torch.call("version")
            contenders |= _baselines(torch, ours, plan, batch_size, notes)
        samples = alternate(contenders, plan.rounds, reporter, "Timing the whole")
        total = Figures.of(samples.pop(_OURS), manifest.graphs, ours.peak_host_mb())
        slide_patches = len(ours.call("tiles")[0]) if plan.slide else None

    return Report(
        **total.model_dump(),
        model=manifest.name,
        model_status=manifest.status,
        device=path.device,
        hardware=hardware,
        cores=os.cpu_count() or 1,
        backend=path.backend,
        precision=path.precision,
        arithmetic=path.arithmetic,
        gate=standing(manifest, path),
        batch_size=batch_size,
        rounds=plan.rounds,
        slide=plan.slide.name if plan.slide else None,
        slide_patches=slide_patches,
        branches=branches,
        baselines={name: Figures.of(times, (), 0).ms_per_patch for name, times in samples.items()},
        versions={"dbx-edge": version("dbx-edge"), **versions},
        notes=tuple(notes),
    )


def _time_branch(bundle: Bundle, path: ExecutionPath, name: str, rounds: int, reporter: Reporter) -> Figures:
    with Worker(ModelContender, bundle.folder, path, name) as worker:
        samples = alternate({name: partial(worker.call, "round")}, rounds, reporter, f"Timing {name}")
        return Figures.of(samples[name], bundle.manifest.branch(name), worker.peak_host_mb())


def _torch_contender(folder: Path) -> object:
    """Runs in the worker, so that the benchmark's own process never loads torch."""
    from dbx_edge.benchmarks.baseline import TorchContender

    return TorchContender(folder)


def _baselines(torch: Worker, ours: Worker, plan: Plan, batch_size: int, notes: list[str]) -> dict[str, Round]:
    native = torch.call("has_native_bf16")
    if not native:
        course = "is left out" if plan.slide else "is timed on one tile at a time"
        notes.append(f"This processor has no bfloat16. PyTorch emulates it slowly, so torch-bf16 {course}.")
    if not plan.slide:
        batches = {"torch-fp32": batch_size, "torch-bf16": batch_size if native else 1}
        return {name: partial(torch.call, "model_round", name, batch) for name, batch in batches.items()}
    ours.call("round")
    torch.call("open_slide", plan.slide, *ours.call("tiles"))
    names = ["torch-fp32", "torch-bf16"] if native else ["torch-fp32"]
    return {name: partial(torch.call, "slide_round", name) for name in names}
