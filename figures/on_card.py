"""Runs all that needs an NVIDIA card, and writes one report, which names what it had to skip."""

import functools
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import click
from defusedxml import ElementTree

from dbx_edge.benchmarks.acceptance.machine import machine_facts, versions
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.cli import command, options
from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.execution import find_gpu, gpu_backends
from dbx_edge.runtime.progress import timestamp
from dbx_edge.runtime.system import check_vacant, command_line, extras, write_text

ROOT = Path(__file__).parent.parent
CARD = "cuda:0"
"""The tests know no other."""

Need = Callable[[], str | None]
"""Says what is lacking, if anything is."""


@dataclass
class Outcome:
    state: Literal["passed", "FAILED", "skipped"]
    remarks: list[str] = field(default_factory=list)
    output: str = ""
    seconds: float = 0


@dataclass(frozen=True)
class Step:
    name: str
    arguments: Sequence[object]
    """Of `python -m`."""
    needs: Sequence[Need]
    review: Callable[[Outcome], None] | None = None
    """Adds what the exit status does not say."""


def card() -> str | None:
    try:
        find_gpu(CARD, instead="another machine")
    except DbxError as error:
        return str(error)
    return None


def any_backend() -> str | None:
    return (
        None if gpu_backends() else "Neither TensorRT nor ONNX Runtime for CUDA is installed. Install [rtx] or [gpu]."
    )


def tensorrt() -> str | None:
    return None if "tensorrt" in gpu_backends() else "TensorRT is not installed. Install [rtx] or [gpu]."


def onnxruntime() -> str | None:
    return None if "onnxruntime" in gpu_backends() else "ONNX Runtime for CUDA is not installed. Install [gpu]."


def module(name: str, extra: str) -> Need:
    return lambda: None if extras.is_installed(name) else f"{name} is not installed. Install [{extra}]."


def torch_on_card() -> str | None:
    if lacking := module("torch", "export")():
        return lacking
    import torch

    return None if torch.cuda.is_available() else "PyTorch cannot use the card. Install its build for CUDA."


def plan(out: Path, data_options: Sequence[object]) -> list[Step]:
    """The built-in model runs as it is shipped. Engines and verdicts go into a copy of it."""
    copy = out / "bundle"
    junit = out / "tests.xml"
    export = ("dbx_edge.export", copy, "--device", CARD, "--rebuild")
    bench = ("dbx_edge.benchmarks", "--device", CARD)

    def bench_step(name: str, needs: Sequence[Need], *arguments: object) -> Step:
        return Step(name, (*bench, *arguments, "--json", out / f"{name}.json"), needs)

    return [
        Step("check", ("dbx_edge.runtime", "--check", "--device", CARD), [any_backend]),
        bench_step("accept", [any_backend], "--accept", "-o", out),
        Step(
            "tests",
            ("pytest", "-q", "-m", "gpu", f"--junitxml={junit}"),
            [module("pytest", "dev"), module("sklearn", "train")],
            functools.partial(name_skipped_tests, junit),
        ),
        Step("fp16-engines", export, [tensorrt]),
        Step("int8-engines", (*export, "--precision", "int8"), [tensorrt]),
        Step(
            "gate",
            ("dbx_edge.calibration", copy, "--device", CARD, *data_options),
            [any_backend, module("openvino", "cpu")],
            functools.partial(name_verdicts, copy),
        ),
        bench_step("bench-tensorrt", [tensorrt], "--model", copy, "--backend", "tensorrt"),
        bench_step("bench-onnxruntime", [onnxruntime], "--model", copy, "--backend", "onnxruntime"),
        bench_step("baseline", [any_backend, torch_on_card], "--model", copy, "--baseline"),
        bench_step("paper", [any_backend, torch_on_card], "--baseline"),
    ]


def name_skipped_tests(junit: Path, outcome: Outcome) -> None:
    tests = ElementTree.fromstring(junit.read_bytes()).findall(".//testcase") if junit.is_file() else []
    skips = [(test.get("name"), skip.get("message")) for test in tests for skip in test.findall("skipped")]
    outcome.remarks += [f"Skipped {name}: {reason}" for name, reason in skips]
    if outcome.state == "passed" and len(skips) == len(tests):
        outcome.state = "skipped"


