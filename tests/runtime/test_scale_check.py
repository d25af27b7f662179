from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.results import result_of
from dbx_edge.runtime.results.stored_scores import read_scores, write_scores
from dbx_edge.runtime.scoring import Arrival
from tests.runtime.judged import judged
from tests.runtime.test_roi import labelled
from tests.samples import PUBLIC_DATA, needs_public_data, save_tiff

CODE = "pixel-size-suspect"


@pytest.fixture(scope="module")
def analyzer():
    with Analyzer(device="cpu", audit=False) as loaded:
        yield loaded


@needs_public_data
@pytest.mark.parametrize(("stated", "likely"), [(0.25, 0.5), (0.375, None), (0.5, None), (0.625, None), (1, 0.5)])
def test_a_real_region_is_partial_at_half_or_twice_its_size_as_a_file_and_as_a_scan(analyzer, tmp_path, stated, likely):
    pixels = np.asarray(Image.open(PUBLIC_DATA / "regions" / "bcss_1008.jpg").convert("RGB"))[:1536, :1536]
    save_tiff(tmp_path / "a.tif", pixels, (stated, stated))
    result = analyzer.analyze(tmp_path / "a.tif")
    assert (CODE in result.summary()["notice_codes"]) == bool(likely)
    if likely:
        assert f"about {likely} µm" in result.summary()["cause"]
        with analyzer.scan(pixels.shape[1::-1], stated) as scan:
            scan.push(pixels[768:], 0, 768)
            scan.push(pixels[:768], 0, 0)
        assert scan.result.summary()["cause"] == result.summary()["cause"]


def test_a_size_is_not_doubted_once_it_is_confirmed_or_with_too_few_tiles_to_tell(analyzer, tmp_path):
    pixels = Phantom(1, even_cellularity=60).render((0, 0), (768, 768), 0.5)
    file = save_tiff(tmp_path / "a.tif", pixels, (1, 1))
    assert analyzer.analyze(file).status == "partial"
    assert analyzer.analyze(file, mpp=1, override_mpp=True).status == "complete"
    assert analyzer.analyze(save_tiff(file, pixels[:256, :384], (1, 1))).status == "complete"


def test_the_cause_names_both_sizes_and_the_remedy_and_lasts_in_stored_scores_under_an_outline(tmp_path):
    result = replace(judged(), arrival=Arrival(mpp_factor=0.5))
    cause = result.summary()["cause"]
    for words in ("pixel size of 0.5 µm", "about 0.25 µm", "too large", "--mpp with --override-mpp", "scan's mpp"):
        assert words in cause
    write_scores(result, tmp_path / "scores.npz")
    stored = result_of(read_scores(tmp_path / "scores.npz", result.slide), None)
    small = stored.with_roi(labelled(tmp_path / "a.geojson", ("Tumor", "", (256, 256, 256, 256))))
    assert (small.status, small.finding, small.summary()["cause"]) == ("partial", "doubtful", cause)
