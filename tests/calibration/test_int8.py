import dataclasses
import re
import shlex
from contextlib import closing

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from dbx_edge.calibration.calibrate import calibrate
from dbx_edge.calibration.cli import main
from dbx_edge.calibration.graphs.bundle_edit import editing
from dbx_edge.calibration.lowering import blame, int8_graph, search
from dbx_edge.calibration.phantom import Phantom
from dbx_edge.calibration.tiles.sample import Sample
from dbx_edge.export.exporter import export
from dbx_edge.export.kernel_plan import plan_kernels
from dbx_edge.runtime import Analyzer, BundleError
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.bundle.manifest import ExecutionPath
from dbx_edge.runtime.execution.parity import centred_error
from dbx_edge.runtime.execution.pipeline import run_graphs
from dbx_edge.runtime.execution.selection import open_backend
from tests.samples import change_manifest, invoke, scramble

SENSITIVE = "layer.1.mlp.fc2"


def spoil(monkeypatch, part_of_name, noise=2.0):
    """Make INT8 wrong in some layers, and as noisy there as the quantiser would then have measured."""
    real = int8_graph.quantise

    def quantise(layer, observed, hardware):
        sound = real(layer, observed, hardware)
        if part_of_name not in layer.name:
            return sound
        nodes = tuple(dataclasses.replace(node, weight=scramble(node.weight)) for node in sound.nodes)
        return dataclasses.replace(sound, nodes=nodes, noise=noise or sound.noise)

    monkeypatch.setattr(int8_graph, "quantise", quantise)
    monkeypatch.setattr(blame, "GROUPS", 1)


def files_on_disk(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()} - {"manifest.json"}


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_int8_that_passed_gives_pytorchs_answers_but_is_not_fp32(backend, calibrated, torch_model, sample):
    with Analyzer(calibrated, "cpu", backend=backend) as analyzer:
        assert (analyzer.provenance.path.precision, analyzer.provenance.gate) == ("int8", "passed")
        tiles = sample.gate[:32]
        difference = np.abs(analyzer.predict(tiles) - torch_model(torch.from_numpy(tiles)).numpy())
    assert 1e-5 < difference.mean() < 0.02


@pytest.mark.parametrize("graph", ["embedding", "vision"])
@pytest.mark.parametrize("for_cards", [False, True])
def test_the_graph_is_valid_and_of_the_form_that_its_hardware_takes(graph, for_cards, calibrated):
    file = Bundle.open(calibrated).graph_files("int8", for_cards)[graph]
    onnx.checker.check_model(file, full_check=True)
    body = onnx.load(file).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in body.initializer}
    quantisers = [node for node in body.node if node.op_type.endswith("uantizeLinear")]
    assert len(quantisers) > 12
    for node in quantisers:
        zero = constants[node.input[2]]
        assert zero.dtype == np.int8 or not (for_cards or node.input[0] in constants)
        assert not zero.any()
        if node.input[0] not in constants:
            assert constants[node.input[1]].ndim == 0
        elif not for_cards:
            assert 2 * 255 * np.abs(constants[node.input[0]].astype(int)).max() < 2**15


def test_without_fp16_graphs_the_processors_int8_still_builds_for_a_card(exported, sample, tmp_path):
    folder = export(str(exported), tmp_path / "copy", only="fp32").folder
    calibrate(folder, Sample(sample.calibration[:8], sample.gate[:32], real=True), ["int8"], ["openvino"])
    assert plan_kernels(Bundle.open(folder).graph_files("int8", for_cards=True)["vision"], "8.6").kernels


@pytest.mark.parametrize("graph", ["embedding", "vision"])
def test_the_tuned_kernels_compute_what_the_graph_says(graph, calibrated, sample):
    bundle = Bundle.open(calibrated)
    tiles = sample.gate[:32]
    literal = onnxruntime.SessionOptions()
    literal.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    exact, stated = (
        onnxruntime.InferenceSession(bundle.graph_files(variant)[graph], literal).run(None, {"tiles": tiles})[0]
        for variant in ("fp32", "int8")
    )
    for backend in ("openvino", "onnxruntime"):
        with closing(open_backend(bundle, ExecutionPath(backend=backend, variant="int8"))) as tuned:
            assert centred_error(run_graphs(tuned, tiles, [graph])[graph], exact) < 1.3 * centred_error(stated, exact)


