"""Each of the gate's checks alone, on made-up outputs, and then on graphs that are really damaged."""

import dataclasses

import numpy as np
import pytest

from dbx_edge.calibration.calibrate import calibrate
from dbx_edge.calibration.gating.digest import KEPT_VALUES, Digest
from dbx_edge.calibration.gating.gate import verdict_on
from dbx_edge.calibration.gating.gate_run import GateRun
from dbx_edge.calibration.lowering.activations import ov
from dbx_edge.export.kernel_plan import plan_kernels
from dbx_edge.runtime.bundle import HALF_ARITHMETIC, ExecutionPath, Output, TileClass
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.bundle.permission import permission
from dbx_edge.runtime.execution.backends.openvino_half import round_to_half
from dbx_edge.runtime.execution.parity import centred_error
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.progress import SILENT
from tests.samples import change_weights, scramble


@pytest.fixture(scope="module")
def manifest(exported):
    read = Bundle.open(exported).manifest
    return read.model_copy(update={"fusion": read.fusion.model_copy(update={"temperature": 1.0})})


def outputs(probabilities):
    rng = np.random.default_rng(0)
    vision = rng.normal(size=(len(probabilities), 4)).astype(np.float32)
    embedding = (5 + rng.normal(size=(len(probabilities), 16))).astype(np.float32)
    return {"embedding": embedding, "vision": vision, "knowledge_block": np.log(probabilities, dtype="f4") - vision}


def judged(manifest, variant, candidate, reference, real):
    digests = (Digest.of(Kinds(manifest), [own]) for own in (candidate, reference))
    return verdict_on(manifest, variant, *digests, real)


def rows(*counted):
    return np.concatenate([np.tile(row, (count, 1)) for count, row in counted])


HEALTHY, LOW, HIGH = [0.5, 0.3, 0.1, 0.1], [0.3, 0.5, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]
NEAR, NEAR_FLIPPED = [0.41, 0.39, 0.1, 0.1], [0.39, 0.41, 0.1, 0.1]
REFERENCE = rows((200, HEALTHY), (200, HIGH), (100, NEAR))


@pytest.mark.parametrize(
    ("candidate", "reason"),
    [
        (REFERENCE, None),
        (rows((4, LOW), (196, HEALTHY), (200, HIGH), (100, NEAR)), None),
        (rows((5, LOW), (195, HEALTHY), (200, HIGH), (100, NEAR)), "of clear tiles"),
        (rows((200, HEALTHY), (200, HIGH), (25, NEAR_FLIPPED), (75, NEAR)), None),
        (rows((200, HEALTHY), (200, HIGH), (26, NEAR_FLIPPED), (74, NEAR)), "of all tiles"),
        (REFERENCE + np.array([0.038, -0.038, 0, 0]), None),
        (REFERENCE + np.array([0.042, -0.042, 0, 0]), "probabilities differ"),
        (REFERENCE + np.array([0, -0.01, 0, 0.01]), None),
        (REFERENCE + np.array([0, 0.02, 0, -0.02]), "cellularity shifts"),
    ],
)
def test_each_limit_holds_on_one_side_and_fails_on_the_other(candidate, reason, manifest):
    verdict, reasons, _ = judged(manifest, "int8", outputs(candidate), outputs(REFERENCE), real=True)
    assert verdict == ("failed" if reason else "passed")
    assert not reason or (len(reasons) == 1 and reason in reasons[0])


@pytest.mark.parametrize(
    ("variant", "shift", "verdict"),
    [
        ("fp16", 0.14, "passed"),
        ("fp16", 0.16, "failed"),
        ("int8", 0.33, "passed"),
        ("int8", 0.37, "failed"),
        ("int8", np.nan, "failed"),
    ],
)
def test_an_encoders_error_fails_the_gate_though_the_probabilities_hide_it(variant, shift, verdict, manifest):
    reference = outputs(REFERENCE)
    candidate = reference | {"embedding": reference["embedding"] + np.float32(shift)}
    assert judged(manifest, variant, candidate, reference, real=True)[0] == verdict


def test_a_constant_embedding_has_a_centred_error_of_one():
    embedding = outputs(REFERENCE)["embedding"]
    assert centred_error(np.broadcast_to(embedding.mean(axis=0), embedding.shape), embedding) == pytest.approx(1)


@pytest.mark.parametrize(
    ("tiles", "real", "verdict"),
    [
        (rows((280, HEALTHY), (20, HIGH), (300, NEAR)), True, "passed"),
        (rows((279, HEALTHY), (20, HIGH)), True, "inconclusive"),
        (rows((281, HEALTHY), (19, HIGH)), True, "inconclusive"),
        (rows((280, HEALTHY), (20, HIGH), (301, NEAR)), True, "inconclusive"),
        (REFERENCE, False, "inconclusive"),
        (rows((32, HEALTHY)), True, "inconclusive"),
        (rows((31, HEALTHY)), True, "failed"),
    ],
)
def test_a_perfect_copy_passes_only_on_enough_varied_real_tiles(tiles, real, verdict, manifest):
    assert judged(manifest, "int8", outputs(tiles), outputs(tiles), real)[0] == verdict


@pytest.mark.parametrize("real", [True, False])
def test_a_kinds_own_limit_fails_a_path_on_tiles_that_could_not_pass_it(real):
    manifest = Bundle.built_in().manifest
    rng = np.random.default_rng(0)
    exact = {output.name: 0.4 * rng.random((32, *output.shape), np.float32) for output in manifest.outputs}
    exact[manifest.outputs_of("malignancy")[0].name] += 20
    exact["area"][:] = np.tile([0.15, 0.5], 16)[:, None, None, None]
    moved = exact | {"area": exact["area"] + np.tile([0.015, -0.015], 16)[:, None, None, None]}
    assert judged(manifest, "int8", exact, exact, real)[0] == "inconclusive"
    verdict, (reason,), _ = judged(manifest, "int8", moved, exact, real)
    assert verdict == "failed"
    assert "differs by 1.50 points on average" in reason


