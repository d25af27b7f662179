"""What `dbx-bench` does."""

import statistics
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import psutil

from dbx_edge.benchmarks.baselines.choice import check_baseline, is_imported, open_baseline
from dbx_edge.benchmarks.baselines.comparison import compare_on_phantoms, compare_on_slide
from dbx_edge.benchmarks.baselines.plain_loop import Offer, Way
from dbx_edge.benchmarks.baselines.regions import open_plainly
from dbx_edge.benchmarks.contenders.card import CardContender
from dbx_edge.benchmarks.contenders.model import ModelContender, Setup
from dbx_edge.benchmarks.contenders.peak import PeakContender
from dbx_edge.benchmarks.contenders.slide import Scores, SlideContender
from dbx_edge.benchmarks.paper_bundle import paper_bundle
from dbx_edge.benchmarks.reports.agreement import BaselineAgreement, ScreenAgreement, measure_agreement
from dbx_edge.benchmarks.reports.records import CardUse, Duel, Figures, Report
from dbx_edge.benchmarks.timing import card_use
from dbx_edge.benchmarks.timing.isolation import Isolated
from dbx_edge.benchmarks.timing.rounds import Round, alternate
from dbx_edge.benchmarks.tune import describe, tune
from dbx_edge.runtime.bundle import Bundle, ExecutionPath
from dbx_edge.runtime.execution import Gpu, NoSuchCardError, Request, allowed_paths, permission_here, profiles
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.slides import TileCutter
from dbx_edge.runtime.system import extras

_OURS = "dbx-edge"
_PEAK = "peak"
_PAIR = "cascade"
_TEACHER = "teacher alone"
_STUDENT = "student alone"


@dataclass(frozen=True)
class Plan:
    request: Request
    model: Path | None = None
    slide: Path | None = None
    mpp: float | None = None
    baseline: bool = False
    rounds: int = 5
    screen: Path | None = None
    tune: bool = False
    against: Path | None = None
    """Another bundle, to time on the same slide."""
    original: Path | None = None
    """The file that the model was imported from, for the baseline."""


def bench(plan: Plan, reporter: Reporter = SILENT) -> Report:
    gpu = _find_card(plan.request)
    bundle = _checked_bundle(plan, reporter)
    manifest = bundle.manifest
    notes = ["Each branch is timed alone, on tiles in memory."]
    duels: list[Duel] = []
    if plan.tune:
        tuned, duels = tune(bundle, plan.request, plan.rounds, plan.slide, plan.mpp, reporter)
        notes.append(f"On this machine the runtime now uses {describe(tuned)}.")
    first_path = allowed_paths(bundle, plan.request)[0]
    branches = {name: _time_branch(bundle, first_path, name, plan, reporter) for name in manifest.encoder_graphs}

    idle_bytes = card_use.used_bytes(gpu) if gpu else 0
    with ExitStack() as workers:
        ours = workers.enter_context(_our_worker(bundle, first_path, plan))
        setup: Setup = ours.call("setup")
        path = setup.path
        versions = {"dbx-edge": version("dbx-edge"), **setup.versions}
        sweep = ours.call("sweep") if gpu and not plan.slide else []
        # Before the baseline is loaded, whose memory would count too.
        use = _watch(ours, gpu, idle_bytes)

        halves = _each_alone(bundle, plan, workers)
        timed = {_OURS: ours, **halves}
        if plan.against:
            other = workers.enter_context(Isolated(SlideContender, plan.against, plan.request, plan.slide, plan.mpp))
            timed[f"{plan.against}, {other.call('setup').path}"] = other
        if gpu is None:
            timed[_PEAK] = workers.enter_context(Isolated(PeakContender, path))
        contenders: dict[str, Round[float]] = {name: partial(worker.call, "round") for name, worker in timed.items()}
        if plan.baseline:
            ordinal = gpu.ordinal if gpu else None
            baseline = workers.enter_context(Isolated(open_baseline, bundle.folder, plan.original, ordinal))
            offer: Offer = baseline.call("offer", setup.batch_size, plan.slide is not None)
            versions |= offer.versions
            notes += offer.notes
            if plan.slide:
                result: Scores = ours.call("scores")
                baseline.call("open_slide", plan.slide, result.grid, result.scored)
            method = "slide_round" if plan.slide else "model_round"
            contenders |= {way.name: partial(baseline.call, method, way) for way in offer.ways}

        samples = alternate(contenders, plan.rounds, reporter, "Timing the whole")
        total = Figures.of(samples.pop(_OURS), manifest.graphs, manifest.tiling, ours.peak_host_mb(), use)
        slide_patches = len(ours.call("scores").scored) if plan.slide else None
        stages = ours.call("stages") if plan.slide else {}
        agreement = _agreement(bundle, plan, {_PAIR: ours, **halves}, reporter) if halves else {}
        compared = None
        if plan.baseline and is_imported(bundle) and not plan.screen:
            compared = _compare_with_baseline(bundle, path, plan, ours, baseline, offer.ways[0])

    profile = gpu.card.profile if gpu else None
    peak_tflops = profile.peak_tflops(path.precision) if profile else max(samples.pop(_PEAK, []), default=None)
    share_of_peak = None
    if plan.screen:
        notes.append("Parameters and GFLOPs are the teacher's, so no share of the peak is given.")
    elif peak_tflops:
        share_of_peak = total.gflops_per_patch / total.ms_per_patch / peak_tflops
    return Report(
        **total.model_dump(),
        model=manifest.name,
        model_status=manifest.status,
        device=gpu.name if gpu else "cpu",
        hardware=setup.hardware,
        cores=len(psutil.Process().cpu_affinity()),
        backend=path.backend,
        precision=path.precision,
        arithmetic=path.arithmetic,
        gate=permission_here(bundle, path, plan.request).status,
        batch_size=setup.batch_size,
        rounds=plan.rounds,
        slide=plan.slide.name if plan.slide else None,
        slide_patches=slide_patches,
        stages=stages,
        agreement=agreement,
        baseline_agreement=compared,
        duels=tuple(duels),
        branches=branches,
        batches=tuple(sweep),
        power_w=use.watts if use else None,
        power_limit_w=profile.power_w if profile else None,
        peak_tflops=peak_tflops,
        share_of_peak=share_of_peak,
        paper=profile.paper if profile else None,
        baselines={name: statistics.median(times) for name, times in samples.items()},
        versions=versions,
        notes=tuple(notes),
    )


