"""What the benchmark reports. No test here depends on how fast anything is."""

import numpy as np
import pytest

from dbx_edge.benchmarks.baselines.regions import Regions
from dbx_edge.benchmarks.reports.agreement import measure_agreement
from dbx_edge.benchmarks.reports.records import Figures
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.bundle import TileClass, Tiling
from dbx_edge.runtime.slides.cutter import TileCutter
from tests.benchmarks.workers import in_own_process
from tests.samples import change_manifest, set_verdict


def test_the_figures_follow_from_the_samples():
    figures = Figures.of([*range(101)], (), Tiling(), 0)
    assert figures.seconds_per_section == pytest.approx(13_733 * 0.05, rel=1e-4)
    assert (figures.ms_per_patch, figures.p95_ms_per_patch) == (50, 95)
    assert (figures.patches_per_second, figures.seconds_per_1200_patches) == (20, 60)


def test_the_report_has_each_branch_the_total_and_both_baselines(calibrated, torch_model, bench):
    done, report = bench("--device", "cpu", "--model", calibrated, "--baseline")
    facts = ("measured", "device", "backend", "precision", "gate", "peak_gpu_mb")
    assert [report[key] for key in facts] == [True, "cpu", "openvino", "int8", "passed", None]
    assert report["parameters"] == sum(parameter.numel() for parameter in torch_model.parameters())
    assert list(report["branches"]) == ["embedding", "vision"]
    for key in ("parameters", "gflops_per_patch"):
        assert sum(branch[key] for branch in report["branches"].values()) == pytest.approx(report[key])
    assert report["baselines"].keys() == {"torch-fp32", "torch-bf16"}
    assert f"{report['baselines']['torch-fp32'] / report['ms_per_patch']:.2f}x" in done.stdout
    assert "Demonstration model" in done.stdout
    assert report["share_of_peak"] == pytest.approx(
        report["gflops_per_patch"] / report["ms_per_patch"] / report["peak_tflops"]
    )


@pytest.mark.slow
def test_with_a_slide_the_times_are_for_its_tissue_tiles(calibrated, slide, bench):
    others = ("--baseline", "--against", "cells")
    _, report = bench("--device", "cpu", "--model", calibrated, "--slide", slide, *others, worker=in_own_process)
    with Analyzer(calibrated, "cpu") as analyzer:
        assert report["slide_patches"] == len(analyzer.analyze(slide).scored)
    with Analyzer("cells", "cpu") as other:
        assert report["baselines"].keys() >= {"torch-fp32", f"cells, {other.provenance.path}"}


@pytest.mark.parametrize("tiling", [Tiling(), Tiling(size_um=128, size_px=256, input_px=256, margin_px=32)])
def test_the_baseline_reads_the_same_pixels_as_the_runtime(slide, tiling):
    with TileCutter(slide, tiling) as cutter:
        index = cutter.grid.columns + 4
        regions = Regions(slide, cutter.grid, [index, 0], tiling)
        np.testing.assert_allclose(regions.read(0).astype(int), cutter.read(index), atol=2)
    assert regions.on_slide.tolist() == [True, not tiling.margin_px]


def test_an_untrained_model_is_timed_whatever_the_verdict(int8_bundle, bench):
    change_manifest(int8_bundle, status="untrained")
    set_verdict(int8_bundle, "int8", "failed")
    done, report = bench("--device", "cpu", "--model", int8_bundle)
    assert report["precision"] == "int8"
    assert "Gate: failed" in done.stdout


@pytest.mark.slow
def test_with_a_screen_both_halves_are_timed_and_compared_with_fp32(exported, bundle, small_slide, bench):
    twin = change_manifest(bundle, model_id="twin", name="twin").folder
    pair = ("--model", exported, "--screen", twin, "--precision", "fp32")
    _, report = bench("--device", "cpu", "--slide", small_slide, *pair, worker=in_own_process)
    assert list(report["baselines"]) == ["teacher alone", "student alone"]
    assert report["share_of_peak"] is None
    assert {"decoding", "resizing", "finding tissue"} < report["stages"].keys()
    with Analyzer(exported, "cpu", screen=twin) as analyzer:
        to_teacher = 1 - analyzer.analyze(small_slide).by_student.mean()
    shares = {name: found["teacher_share"] for name, found in report["agreement"].items()}
    assert shares == {"cascade": to_teacher, "teacher alone": 1, "student alone": 0}
    assert report["agreement"]["cascade"]["agreement"] == 1


def test_agreement_counts_the_clear_tiles_apart():
    classes = [TileClass(name="none", cellularity=0), TileClass(name="full", cellularity=100)]
    exact = np.float32([[0.9, 0.1], [0.2, 0.8], [0.52, 0.48], [0.51, 0.49]])
    found = measure_agreement(classes, np.float32([[0.9, 0.1], [0.2, 0.8], [0.48, 0.52], [0.51, 0.49]]), exact)
    assert (found.tiles, found.agreement) == (4, 0.75)
    assert (found.clear_tiles, found.clear_agreement) == (2, 1)
    assert found.cellularity_shift == pytest.approx(1, abs=1e-4)
