"""Finding cards, choosing a path on one, and `dbx-run --check`."""

import json
import re
from pathlib import Path

import pytest

from dbx_edge.runtime import Analyzer, BackendError, BundleError, MissingExtraError
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.execution.gpu.devices import find_gpu
from dbx_edge.runtime.execution.selection import Request, allowed_paths, reference_request
from tests.samples import Notes, change_manifest, invoke, set_verdict
from tests.stand_in.install import register_engines
from tests.stand_in.machine import GIB, Card

A2000 = Card("NVIDIA RTX A2000 12GB", 12_282 << 20, bus_id="0000:02:00.0")
H100 = Card("NVIDIA H100", capability=(9, 0))


def chosen(folder, *asked):
    return str(allowed_paths(Bundle.open(folder), Request(*asked))[0])


@pytest.mark.parametrize(
    ("name", "memory", "device"),
    [
        ("NVIDIA GeForce RTX 3060", 12 * GIB, "3060"),
        ("NVIDIA RTX A2000 12GB", 12_282 << 20, "a2000"),
        ("NVIDIA RTX A2000 12GB", 11_514 << 20, "a2000"),
        ("NVIDIA GeForce RTX 3060", 8 * GIB, "cuda:0"),
        ("NVIDIA GeForce RTX 3060 Ti", 12 * GIB, "cuda:0"),
        ("NVIDIA GeForce RTX 3060 Laptop GPU", 12 * GIB, "cuda:0"),
        ("NVIDIA RTX A2000", 6 * GIB, "cuda:0"),
    ],
)
def test_a_profile_is_matched_by_name_and_memory(name, memory, device, stand_in):
    stand_in(cards=[Card(name, memory)])
    assert find_gpu("cuda:0").name == device


def test_cards_are_numbered_as_cuda_numbers_them(stand_in):
    stand_in(cards=[Card(), A2000])
    assert (find_gpu("a2000").ordinal, find_gpu("cuda:0").name) == (1, "3060")


def test_an_absent_card_is_an_error_that_says_what_was_found(stand_in, with_engines):
    stand_in(cards=[Card(memory=8 * GIB)])
    with pytest.raises(BackendError, match=r"no RTX 3060 12GB: cuda:0 is NVIDIA GeForce RTX 3060 \(8 GiB\)"):
        Analyzer(with_engines, "3060")
    assert chosen(with_engines, "cuda:0") == "tensorrt fp16 on NVIDIA GeForce RTX 3060 (8 GiB)"


def test_auto_takes_the_card_and_without_one_the_cpu(stand_in, with_engines, monkeypatch):
    stand_in()
    assert chosen(with_engines) == "tensorrt fp16 on 3060"
    assert chosen(with_engines, "auto", "openvino").endswith("on cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert chosen(with_engines).endswith("on cpu")
    stand_in(cards=[])
    assert chosen(with_engines).endswith("on cpu")


def test_a_card_that_is_present_but_unusable_is_an_error_not_a_cpu_run(stand_in, exported):
    stand_in(cuda_version=12_040)
    with pytest.raises(BackendError, match=r"driver 552\.22.*580 or later.*--device cpu"):
        Analyzer(exported)
    stand_in(cuda_version=0)
    with pytest.raises(BackendError, match=r"driver does not answer.*--device cpu"):
        Analyzer(exported)
    stand_in(flavours=[], onnxruntime_gpu=False)
    with pytest.raises(MissingExtraError, match=r"\[rtx\].*--device cpu"):
        Analyzer(exported)
    stand_in(onnxruntime_gpu=False, cards=[H100])
    with pytest.raises(BundleError, match=r"no fp16 engines.*dbx-export .* --device cuda:0`.*--device cpu"):
        Analyzer(exported)


def test_a_bundle_without_engines_runs_on_onnxruntime(stand_in, calibrated):
    stand_in()
    assert chosen(calibrated) == "onnxruntime fp16 on 3060"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "1.2.0"}, "for tensorrt-rtx 1.2.0"),
        ({"compute_capability": "8.9"}, "for compute capability 8.9"),
        ({"system": "Haiku"}, "for Haiku"),
        ({"card": "a2000"}, "for a2000, and this is 3060"),
        ({"flavour": "tensorrt"}, "need tensorrt, which is not installed"),
    ],
)
def test_int8_engines_that_do_not_fit_are_refused_with_the_command(change, cause, stand_in, engine_bundle):
    engines = Bundle.open(engine_bundle).manifest.engines
    change_manifest(engine_bundle, engines=tuple(held.model_copy(update=change) for held in engines))
    stand_in()
    with pytest.raises(BundleError, match=f"{cause}.*`dbx-export {engine_bundle} --device 3060 --precision int8`"):
        Analyzer(engine_bundle, "3060", precision="int8")


def test_a_card_that_no_engine_fits_gets_its_own_built_once_and_again_if_damaged(stand_in, tmp_path):
    stand_in(cards=[Card("NVIDIA GeForce RTX 5090", capability=(12, 0))], onnxruntime_gpu=False)

    def builds():
        notes = Notes()
        with Analyzer(reporter=notes) as analyzer:
            assert (analyzer.provenance.path.backend, analyzer.provenance.path.precision) == ("tensorrt", "fp16")
        return sum("Building one" in str(note) for note in notes.notes)

    assert (builds(), builds()) == (2, 0)
    min((tmp_path / "cache/engines").glob("*/*"), key=lambda file: file.stat().st_size).write_bytes(b"cut")
    assert builds() == 1


