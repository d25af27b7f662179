import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dbx_edge.export import new_bundle
from dbx_edge.export.cli import main
from dbx_edge.export.exporter import export
from dbx_edge.models.checkpoint import Description
from dbx_edge.models.dual_branch import DualBranchHeads
from dbx_edge.models.encoder_spec import catalogue
from dbx_edge.models.weights import load_model, save_checkpoint
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.errors import ModelError
from tests.samples import ROOT, change_manifest, invoke, set_verdict


@pytest.mark.parametrize("batch", [1, 7, 32])
def test_the_three_graphs_take_any_batch_and_give_pytorchs_probabilities(batch, exported, torch_model, sample):
    def run(graph, values):
        session = onnxruntime.InferenceSession(exported / "fp32" / f"{graph}.onnx")
        return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: np.asarray(values)})[0])

    tiles = sample.gate[:batch]
    logits = run("knowledge_block", run("embedding", tiles).numpy()) + run("vision", tiles)
    actual = (logits / torch_model.temperature).softmax(dim=1)
    torch.testing.assert_close(actual, torch_model(torch.from_numpy(tiles)), atol=1e-4, rtol=0)


def test_fp16_keeps_layer_norm_whole_and_pooling_and_heads_in_fp32(exported):
    for name, halved, whole in (("embedding", "MatMul", "ReduceMean"), ("vision", "Conv", "Gemm")):
        body = onnx.load(exported / "fp16" / f"{name}.onnx").graph
        types = {value.name: value.type.tensor_type.elem_type for value in (*body.value_info, *body.output)}

        def types_of(op_type, body=body, types=types):
            return {types[node.output[0]] for node in body.node if node.op_type == op_type}

        assert types_of(halved) == {onnx.TensorProto.FLOAT16}
        assert types_of(whole) == types_of("ReduceL2") == {onnx.TensorProto.FLOAT}
        assert not any(map(types_of, ("Pow", "Sqrt", "Resize", "Where")))
        assert [node.op_type for node in body.node if "tiles" in node.input and node.op_type != "Shape"] == ["Cast"]


def test_flops_counted_from_the_graphs_are_those_that_pytorch_counts(exported, torch_model, sample):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        torch_model(torch.from_numpy(sample.gate[:1]))
    assert sum(graph.flops for graph in Bundle.open(exported).manifest.graphs) == counter.get_total_flops()


def test_a_bundle_holds_no_pickle_and_no_path_of_this_machine(calibrated):
    for file in filter(lambda path: path.is_file(), calibrated.rglob("*")):
        assert file.suffix in {".json", ".onnx", ".data", ".npz", ".safetensors", ".md"}
        for path in (ROOT, calibrated.parent.parent, "site-packages"):
            assert str(path).encode() not in file.read_bytes(), file


@pytest.mark.slow
def test_the_papers_two_architectures_export_quantise_and_compile_at_a_small_size(tmp_path, sample):
    virchow, nomic = map(catalogue().find, catalogue().presets["paper"])
    small = {"depth": 2, "embed_dim": 128, "num_heads": 2, "mlp_ratio": 2, "init_values": 0.1}
    description = Description(
        name="small",
        status="demonstration",
        embedding=virchow.model_copy(update={"seed": 0, "options": virchow.options | small}),
        vision=nomic.model_copy(update={"seed": 0, "options": {"width": 128, "depth": 2, "heads": 2, "hidden": 64}}),
    )
    torch.manual_seed(0)
    checkpoint = save_checkpoint(tmp_path / "checkpoint", description, DualBranchHeads((256, 128), 4))
    done = invoke(main, checkpoint.folder, "-o", tmp_path / "b", "--device", "3060", "--precision", "int8")
    assert done.exit_code == 0, done.output
    assert "DO NOT PASS THIS BUNDLE ON. It holds the weights of paige-ai/Virchow2" in done.stdout
    assert "licence cc-by-nc-nd-4.0" in done.stdout
    assert "licence apache-2.0" in done.stdout
    expected = load_model(checkpoint)(torch.from_numpy(sample.gate[:7]))
    with Analyzer(tmp_path / "b", "cpu", precision="fp32") as analyzer:
        np.testing.assert_allclose(analyzer.predict(sample.gate[:7]), expected, atol=1e-4)


def test_graphs_that_differ_from_pytorch_leave_no_bundle(checkpoint, exported, tmp_path, monkeypatch):
    def copy_in_place_of_tracing(module, example, names, file):
        shutil.copytree(exported / "fp16", file.parent, dirs_exist_ok=True)

    monkeypatch.setattr(new_bundle, "trace", copy_in_place_of_tracing)
    with pytest.raises(ModelError, match="do not match PyTorch"):
        export(str(checkpoint.folder), tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_exporting_again_keeps_the_calibration(checkpoint, int8_bundle):
    before = Bundle.open(int8_bundle).manifest
    assert export(str(checkpoint.folder), int8_bundle).manifest == before


def test_nothing_is_overwritten(checkpoint, bundle, tmp_path):
    change_manifest(bundle, model_id="another")
    for out, cause in ((bundle, "another model"), (tmp_path, "already exists")):
        done = invoke(main, checkpoint.folder, "-o", out)
        assert (done.exit_code, cause in done.stderr) == (1, True)


def test_only_writes_a_smaller_copy_that_gives_the_same_answers(calibrated, sample, tmp_path):
    assert invoke(main, calibrated, "--only", "int8", "-o", tmp_path / "small").exit_code == 0
    assert {path.name for path in (tmp_path / "small").iterdir()} == {
        "manifest.json",
        "probes.npz",
        "int8",
        "int8-card",
    }
    with Analyzer(calibrated, "cpu") as full, Analyzer(tmp_path / "small", "cpu") as small:
        assert small.manifest.model_id == full.manifest.model_id
        np.testing.assert_array_equal(small.predict(sample.gate[:4]), full.predict(sample.gate[:4]))


def test_a_precision_that_failed_the_gate_gets_no_engines(bundle):
    set_verdict(bundle, "fp16", "failed")
    done = invoke(main, bundle, "--device", "3060")
    assert (done.exit_code, "failed the gate" in done.stderr) == (1, True)
    assert not Bundle.open(bundle).manifest.engines
