import json
import shutil

import pytest

from dbx_edge.training.cli import main
from dbx_edge.training.reports import curves
from tests.samples import invoke, save_masked_images, save_patches


@pytest.fixture
def _no_projections(monkeypatch):
    """The projections are slow, so only one test runs them."""
    monkeypatch.setattr(curves, "MIN_PROJECTED", 10**6)


def report(command, *arguments):
    done = invoke(main, command, *arguments)
    assert done.exit_code == 0, done.output
    out = arguments[arguments.index("-o") + 1]
    return json.loads((out / "report.json").read_text(encoding="utf-8")), (out / "report.html").read_text(
        encoding="utf-8"
    )


def test_a_report_has_every_plot_states_a_tile_split_and_keeps_names_as_text(patches, quick, tmp_path):
    options = ("--split", "tile", "--folds", 2, "--trials", 2, "--label", "benign=<b>$x^$")
    assert invoke(main, "fit", patches, "-o", tmp_path / "c", *quick, *options).exit_code == 0
    data, page = report("evaluate", tmp_path / "c", "-o", tmp_path / "r")
    assert list(data["curves"]["projections"]) == ["PCA", "t-SNE", "UMAP"]
    assert (page.count("<img"), "SPLIT BY TILE" in page, "<b>" in page, "&lt;b&gt;" in page) == (7, True, False, True)
    accuracy = data["figures"]["metrics"]["accuracy"]
    assert (len(accuracy["trials"]), accuracy["value"] > 0.8, data["curves"]["roc"]["malignant"]["area"] > 0.9) == (
        2,
        True,
        True,
    )


@pytest.mark.usefixtures("_no_projections")
def test_a_bundle_is_measured_only_on_what_it_has_not_seen(checkpoint, calibrated, tmp_path):
    data = save_masked_images(tmp_path / "data", 4)
    found = {
        name: report("evaluate", model, data, "--mpp", 0.5, "-o", tmp_path / name, *options)[0]
        for name, model, options in (
            ("torch", checkpoint.folder, ()),
            ("fp32", calibrated, ("--precision", "fp32")),
            ("int8", calibrated, ("--precision", "int8")),
        )
    }
    assert {report["figures"]["tiles"] for report in found.values()} == {16}
    assert "16 of 32 tiles are left out" in "".join(found["int8"]["notices"])
    errors = {name: report["figures"]["metrics"]["mean_error"]["value"] for name, report in found.items()}
    assert errors["fp32"] == pytest.approx(errors["torch"], abs=0.01)
    assert errors["int8"] != errors["fp32"]
    assert found["fp32"]["figures"]["metrics"]["pk"]["value"] > 0.9


@pytest.mark.usefixtures("_no_projections")
def test_new_images_of_a_known_patient_do_not_test_a_checkpoint(patches, quick, tmp_path):
    assert invoke(main, "fit", patches, "-o", tmp_path / "c", *quick).exit_code == 0
    others = save_patches(tmp_path / "others", size_px=(80, 80))
    assert report("evaluate", tmp_path / "c", others, "-o", tmp_path / "a")[0]["figures"]["tiles"] == 6
    assert (
        report("evaluate", tmp_path / "c", others, "-o", tmp_path / "b", "--new-patients")[0]["figures"]["tiles"] == 48
    )


def test_ablate_runs_the_papers_tables_and_lists_a_baseline_that_it_cannot_load(
    patches, quick, tiny_encoders, tmp_path
):
    broken = shutil.copytree(tiny_encoders[1], tmp_path / "broken")
    (broken / "model.safetensors").unlink()
    options = ("--baseline", tiny_encoders[1], "--baseline", broken, "--baseline-unfreeze", 0, "--folds", 2)
    data, page = report(
        "ablate", patches, "-o", tmp_path / "r", *quick, "--trials", 1, "--batch", 8, "--epochs", 5, *options
    )
    results = {result["name"]: result for result in data["results"]}
    tables = [
        "Components",
        "PCA width",
        "Depth",
        "Activation",
        "Dropout",
        "Batch norm",
        "Controls",
        "Baselines",
        "Choice",
    ]
    assert list(dict.fromkeys(result["table"] for result in data["results"]))[1:] == tables
    assert (page.count("<img"), list(data["not_run"])) == (len(tables), ["broken"])
    assert results["Full model"]["figures"]["metrics"]["accuracy"]["value"] > 0.85
    assert results["Shuffled labels"]["figures"]["metrics"]["accuracy"]["value"] < 0.7
    # Rows that trained one and the same model would have one calibration error.
    assert len({r["figures"]["metrics"]["calibration_error"]["value"] for r in results.values()}) >= len(results) - 1