def name_verdicts(bundle: Path, outcome: Outcome) -> None:
    """The command ends well as long as some precision is left to run."""
    records = [record for record in Bundle.open(bundle).manifest.gate if record.path.device != "cpu"]
    outcome.remarks += [f"{record.path}: {record.verdict} on {record.data} tiles." for record in records]
    if any(record.verdict == "failed" for record in records):
        outcome.state = "FAILED"


def execute(arguments: Sequence[object]) -> tuple[int, str]:
    """A process for each step, so that a crash ends only that step, and the card's memory is freed."""
    words = [sys.executable, "-X", "utf8", "-m", *map(str, arguments)]
    done = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.returncode, done.stdout.decode(errors="replace")


def perform(step: Step) -> Outcome:
    for need in (card, *step.needs):
        if lacking := need():
            return Outcome("skipped", [lacking])
    started = time.perf_counter()
    status, output = execute(step.arguments)
    outcome = Outcome("passed", [], output, time.perf_counter() - started)
    if status:
        outcome.state = "FAILED"
        outcome.remarks.append(f"Its exit status was {status}.")
    if step.review:
        step.review(outcome)
    return outcome


def tally(steps: Sequence[Step], outcomes: dict[str, Outcome]) -> str:
    by_state: dict[str, list[str]] = {"passed": [], "FAILED": [], "skipped": []}
    for step in steps:
        state = outcomes[step.name].state if step.name in outcomes else "not reached"
        by_state.setdefault(state, []).append(step.name)
    return "\n".join(f"- {state}: {', '.join(names) or 'none'}" for state, names in by_state.items())


def report(steps: Sequence[Step], outcomes: dict[str, Outcome], facts: dict[str, str]) -> str:
    parts = ["# dbx-edge on a card", tally(steps, outcomes), "## Machine"]
    parts.append("\n".join(f"- {name}: {fact}" for name, fact in facts.items()))
    for step in steps:
        if step.name in outcomes:
            outcome = outcomes[step.name]
            took = f", in {outcome.seconds:.0f} s" if outcome.seconds else ""
            parts.append(f"## {step.name}: {outcome.state}{took}")
            parts += outcome.remarks
            lines = [f"$ python -m {command_line(list(map(str, step.arguments)))}", *outcome.output.splitlines()]
            parts.append("\n".join(f"    {line}" for line in lines))
    return "\n\n".join(parts) + "\n"


@click.command()
@click.option("-o", "--out", type=click.Path(path_type=Path), required=True, help="A new folder for report.md.")
@click.option(
    "--data",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Slides or images for the gate; may be repeated. On phantoms, it can fail but not pass.",
)
@options.mpp
@click.option(
    "--skip",
    multiple=True,
    type=click.Choice([step.name for step in plan(Path(), ())]),
    help="A step to leave out; may be repeated. `paper` exports the paper's architecture, which takes the longest.",
)
def main(out: Path, data: tuple[Path, ...], mpp: float | None, skip: tuple[str, ...]) -> None:
    """Run all that needs an NVIDIA card. It takes the first, so choose another with CUDA_VISIBLE_DEVICES.

    The exit status is 1 if a step failed, or if none could run.
    """
    data_options: list[object] = [word for path in data for word in ("--data", path.absolute())]
    if mpp:
        data_options += ["--mpp", mpp]
    steps = plan(out.absolute(), data_options)
    outcomes: dict[str, Outcome] = {}
    with command():
        check_vacant(out)
        shutil.copytree(Bundle.built_in().folder, out / "bundle")
        facts = {"date": timestamp()} | machine_facts() | versions()
        for step in steps:
            outcome = Outcome("skipped", ["Left out by --skip."]) if step.name in skip else perform(step)
            outcomes[step.name] = outcome
            click.echo(f"{outcome.state:<8} {step.name:<18} {' '.join(outcome.remarks)}")
            # After each step, so that a run which is cut short leaves its report.
            write_text(out / "report.md", report(steps, outcomes, facts))
    click.echo(f"{tally(steps, outcomes)}\nWrote {out / 'report.md'}.")
    states = {outcome.state for outcome in outcomes.values()}
    sys.exit(1 if "FAILED" in states or "passed" not in states else 0)


if __name__ == "__main__":
    main()