def with_only(output):
    built_in = Bundle.built_in().manifest
    graph = built_in.graphs[0].model_copy(update={"outputs": (output,)})
    names = output.classes if output.kind == "map" else ("tissue",)
    return built_in.model_copy(update={"graphs": (graph,), "classes": tuple(TileClass(name=name) for name in names)})


@pytest.mark.parametrize(("kind", "classes"), [("map", ("other", "nucleus")), ("points", ("a", "b"))])
@pytest.mark.parametrize(
    ("tiles", "with_nucleus", "verdict"), [(300, 20, "passed"), (300, 19, "inconclusive"), (299, 99, "inconclusive")]
)
def test_small_things_in_enough_tiles_prove_a_map_or_points(kind, classes, tiles, with_nucleus, verdict):
    maps = np.zeros((tiles, 2, 8, 8), np.float32)
    maps[:with_nucleus, 1, 4, 4] = 1
    manifest = with_only(Output(name="nuclei", kind=kind, shape=(2, 8, 8), classes=classes))
    assert judged(manifest, "int8", {"nuclei": maps}, {"nuclei": maps}, real=True)[0] == verdict


def test_a_large_output_is_not_held_whole_and_keeps_its_error_and_any_nan(manifest):
    rng = np.random.default_rng(0)
    exact = outputs(REFERENCE[:8]) | {"embedding": rng.normal(size=(8, 10 * KEPT_VALUES)).astype(np.float32)}
    moved = exact | {"embedding": exact["embedding"].copy()}
    moved["embedding"][:, -KEPT_VALUES:] += 0.5
    assert Digest.of(Kinds(manifest), [exact, moved]).values["embedding"].shape == (16, KEPT_VALUES)
    error = judged(manifest, "int8", moved, exact, real=True)[2].centred_errors["embedding"]
    assert error == pytest.approx(centred_error(moved["embedding"], exact["embedding"]), rel=0.03)
    moved["embedding"][3, 12_345] = np.inf
    assert "infinite or NaN" in judged(manifest, "int8", moved, exact, real=True)[1][0]


def fp16_record(bundle, sample):
    """In half arithmetic, on enough tiles to fail."""
    return calibrate(bundle, few(sample), ["fp16"], ["openvino"])[-1]


def few(sample):
    return dataclasses.replace(sample, gate=sample.gate[:40])


def test_sound_fp16_passes(calibrated):
    assert permission(Bundle.open(calibrated), HALF_ARITHMETIC).status == "passed"


def test_one_damaged_middle_block_fails(bundle, sample):
    change_weights(bundle, "fp16", "embedding", "layer.1.mlp.fc2/MatMul", scramble)
    record = fp16_record(bundle, sample)
    assert record.verdict == "failed"
    assert record.figures.centred_errors["embedding"] > 0.15 > record.figures.centred_errors["vision"]
    assert permission(Bundle.open(bundle), record.path).record.figures == record.figures


def test_damage_to_the_vision_branch_alone_fails(bundle, sample):
    change_weights(bundle, "fp16", "vision", "layer3.0.bn1/Conv", scramble)
    record = fp16_record(bundle, sample)
    assert record.verdict == "failed"
    assert record.figures.centred_errors["vision"] > 0.15 > record.figures.centred_errors["embedding"]


def test_what_overflows_in_half_arithmetic_fails_there_and_is_then_kept_in_fp32(bundle, sample):
    for variant in ("fp32", "fp16"):
        change_weights(bundle, variant, "embedding", "layer.1.mlp.fc2/MatMul", lambda w: w.astype("f4") * 1e5)
    run, files = GateRun(Bundle.open(bundle), few(sample), SILENT), Bundle.open(bundle).graph_files("fp16")
    assert (
        run.gate_files(ExecutionPath(backend="openvino", variant="fp16"), files).figures.centred_errors["embedding"]
        < 0.15
    )
    assert "infinite or NaN" in " ".join(run.gate_files(HALF_ARITHMETIC, files).reasons)
    records = calibrate(bundle, few(sample), ["fp16"], ["openvino"])
    assert not any("NaN" in reason for record in records for reason in record.reasons)
    assert (records[-1].path, records[-1].figures.centred_errors["embedding"] < 0.15) == (HALF_ARITHMETIC, True)
    assert plan_kernels(Bundle.open(bundle).graph_files("fp16")["embedding"], "8.6").kernels


def test_half_arithmetic_gives_numpys_fp16():
    ops, values = ov.opset13, np.float32(np.random.default_rng(0).lognormal(4, 4, 999).clip(1e-3) * [[1], [-1]])
    total = ops.convert(source := ops.parameter(values.shape, np.float32), "f16")
    total.output(0).set_names({"rounded"})
    round_to_half(model := ov.Model([ops.convert(total, "f32")], [source]))
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    assert np.isinf(expected).any()
    np.testing.assert_array_equal(
        ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(values)[0], expected
    )


def test_a_cards_int8_graphs_pass_the_gate(calibrated, sample):
    bundle = Bundle.open(calibrated)
    path = ExecutionPath(backend="onnxruntime", variant="int8", arithmetic="fp16")
    files = bundle.graph_files("int8", for_cards=True)
    assert files != bundle.graph_files("int8")
    assert GateRun(bundle, sample, SILENT).gate_files(path, files).verdict == "passed"