def test_where_no_engine_can_be_built_onnxruntime_takes_the_same_card_and_that_is_said(stand_in, monkeypatch):
    stand_in(cards=[H100])
    assert chosen("cells").startswith("onnxruntime fp16 on NVIDIA H100")

    def fail(*_):
        raise BackendError("It could not build.")

    monkeypatch.setattr("dbx_edge.runtime.execution.gpu.building.compile_graph", fail)
    stand_in(flavours=["tensorrt"])
    notes = Notes()
    with Analyzer(reporter=notes) as analyzer:
        assert str(analyzer.provenance.path) == "onnxruntime fp16 on 3060"
        assert analyzer.reference.path.backend == "onnxruntime"
    assert "It could not build. Taking ONNX Runtime on the same card." in map(str, notes.notes)
    with pytest.raises(BackendError, match="could not build"):
        Analyzer(backend="tensorrt")


def test_the_reference_stays_on_the_second_of_two_cards_of_one_kind(stand_in, calibrated):
    stand_in(cards=[Card(), Card(bus_id="0000:02:00.0")])
    assert reference_request(Bundle.open(calibrated), Request("cuda:1")).gpu.ordinal == 1


def test_the_extra_allows_only_the_tensorrt_that_the_built_in_engines_need():
    (engines,) = Bundle.built_in().manifest.engines
    pins = re.findall(r"tensorrt-rtx-cu13-\w+(\S+)", (Path(__file__).parents[2] / "setup.cfg").read_text())
    assert pins == [f"=={engines.version}"] * 2


def test_fp16_that_failed_on_the_cpu_is_not_offered_on_a_card(stand_in, engine_bundle):
    set_verdict(engine_bundle, "fp16", "failed")
    stand_in()
    with pytest.raises(BundleError, match="failed the gate"):
        chosen(engine_bundle, "3060")
    assert chosen(engine_bundle, "3060", "onnxruntime") == "onnxruntime fp32 on 3060"


def scores_like_the_cpu(bundle, device, slide, out):
    for name in (device, "cpu"):
        precision = "fp32" if name == "cpu" else "fp16"
        done = invoke(main, slide, "--model", bundle, "-o", out / precision, "--device", name, "--precision", precision)
        assert done.exit_code == 0, done.output
    fast, slow = (json.loads((out / name / slide.name / "summary.json").read_text()) for name in ("fp16", "fp32"))
    assert (fast["backend"], fast["tiles"]) == ("tensorrt", slow["tiles"])
    assert fast["mean_cellularity"] == pytest.approx(slow["mean_cellularity"], abs=0.5)
    return fast


def test_the_built_in_model_runs_on_either_card_as_it_ships(stand_in, slide, tmp_path):
    register_engines(Bundle.built_in().folder)
    stand_in(cards=[Card(), A2000])
    assert scores_like_the_cpu("cells", "a2000", slide, tmp_path)["cells"]["counts"]["tumour"] > 0


def test_a_slide_is_scored_on_the_stand_in(stand_in, with_engines, slide, tmp_path):
    stand_in()
    summary = scores_like_the_cpu(with_engines, "3060", slide, tmp_path)
    assert (summary["device"], summary["gate"]["verdict"], summary["versions"]["driver"]) == (
        "3060",
        "passed",
        "580.88",
    )


@pytest.mark.gpu
def test_a_slide_is_scored_on_a_real_card(real_engines, slide, tmp_path):
    scores_like_the_cpu(real_engines, "cuda:0", slide, tmp_path)


def test_check_lists_what_the_machine_has_and_runs_the_self_test(stand_in, with_engines):
    machine = stand_in()
    for _ in range(2):
        machine.trace.clear()
        done = invoke(main, "--check", "--model", with_engines)
        assert "embedding 8" in machine.trace
    assert done.exit_code == 0
    for fact in (
        "RTX 3060 (12 GiB)",
        "580.88, CUDA 13.0",
        "tensorrt-rtx 1.",
        "files whole",
        "tensorrt fp16 on 3060 passes",
    ):
        assert fact in done.stdout


def test_check_without_a_card_is_content_unless_one_is_named(stand_in):
    stand_in(cards=[])
    assert invoke(main, "--check").exit_code == 0
    done = invoke(main, "--check", "--device", "a2000")
    assert (done.exit_code, "no RTX A2000 12GB" in done.stdout) == (1, True)


def test_check_gives_each_problem_with_its_remedy(stand_in, engine_bundle):
    stand_in(cuda_version=12_040)
    next(engine_bundle.glob("fp16-*/vision.engine")).write_bytes(b"cut short")
    done = invoke(main, "--check", "--model", engine_bundle)
    old_driver, damaged = (line for line in done.stdout.splitlines() if line.startswith("PROBLEM"))
    assert done.exit_code == 1
    assert "Install 580 or later" in old_driver
    assert f"dbx-export {engine_bundle} --device a2000 --device 3060 --precision fp16" in damaged
