"""Makes a bundle from a foreign model."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from dbx_edge.calibration.graphs.flops import count_flops
from dbx_edge.calibration.graphs.onnx_files import save_graph
from dbx_edge.export.assembly import assemble, probe_tiles
from dbx_edge.export.foreign import graph, maps
from dbx_edge.export.foreign.batch import in_batches
from dbx_edge.export.foreign.onnx_file import OnnxFile, copy_of
from dbx_edge.export.foreign.outputs import Reading, read_outputs
from dbx_edge.export.foreign.quantised import describe_own_int8, split_quantised
from dbx_edge.export.foreign.slips import refuse_slips
from dbx_edge.export.foreign.sources import Foreign
from dbx_edge.export.foreign.stated import giver_of_classes, kinds_of, shown
from dbx_edge.models.encoder_spec import licence_limit
from dbx_edge.runtime.arrays import Floats, Tiles
from dbx_edge.runtime.bundle import TILES, Bundle, EncoderOrigin, Fusion, Graph, Origin, OriginalOutput, VariantName
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.execution import centred_error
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
        original = _original(model, images, Path(scratch))
        originals = {name: own[: len(tiles)] for name, own in original.answers.items()}
        shifted = {name: own[len(tiles) :] for name, own in original.answers.items()}
        kinds = kinds_of({name: own.shape[1:] for name, own in originals.items()}, model.outputs, model.classes)
        giver = giver_of_classes(list(kinds.values()))
        classes = model.tile_classes(giver.classes if giver else ())
        operators = list(original.plain.last_operators.values())
        readings = read_outputs(originals, shifted, operators, kinds, model.tiling)
        parameters, ours = _write_graphs(original, scaling, readings, tiles, folder)
        refuse_slips(model, original.plain, list(zip(readings, ours, strict=True)))
    expected = _expected(list(originals.values()), readings, ours)
    terms = {"licence": model.licence, "restriction": licence_limit(model.licence)}
    how_read = tuple(OriginalOutput(position=own.position, ending=own.ending, layout=own.layout) for own in readings)
    facts = {
        "model_id": model.identity(),
        "name": model.name,
        "status": "trained",
        "classes": classes,
        "tiling": model.tiling,
        "fusion": Fusion(temperature=1),
        "encoders": [EncoderOrigin(graph=GRAPH, name=model.name, revision=None, parameters=parameters, **terms)],
        "checkpoint": None,
        "origin": Origin(mean=model.mean, std=model.std, outputs=how_read, is_quantised=original.rounded is not None),
        "files": {},
    }
    outputs = tuple(reading.output for reading in readings)
    for reading in readings:
        own = reading.output
        reporter.note(f"Its output {list(originals)[reading.position]} is {own.name}: {own.kind} {shown(own.shape)}.")
    if not model.tiling.margin_px and any(reading.layout for reading in readings):
        reporter.note("Without --margin-px, its maps may show the seams between tiles. 32 suits most U-Nets.")
    if original.rounded:
        _check_int8(original.rounded_answers, readings, expected, _run(_file(folder, "int8"), tiles, len(tiles)))
        reporter.note(describe_own_int8(original.rounded))
    flops = count_flops(_file(folder, "fp32"))
    graphs = [Graph(name=GRAPH, source=TILES, outputs=outputs, parameters=parameters, flops=flops)]
    held_to = "the original without its rounding" if original.rounded else "the original"
    return assemble(folder, facts, graphs, {TILES: tiles, **expected}, held_to, reporter)


@dataclass(frozen=True)
class _Original:
    plain: OnnxFile
    """In float."""
    answers: dict[str, Floats]
    rounded: ir.Model | None = None
    """With its own Q/DQ nodes, if it has any. `plain` is then the same without them."""
    rounded_answers: Sequence[Floats] = ()


def _original(model: Foreign, images: Floats, scratch: Path) -> _Original:
    """The model as ONNX, and its own outputs for the normalised images [N,H,W,3]."""
    answers = None
    plain = model.parsed
    if plain is None:
        from dbx_edge.export.foreign.torch_models import to_onnx

        answers = to_onnx(model, np.ascontiguousarray(images.transpose(0, 3, 1, 2)), scratch / "plain.onnx")
        plain = OnnxFile.open(scratch / "plain.onnx")
    quantised = split_quantised(plain)
    answers = answers or dict(zip(plain.last_operators, _run_plain(plain, images), strict=True))
    if quantised is None:
        return _Original(plain, answers)
    unrounded = OnnxFile(scratch / "unrounded" / plain.path.name, quantised.unrounded)
    save_graph(copy_of(unrounded.model), unrounded.path)
    unrounded_answers = dict(zip(answers, _run_plain(unrounded, images), strict=True))
    return _Original(unrounded, unrounded_answers, quantised.rounded, list(answers.values()))


def _run_plain(plain: OnnxFile, images: Floats) -> list[Floats]:
    fed = images if plain.has_channels_last else np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    return _run(plain.path, fed, plain.fixed_batch or 1)


def _file(folder: Path, variant: VariantName) -> Path:
    return folder / variant / f"{GRAPH}.onnx"


def _write_graphs(
    original: _Original, scaling: Floats, readings: Sequence[Reading], tiles: Tiles, folder: Path
) -> tuple[int, list[Floats]]:
    """Returns the number of parameters, and FP32's outputs for the tiles.

    The CPU runs one tile at a time, so a graph that is tied to one batch size would fail only on a card.
    """
    plain = original.plain
    side = tiles.shape[1]
    sizes = [side, side, 3] if plain.has_channels_last else [3, side, side]

    def write(variant: VariantName, prepared: ir.Model) -> None:
        graph.wrap(prepared, scaling, readings)
        save_graph(prepared, _file(folder, variant))

    # Many graphs only declare a batch size, and need no more than a new input.
    for traced_batch in dict.fromkeys((None, plain.fixed_batch)):
        model = plain.editable()
        graph.prepare(model, sizes, traced_batch)
        parameters = sum(own.const_value.size for own in model.graph.initializers.values() if own.const_value)
        write("fp32", copy_of(model))
        try:
            outputs = _run(_file(folder, "fp32"), tiles, len(tiles))
        except ModelError as error:
            cause = error
            continue
        graph.halve(model)
        write("fp16", model)
        if original.rounded:
            rounded = copy_of(original.rounded)
            graph.prepare(rounded, sizes, traced_batch)
            write("int8", rounded)
        return parameters, outputs
    raise ModelError(f"The model works on one batch size only. Export it with a dynamic first axis. {cause}")


def _check_int8(
    originals: Sequence[Floats], readings: Sequence[Reading], unrounded: Mapping[str, Floats], ours: Sequence[Floats]
) -> None:
    """One flipped rounding flips many more, so two runs of one graph may differ by as much as rounding does."""
    for reading, own in zip(readings, ours, strict=True):
        name = reading.output.name
        given = reading.expected(originals[reading.position][: len(own)], own)
        if not centred_error(own, given) <= 2 * centred_error(unrounded[name], given) + _BATCH_TOLERANCE:
            raise ModelError(f"In INT8, the output {name} is not the original's. Import the float model instead.")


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
