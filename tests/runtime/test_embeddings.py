"""`--embeddings`."""

import csv
from contextlib import closing

import h5py
import numpy as np
import pytest

from dbx_edge.runtime import Analyzer, InputError
from dbx_edge.runtime.cli import main
from dbx_edge.runtime.slides import TileCutter, open_slide
from tests.samples import invoke


def test_the_file_has_pytorchs_embedding_of_the_tile_at_each_place(exported, torch_model, slide, tmp_path):
    import torch

    command = (main, slide, "-o", tmp_path, "--model", exported, "--precision", "fp32")
    invoke(*command)
    assert invoke(*command, "--embeddings").exit_code == 0
    assert "done earlier" in invoke(*command).stdout
    with h5py.File(tmp_path / slide.name / "embeddings.h5") as file:
        features, coords, about, place = (
            file["features"][:],
            file["coords"][:],
            dict(file["features"].attrs),
            dict(file["coords"].attrs),
        )
    tiles = csv.DictReader((tmp_path / slide.name / "tiles.csv").read_text().splitlines())
    assert coords.tolist() == [[int(tile["minx"]), int(tile["miny"])] for tile in tiles]
    assert (place["patch_size"], place["patch_level"], place["patch_size_level0"], place["target_magnification"]) == (
        256,
        0,
        256,
        20,
    )
    with Analyzer(exported, "cpu") as analyzer, TileCutter(slide, analyzer.manifest.tiling) as cutter:
        assert about["model_id"] == analyzer.manifest.model_id
        expected = torch_model.embed(
            torch.from_numpy(np.stack([cutter.read_at(xy) for xy in map(tuple, coords.tolist())]))
        )[0]
    assert features == pytest.approx(expected.numpy(), abs=1e-3)


@pytest.mark.parametrize("finds_cells", [False, True])
def test_a_scan_in_any_order_has_the_files_embeddings(finds_cells, calibrated, slide):
    with Analyzer(None if finds_cells else calibrated, "cpu") as analyzer, closing(open_slide(slide)) as source:
        result = analyzer.analyze(slide, embeddings=True)
        with analyzer.scan(source.size_px, 0.5, embeddings=True) as scan:
            for y in range(0, source.size_px[1], 512)[::-1]:
                scan.push(source.read((0, y), 0, (source.size_px[0], 512)), 0, y)
    assert len(np.unique(result.embeddings, axis=0)) == len(result.scored)
    assert scan.result.embeddings == pytest.approx(result.embeddings, abs=1e-5)


def test_a_student_rules_them_out(exported, slide, tmp_path):
    assert invoke(main, slide, "-o", tmp_path, "--model", exported, "--screen", "cells", "--embeddings").exit_code == 2
    with Analyzer(exported, "cpu", screen="cells") as analyzer, pytest.raises(InputError, match="--screen"):
        analyzer.analyze(slide, embeddings=True)
