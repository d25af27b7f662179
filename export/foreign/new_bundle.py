"""Makes a bundle from a foreign model."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbx_edge.calibration.graphs.flops import count_flops
from dbx_edge.calibration.graphs.onnx_files import save_graph
from dbx_edge.export.assembly import assemble, probe_tiles
from dbx_edge.export.foreign import graph, maps
from dbx_edge.export.foreign.batch import in_batches
from dbx_edge.export.foreign.outputs import Reading, read_outputs
from dbx_edge.export.foreign.slips import refuse_slips
from dbx_edge.export.foreign.sources import Foreign
from dbx_edge.export.foreign.stated import giver_of_classes, kinds_of, shown
from dbx_edge.models.encoder_spec import licence_limit
from dbx_edge.runtime.arrays import Floats, Tiles
from dbx_edge.runtime.bundle import TILES, Bundle, EncoderOrigin, Fusion, Graph
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.system import extras

ov = extras.load("openvino", "cpu")

GRAPH = "classifier"
_BATCH_TOLERANCE = 0.01


def write_bundle(model: Foreign, folder: Path, reporter: Reporter) -> Bundle:
    """Fill an empty folder."""
    tiles = probe_tiles(model.tiling)
    scaling = np.array([np.multiply(model.mean, 255), 1 / np.multiply(model.std, 255)], np.float32)
    reporter.note(f"Converting {model.name}")
    with tempfile.TemporaryDirectory() as scratch:
        images = (np.concatenate([tiles, maps.shifted(tiles)]) - scaling[0]) * scaling[1]
        plain, answers = _original(model, images, Path(scratch))
        originals = {name: own[: len(tiles)] for name, own in answers.items()}
        shifted = {name: own[len(tiles) :] for name, own in answers.items()}
        kinds = kinds_of({name: own.shape[1:] for name, own in originals.items()}, model.outputs, model.classes)
        giver = giver_of_classes(list(kinds.values()))
        classes = model.tile_classes(giver.classes if giver else ())
        operators = list(graph.last_operators(plain).values())
        readings = read_outputs(originals, shifted, operators, kinds, model.tiling)
        parameters, ours = _write_graphs(plain, scaling, readings, tiles, folder)
        refuse_slips(model, plain, list(zip(readings, ours, strict=True)))
    expected = _expected(list(originals.values()), readings, ours)
    terms = {"licence": model.licence, "restriction": licence_limit(model.licence)}
    facts = {
        "model_id": model.identity(),
        "name": model.name,
        "status": "trained",
        "classes": classes,
        "tiling": model.tiling,
        "fusion": Fusion(temperature=1),
        "encoders": [EncoderOrigin(graph=GRAPH, name=model.name, revision=None, parameters=parameters, **terms)],
        "checkpoint": None,
        "files": {},
    }
    outputs = tuple(reading.output for reading in readings)
    reporter.note(f"It gives {'; '.join(f'{own.name}: {own.kind} {shown(own.shape)}' for own in outputs)}.")
    if not model.tiling.margin_px and any(reading.layout for reading in readings):
        reporter.note("Without --margin-px, its maps may show the seams between tiles. 32 suits most U-Nets.")
    flops = count_flops(folder / "fp32" / f"{GRAPH}.onnx")
    graphs = [Graph(name=GRAPH, source=TILES, outputs=outputs, parameters=parameters, flops=flops)]
    return assemble(folder, facts, graphs, {TILES: tiles, **expected}, "the original", reporter)


def _original(model: Foreign, images: Floats, scratch: Path) -> tuple[Path, dict[str, Floats]]:
    """The model as plain ONNX, and its own outputs for the normalised images [N,H,W,3]."""
    channels_first = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    if model.kind != "onnx":
        from dbx_edge.export.foreign.torch_models import to_onnx

        plain = scratch / "plain.onnx"
        return plain, to_onnx(model, channels_first, plain)
    plain = model.weights
    fed = images if graph.has_channels_last(plain) else channels_first
    answers = _run(plain, fed, graph.fixed_batch(plain) or 1)
    return plain, dict(zip(graph.last_operators(plain), answers, strict=True))


def _write_graphs(
    plain: Path, scaling: Floats, readings: Sequence[Reading], tiles: Tiles, folder: Path
) -> tuple[int, list[Floats]]:
    """Returns the number of parameters, and FP32's outputs for the tiles.

    The CPU runs one tile at a time, so a graph that is tied to one batch size would fail only on a card.
    """

    def write(variant: str, traced_batch: int | None) -> int:
        rewritten = graph.prepared(plain, tiles.shape[1], traced_batch)
        parameters = sum(v.const_value.size for v in rewritten.graph.initializers.values() if v.const_value)
        if variant == "fp16":
            graph.halve(rewritten)
        graph.wrap(rewritten, scaling, readings)
        save_graph(rewritten, folder / variant / f"{GRAPH}.onnx")
        return parameters

    # Many graphs only declare a batch size, and need no more than a new input.
    for traced_batch in dict.fromkeys((None, graph.fixed_batch(plain))):
        parameters = write("fp32", traced_batch)
        try:
            outputs = _run(folder / "fp32" / f"{GRAPH}.onnx", tiles, len(tiles))
        except ModelError as error:
            cause = error
            continue
        write("fp16", traced_batch)
        return parameters, outputs
    raise ModelError(f"The model works on one batch size only. Export it with a dynamic first axis. {cause}")


def _expected(originals: list[Floats], readings: Sequence[Reading], ours: list[Floats]) -> dict[str, Floats]:
    """The original's outputs in our terms. Ours were made in one batch, so they show a graph that mixes its tiles."""
    expected = {}
    for reading, own in zip(readings, ours, strict=True):
        name = reading.output.name
        expected[name] = reading.expected(originals[reading.position], own)
        if not np.allclose(own, expected[name], atol=_BATCH_TOLERANCE * np.abs(own).max()):
            raise ModelError(
                f"In a batch, the output {name} is not the original's. Export the model in evaluation mode, with a "
                "dynamic first axis."
            )
    return expected


def _operator_at_fault(message: str) -> str:
    """OpenVINO names it in the middle of a long message."""
    found = re.search(r"While validating node '(?:\w+::)*(\w+)", message)
    return f"at a {found[1]}: " if found else ""


def _run(file: Path, inputs: Floats | Tiles, batch: int) -> list[Floats]:
    shape = [batch, *inputs.shape[1:]]
    try:
        # OpenVINO's `reshape` would mend a fixed batch size, and so hide what other backends fail on.
        compiled = ov.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return in_batches(lambda part: compiled([part]).to_tuple(), inputs, batch)
    except RuntimeError as error:
        cause = _operator_at_fault(str(error)) + str(error).strip().splitlines()[-1]
        raise ModelError(
            f"{file.name} cannot be run on an input of {shape} ({cause}). Check its input size."
        ) from error
