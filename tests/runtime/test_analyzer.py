from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import torch
from PIL import Image
from scipy.stats import spearmanr

from dbx_edge.runtime import Analyzer, BackendError, BundleError, InputError
from tests.samples import SECTION, change_manifest


@pytest.fixture(scope="module")
def analyzer(exported):
    with Analyzer(exported, "cpu", precision="fp32") as opened:
        yield opened


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_fp32_probabilities_are_within_1e_4_of_pytorchs(backend, exported, torch_model, sample):
    with Analyzer(exported, "cpu", backend=backend, precision="fp32") as analyzer:
        for batch in (1, 7, 32):
            tiles = sample.gate[batch : 2 * batch]
            probabilities = analyzer.predict(tiles)
            assert probabilities.dtype == np.float32
            np.testing.assert_allclose(probabilities, torch_model(torch.from_numpy(tiles)), atol=1e-4, rtol=0)


def test_a_slides_rows_are_what_openslide_and_pytorch_give_at_their_coordinates(analyzer, slide, torch_model):
    result = analyzer.analyze(slide)
    whole = [row for row, box in enumerate(result.boxes_px.tolist()) if box[2:] == [256, 256]]
    reader = openslide.OpenSlide(slide)
    regions = [reader.read_region(tuple(result.boxes_px[row, :2]), 0, (256, 256)).convert("RGB") for row in whole]
    tiles = np.stack([region.resize((224, 224), Image.Resampling.BICUBIC) for region in regions])
    assert len(whole) > 40
    np.testing.assert_allclose(result.probabilities[whole], torch_model(torch.from_numpy(tiles)), atol=2e-3)
    np.testing.assert_allclose(result.probabilities[whole], analyzer.predict(np.stack(regions)), atol=1e-6)


def test_the_phantoms_map_is_recovered(analyzer, slide):
    result = analyzer.analyze(slide)
    truth = [SECTION.truth((x, y), (w, h))[1] for x, y, w, h in (result.boxes_px / 2).tolist()]
    assert spearmanr(truth, result.cellularity).statistic > 0.7


def test_a_numpy_pixel_size_can_be_saved_and_a_text_one_is_refused(analyzer, slide, tmp_path):
    analyzer.analyze(slide, mpp=np.float32(1), override_mpp=True).save(tmp_path)
    assert '"mpp": 1.0' in (tmp_path / "summary.json").read_text()
    with pytest.raises(InputError, match="not a pixel size"):
        analyzer.analyze(slide, mpp="0.5")


def test_no_tiles_give_no_rows(analyzer):
    assert analyzer.predict(np.empty((0, 256, 256, 3), np.uint8)).shape == (0, 4)


@pytest.mark.parametrize(
    "tiles", [np.zeros((1, 224, 224, 3)), np.zeros((224, 224, 3), "u1"), np.zeros((1, 3, 224, 224), "u1")]
)
def test_tiles_of_the_wrong_type_or_shape_are_refused(tiles, analyzer):
    with pytest.raises(InputError, match="uint8 RGB"):
        analyzer.predict(tiles)


def test_threads_that_share_an_analyzer_get_their_own_answers(analyzer, sample):
    parts = np.split(sample.gate[:80], 4)
    with ThreadPoolExecutor(4) as threads:
        together = np.concatenate(list(threads.map(analyzer.predict, parts)))
    np.testing.assert_array_equal(together, analyzer.predict(sample.gate[:80]))


def test_a_nan_stops_the_slide(exported, slide, monkeypatch):
    with Analyzer(exported, "cpu", backend="openvino") as analyzer:
        real = analyzer._scorer._backend._infer
        monkeypatch.setattr(
            analyzer._scorer._backend, "_infer", lambda *a: {k: v * np.nan for k, v in real(*a).items()}
        )
        with pytest.raises(BackendError, match="NaN"):
            analyzer.analyze(slide)


def test_an_untrained_model_is_refused(bundle):
    change_manifest(bundle, status="untrained")
    with pytest.raises(BundleError, match="random weights"):
        Analyzer(bundle)


def test_the_library_prints_nothing_and_a_closed_analyzer_says_so(exported, slide, tmp_path, capfd):
    with Analyzer(exported, "cpu") as analyzer:
        analyzer.analyze(slide).save(tmp_path)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(InputError, match="closed"):
        analyzer.analyze(slide)