def _checked_bundle(plan: Plan, reporter: Reporter) -> Bundle:
    """The bundle to time. A plan that cannot be carried out fails here, before any timing."""
    if plan.baseline and plan.model is None:
        extras.require("export")
    bundle = Bundle.open(plan.model) if plan.model else paper_bundle(plan.request, reporter)
    if plan.baseline:
        check_baseline(bundle, plan.original)
    if plan.slide:
        with TileCutter(plan.slide, bundle.manifest.tiling, plan.mpp):
            reporter.note(f"Each round scores all of {plan.slide.name}.")
    if plan.slide and plan.baseline:
        open_plainly(plan.slide).close()
    return bundle


def _our_worker(bundle: Bundle, path: ExecutionPath, plan: Plan) -> Isolated:
    if plan.slide:
        return Isolated(SlideContender, bundle.folder, plan.request, plan.slide, plan.mpp, plan.screen)
    return _model_worker(bundle, path, plan.request.gpu, None)


def _model_worker(bundle: Bundle, path: ExecutionPath, gpu: Gpu | None, branch: str | None) -> Isolated:
    return Isolated(CardContender if gpu else ModelContender, bundle.folder, path, gpu, branch)


def _each_alone(bundle: Bundle, plan: Plan, workers: ExitStack) -> dict[str, Isolated]:
    """The two halves of a screened pair."""
    if plan.screen is None:
        return {}
    teacher = workers.enter_context(Isolated(SlideContender, bundle.folder, plan.request, plan.slide, plan.mpp))
    any_precision = replace(plan.request, precision=None)
    student = workers.enter_context(Isolated(SlideContender, plan.screen, any_precision, plan.slide, plan.mpp))
    return {_TEACHER: teacher, _STUDENT: student}


def _agreement(
    bundle: Bundle, plan: Plan, workers: dict[str, Isolated], reporter: Reporter
) -> dict[str, ScreenAgreement]:
    """Each one's answers in its last round, against the teacher's in FP32."""
    reporter.note("Scoring the slide in FP32, to compare the answers.")
    with Isolated(SlideContender, bundle.folder, Request("cpu", precision="fp32"), plan.slide, plan.mpp) as fp32:
        exact: Scores = fp32.call("scores")
    classes = bundle.manifest.classes
    found = {}
    for name, worker in workers.items():
        result: Scores = worker.call("scores")
        # A student of other classes or tiles has no answers to compare, until it is refitted.
        if result.classes == classes and result.grid.tile_px == exact.grid.tile_px:
            agreement = measure_agreement(classes, result.probabilities, exact.probabilities)
            teacher_share = 0 if name == _STUDENT else 1 - result.student_share
            found[name] = ScreenAgreement(**agreement.model_dump(), teacher_share=teacher_share)
    return found


def _compare_with_baseline(
    bundle: Bundle, path: ExecutionPath, plan: Plan, ours: Isolated, baseline: Isolated, way: Way
) -> BaselineAgreement | None:
    if plan.slide is None:
        return compare_on_phantoms(bundle, ours, baseline, way)
    # A slide's result holds no maps, so the path that was timed answers a sample again.
    with _model_worker(bundle, path, plan.request.gpu, None) as model:
        return compare_on_slide(bundle, model, baseline, way, ours.call("scores"), plan.slide, plan.mpp)


def _find_card(request: Request) -> Gpu | None:
    advice = f"`dbx-bench --device {request.device} --estimate` gives estimates without the card."
    if request.device in profiles() and not extras.is_installed("pynvml"):
        raise NoSuchCardError(f"GPU support is not installed. Run {extras.install_line('rtx')}. {advice}")
    try:
        return request.gpu
    except NoSuchCardError as error:
        raise NoSuchCardError(f"{error} {advice}" if request.device in profiles() else str(error)) from error


def _watch(worker: Isolated, gpu: Gpu | None, idle_bytes: int) -> CardUse | None:
    return card_use.watch(gpu, idle_bytes, lambda: [worker.call("round") for _ in range(2)]) if gpu else None


def _time_branch(bundle: Bundle, path: ExecutionPath, name: str, plan: Plan, reporter: Reporter) -> Figures:
    gpu = plan.request.gpu
    idle_bytes = card_use.used_bytes(gpu) if gpu else 0
    with _model_worker(bundle, path, gpu, name) as worker:
        use = _watch(worker, gpu, idle_bytes)
        samples = alternate({name: partial(worker.call, "round")}, plan.rounds, reporter, f"Timing {name}")
        return Figures.of(
            samples[name], bundle.manifest.branch(name), bundle.manifest.tiling, worker.peak_host_mb(), use
        )
