"""`dbx-bench` for a card. The stand-in's clock is a made-up cost for each step, so no test here times anything."""

import json

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dbx_edge.benchmarks.cli import main
from dbx_edge.benchmarks.counting import paper_architecture
from dbx_edge.export import engines, exporter
from dbx_edge.models.classifier import Classifier
from dbx_edge.models.dual_branch import DualBranchHeads
from dbx_edge.models.encoder_spec import catalogue
from dbx_edge.models.encoders import build_encoder
from dbx_edge.runtime.system.storage import sha256
from tests.samples import invoke
from tests.stand_in import inference
from tests.stand_in.machine import Card


def test_it_reports_batch_sizes_copies_memory_power_and_the_papers_figure(stand_in, with_engines, bench):
    stand_in()
    done, report = bench("--device", "3060", "--model", with_engines)
    assert [report[key] for key in ("measured", "device", "backend", "precision")] == [True, "3060", "tensorrt", "fp16"]
    assert [timing["batch"] for timing in report["batches"]] == [1, 2, 4, 8, 16, 32]
    for timing in report["batches"]:
        compute = 3 * (inference.LAUNCH_MS / timing["batch"] + inference.TILE_MS)
        assert timing["compute_ms_per_patch"] == pytest.approx(compute)
        assert compute < timing["ms_per_patch"] <= compute + 2 * 224 * 224 * 3e-6 + 1e-3
    assert report["peak_gpu_mb"] == pytest.approx(32 * (inference.SCRATCH_PER_TILE + 3 * 224 * 224 * 3) / 1e6, abs=0.1)
    assert report["power_w"] == 150
    assert report["share_of_peak"] == pytest.approx(report["gflops_per_patch"] / report["ms_per_patch"] / 51)
    assert "24.3 ms/patch" in done.stdout


def test_another_card_gets_no_profiles_figures(stand_in, exported, small_slide, bench):
    stand_in(cards=[Card("NVIDIA H100", capability=(9, 0), milliwatts=None)])
    done, report = bench("--device", "cuda:0", "--model", exported, "--slide", small_slide)
    assert report["backend"] == "onnxruntime"
    assert [report[key] for key in ("paper", "share_of_peak", "power_w")] == [None, None, None]
    assert "Measured on NVIDIA H100" in done.stdout


def test_with_no_other_argument_it_exports_builds_and_gates_once(stand_in, bench, monkeypatch, exported):
    def copy_the_tiny_model(source, out, *_):
        exporter.copy_bundle(exporter.Bundle.open(exported), out)

    def build_and_register(trt, target, graph, engine, real=engines.build_engine):
        real(trt, target, graph, engine)
        inference.GRAPH_OF_ENGINE[sha256(engine)] = graph

    monkeypatch.setattr("dbx_edge.benchmarks.paper_bundle.make_bundle", copy_the_tiny_model)
    monkeypatch.setattr(engines, "build_engine", build_and_register)
    stand_in()
    first, report = bench("--device", "3060")
    assert (report["backend"], report["precision"], report["gate"]) == ("tensorrt", "fp16", "inconclusive")
    assert "Preparing" in first.stderr
    second, _ = bench("--device", "3060")
    assert "Preparing" not in second.stderr


def test_without_the_card_it_says_what_it_found_and_points_to_the_estimate(stand_in, tmp_path):
    stand_in()
    done = invoke(main, "--device", "a2000", "--json", tmp_path / "bench.json")
    assert done.exit_code == 1
    assert "cuda:0 is NVIDIA GeForce RTX 3060" in done.stderr
    assert "dbx-bench --device a2000 --estimate" in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_estimate_is_labelled_and_needs_neither_card_nor_export(stand_in, bench, tmp_path):
    stand_in(cards=[])
    done, report = bench("--device", "a2000", "--estimate")
    assert report["measured"] is False
    assert report["ms_per_patch"] == pytest.approx(11.8, abs=0.1)
    assert done.stdout.startswith("ESTIMATE")
    slower = max(report["host_ms_per_patch"], report["ms_per_patch"])
    assert report["seconds_per_section_with_host"] == pytest.approx(slower * (15 / 0.128) ** 2 / 1e3)
    assert not (tmp_path / "cache").exists()


def test_the_estimates_formula_agrees_with_pytorch_on_the_full_architecture():
    specs = [catalogue().find(name).model_copy(update={"seed": 0}) for name in catalogue().presets["paper"]]
    with torch.device("meta"):
        model = Classifier(
            {str(n): build_encoder(spec, 224) for n, spec in enumerate(specs)}, DualBranchHeads((2560, 768), 4), 1
        ).eval()
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter, torch.no_grad():
            model.requires_grad_(False)(torch.zeros((1, 224, 224, 3), dtype=torch.uint8))
    assert counter.get_total_flops() == paper_architecture.PAPER_FLOPS
    assert sum(parameter.numel() for parameter in model.parameters()) == paper_architecture.PAPER_PARAMETERS


@pytest.mark.gpu
def test_a_real_card_is_measured_beside_pytorch(real_engines, tmp_path):
    done = invoke(
        main, "--device", "cuda:0", "--model", real_engines, "--baseline", "--rounds", 1, "--json", tmp_path / "b"
    )
    assert done.exit_code == 0, done.output
    report = json.loads((tmp_path / "b").read_text())
    assert report["baselines"].keys() == {"torch-fp32", "torch-fp16"}
    assert report["peak_gpu_mb"] > 0


def test_the_estimate_covers_the_built_in_model_and_a_screened_pair(bench):
    _, paper = bench("--device", "a2000", "--estimate")
    _, cells = bench("--device", "a2000", "--estimate", "--model", "cells")
    _, pair = bench("--device", "a2000", "--estimate", "--screen", "cells")
    assert cells["ms_per_patch_without_overlap"] == pytest.approx(
        cells["compute_ms_per_patch"] + cells["traffic_mb_per_patch"] / 288
    )
    assert pair["gflops_per_patch"] == pytest.approx(cells["gflops_per_patch"] + 0.08 * paper["gflops_per_patch"])
    assert pair["seconds_per_section"] == pytest.approx(13.733 * pair["ms_per_patch"], rel=1e-4)