def test_the_sensitive_layer_is_left_in_float_and_the_gate_then_accepts(bundle, sample, monkeypatch):
    """Its own rounding noise looks as small as any other's, so only its effect on the answers can give it away."""
    spoil(monkeypatch, SENSITIVE, noise=None)
    monkeypatch.setattr(blame, "GROUPS", 4)
    monkeypatch.setattr(search, "gains_speed", lambda *_: True)
    few = dataclasses.replace(sample, calibration=sample.calibration[:16], gate=sample.gate[:32])
    assert calibrate(bundle, few, ["int8"], ["openvino"])[0].verdict == "inconclusive"
    left = Bundle.open(bundle).manifest.variants["int8"].float_layers
    assert any(SENSITIVE in name for name in left)
    assert "vision:0.trunk.bn1/Conv" not in left, "the heaviest layer should stay in INT8"


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_the_search_stops_when_no_speed_is_gained_and_int8_is_not_offered(has_bfloat16, bundle, monkeypatch):
    monkeypatch.setattr("dbx_edge.runtime.execution.backends.openvino.supports_bf16", lambda: has_bfloat16)
    spoil(monkeypatch, SENSITIVE)
    monkeypatch.setattr(search, "gains_speed", lambda *_: False)
    done = invoke(main, bundle, "--backend", "openvino")
    assert done.exit_code == 1
    assert "no faster than float" in done.stdout
    assert SENSITIVE in done.stderr.partition("The layers at fault")[2].splitlines()[1]
    assert files_on_disk(bundle) == Bundle.open(bundle).manifest.files.keys()
    with pytest.raises(BundleError, match="failed the gate"):
        Analyzer(bundle, "cpu", precision="int8")


def test_an_untrained_models_int8_is_kept_whatever_the_verdict(bundle, sample, monkeypatch):
    spoil(monkeypatch, "")
    change_manifest(bundle, status="untrained")
    few = dataclasses.replace(sample, calibration=sample.calibration[:8], gate=sample.gate[:32])
    assert calibrate(bundle, few, ["int8"], ["openvino"])[0].verdict == "failed"
    assert "int8" in Bundle.open(bundle).manifest.variants


def test_phantoms_never_replace_what_real_tiles_proved(int8_bundle):
    before = Bundle.open(int8_bundle).manifest
    assert "keeps its earlier INT8" in invoke(main, int8_bundle, "--backend", "openvino").stderr
    assert Bundle.open(int8_bundle).manifest == before


def test_int8_that_passed_once_is_withdrawn_when_it_fails_on_new_tissue(int8_bundle, tmp_path, monkeypatch):
    """The new images are far darker than those that calibrated it, and no new INT8 can take its place."""
    spoil(monkeypatch, "")
    monkeypatch.setattr(search, "gains_speed", lambda *_: False)
    for number in range(3):
        pixels = Phantom(number, even_cellularity=45 * number).render((0, 0), (1024, 1024), 0.5)
        Image.fromarray((255 * (pixels / 255) ** 2.5).astype(np.uint8)).save(tmp_path / f"{number}.png")
    done = invoke(main, int8_bundle, "--data", tmp_path, "--mpp", 0.5, "--backend", "openvino")
    assert done.exit_code == 1
    assert "INT8 failed the gate, so it is not offered" in done.stderr
    assert len(re.findall(rf"{re.escape(str(tmp_path))}.\d\.png at x \d+, y \d+: ", done.stderr)) == 5
    assert ".png" not in (int8_bundle / "manifest.json").read_text()
    _, *advised = shlex.split(re.search("`(dbx-calibrate .*)`", done.stderr)[1])
    options = main.make_context("dbx-calibrate", advised).params
    assert (options["data"], options["mpp"], options["calibration_tiles"]) == ((tmp_path,), 0.5, 512)
    for backend in ("openvino", "onnxruntime"):
        with Analyzer(int8_bundle, "cpu", backend=backend) as analyzer:
            assert analyzer.provenance.path.variant == "fp32"


def test_calibrating_again_replaces_the_files_removes_their_engines_and_keeps_the_identity(
    int8_bundle, exported, sample, monkeypatch
):
    monkeypatch.setattr(search, "gains_speed", lambda *_: True)
    assert export(str(int8_bundle), devices=["3060"], precision="int8").manifest.engines
    calibrate(int8_bundle, dataclasses.replace(sample, calibration=sample.calibration[8:]), ["int8"], ["openvino"])
    manifest = Bundle.open(int8_bundle).manifest
    assert files_on_disk(int8_bundle) == manifest.files.keys()
    assert not manifest.engines
    assert not list(int8_bundle.rglob("*.engine"))
    assert {record.path.backend for record in manifest.gate if record.path.variant == "int8"} == {"openvino"}
    assert manifest.model_id == Bundle.open(exported).manifest.model_id


def test_an_interruption_before_the_manifest_is_stored_changes_nothing(int8_bundle):
    before = files_on_disk(int8_bundle)
    with pytest.raises(KeyboardInterrupt), editing(int8_bundle) as editor:
        scratch = editor.scratch("int8")
        (scratch / "vision.onnx").touch()
        assert editor.adopt(scratch) != "int8"
        raise KeyboardInterrupt
    assert files_on_disk(int8_bundle) == before
    assert Bundle.open(int8_bundle).is_whole(before)


def test_two_commands_cannot_change_one_bundle_at_once(bundle, sample):
    with editing(bundle), pytest.raises(BundleError, match="Another command"):
        calibrate(bundle, sample)
