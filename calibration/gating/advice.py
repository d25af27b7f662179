"""Says why a path failed the gate, and what to try. It names patients' files, so it is only ever printed."""

from collections import Counter
from collections.abc import Mapping

from dbx_edge.calibration.gating.gate_run import GateRun
from dbx_edge.calibration.tiles.sample import MOST_CALIBRATION_TILES
from dbx_edge.runtime.bundle import GateRecord
from dbx_edge.runtime.system import command_line

_LAYERS = 5
_TRAIN_FOR_IT = "Fine-tune the model with quantisation-aware training, and give dbx-export its ONNX with Q/DQ nodes."
_LET_US_CALIBRATE = "Give dbx-export the float model, so that dbx-calibrate can leave the harmful layers in float."
_SMOOTH_THE_HEADS = "Train the heads with label smoothing and a fitted temperature, so that small errors count less."


def explain(run: GateRun, failed: GateRecord, blame: Mapping[str, float] | None = None) -> str:
    """`blame` is each layer's share of the error, for INT8 that was calibrated just now."""
    sections = {
        "The layers at fault, by their share of the error when all are in INT8:": _layers(blame or {}),
        "The tiles that changed most, by their corner in level-0 pixels:": _tiles(run, failed),
        "What to try:": _remedies(run, failed, was_calibrated=blame is not None),
    }
    lines = [f"{failed.path} failed the gate."]
    for title, entries in sections.items():
        if entries:
            lines += [title, *(f"  {entry}" for entry in entries)]
    return "\n".join(lines)


def _layers(blame: Mapping[str, float]) -> list[str]:
    worst = sorted(blame, key=blame.__getitem__, reverse=True)[:_LAYERS]
    return [f"{blame[name]:4.0%}  {name}" for name in worst if blame[name] >= 0.005]


def _tiles(run: GateRun, failed: GateRecord) -> list[str]:
    return [f"{fault.place}: {fault.change}" for fault in run.worst_tiles.get(failed.path, ())]


def _remedies(run: GateRun, failed: GateRecord, was_calibrated: bool) -> list[str]:
    sample = run.sample
    bundle = run.bundle.argument
    path = failed.path
    remedies = []
    if not sample.real:
        device = "" if path.device == "cpu" else f" --device {path.device}"
        remedies.append(f"Phantoms are unlike tissue. Judge on yours: `dbx-calibrate {bundle}{device} --data SLIDES`")
    elif was_calibrated and sample.options and len(sample.calibration) < MOST_CALIBRATION_TILES:
        more = command_line([*sample.options, "--calibration-tiles", MOST_CALIBRATION_TILES])
        remedies.append(f"The ranges may be too narrow. Calibrate on more tiles: `dbx-calibrate {bundle} {more}`")
    remedies += _odd_file(run, failed)
    if path.variant == "int8" and run.bundle.manifest.has_own_int8:
        remedies.append(_LET_US_CALIBRATE)
    elif path.variant == "int8":
        remedies.append(_TRAIN_FOR_IT if run.bundle.manifest.checkpoint is None else _SMOOTH_THE_HEADS)
    if path.device == "cpu":
        remedies.append(
            f"Do without it. This takes the fastest path left: `dbx-run SLIDES --model {bundle} -o results`"
        )
    else:
        remedies.append(f"Do without it. This shows what else may run here: `dbx-run --check --model {bundle}`")
    return remedies


def _odd_file(run: GateRun, failed: GateRecord) -> list[str]:
    """One that has all of the worst tiles, though it gave under half of the sample."""
    files = {fault.place.file for fault in run.worst_tiles.get(failed.path, ())}
    drawn = Counter(place.file for place in run.sample.places.values())
    if len(files) != 1 or 2 * drawn[min(files)] >= drawn.total():
        return []
    return [f"Look at {min(files)}, which has all those tiles. If such slides are usual, add more of them to --data."]
