"""Whether a slide may leave the stage, and what a scan tells while it runs."""

import queue
import threading

import numpy as np
import pytest
import shapely
from PIL import Image, ImageFilter

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer, InputError, ScanCancelledError, ScanLimits, SlideError
from dbx_edge.runtime.slides import TileGrid, TileState
from dbx_edge.runtime.stream import RescanRegion
from dbx_edge.runtime.stream.plan import unfinished_end
from dbx_edge.runtime.stream.verdict import MOST_REGIONS, Flaw, verdict_on
from tests.export.test_foreign_maps import imported, two_classes
from tests.runtime.cohorts import PATIENCE_S
from tests.runtime.hosts import eventually
from tests.runtime.test_roi import labelled
from tests.samples import save_tiff

TUMOUR = Phantom(2, even_cellularity=60).render((0, 0), (512, 512), 0.5)
STROMA = Phantom(2, even_cellularity=0).render((0, 0), (256, 256), 0.5)
SHARP = np.tile(TUMOUR, (2, 1, 1))
BLURRED = np.asarray(Image.fromarray(TUMOUR).filter(ImageFilter.GaussianBlur(6)))


@pytest.fixture(scope="module")
def analyzer():
    with Analyzer(device="cpu", audit=False) as opened:
        yield opened


def verdict_of(scan):
    return scan.verdict(PATIENCE_S)


def codes(result):
    return [notice.code for notice in result.notices]


def mend(scan, pixels):
    for region in verdict_of(scan).regions:
        strip = pixels[region.y : region.y + region.height, region.x : region.x + region.width]
        scan.push(strip, region.x, region.y, replace=True)


@pytest.mark.parametrize("is_mended", [False, True])
@pytest.mark.parametrize(
    ("strips", "region"),
    [
        ([(BLURRED[256:], 256), (SHARP, 0)], RescanRegion(0, 0, 512, 768, "blurred")),
        ([(SHARP[:256], 0), (SHARP[768:], 768)], RescanRegion(0, 256, 512, 512, "unscanned")),
        ([(SHARP[:300], 0), (SHARP[400:], 400)], RescanRegion(0, 256, 512, 256, "unscanned")),
        ([(SHARP[:900], 0)], RescanRegion(0, 768, 512, 256, "unscanned")),
        ([(0 * SHARP[300:800], 300), (SHARP, 0)], RescanRegion(0, 256, 512, 768, "unscanned")),
    ],
    ids=["a blurred band", "lost rows of tiles", "a strip lost inside a row", "the last strip lost", "a black strip"],
)
def test_the_verdict_names_the_region_follows_a_rescan_and_agrees_with_the_status(strips, region, is_mended, analyzer):
    with analyzer.scan((512, 1024), 0.5) as scan:
        assert scan.verdict().verdict == "wait"
        for strip, y in strips:
            scan.push(strip, 0, y)
        assert (verdict_of(scan).verdict, verdict_of(scan).regions) == ("rescan", (region,))
        if is_mended:
            mend(scan, SHARP)
        last = verdict_of(scan)
    assert (last.verdict, scan.result.status) == (("unload", "complete") if is_mended else ("rescan", "partial"))
    assert verdict_of(scan) == last


@pytest.mark.parametrize("fill", [0, 255])
def test_a_blank_strip_is_unscanned_and_neither_ink_nor_glass_in_a_scan_and_in_its_file(fill, analyzer, tmp_path):
    pixels = SHARP[:768, :256].copy()
    pixels[200:512] = fill
    with analyzer.scan((256, 768), 0.5) as scan:
        scan.push(pixels, 0, 0)
    file = analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels))
    assert verdict_of(scan).regions == (RescanRegion(0, 0, 256, 512, "unscanned"),)
    for result in (scan.result, file):
        assert (result.status, [code for code in codes(result) if "tiles" in code]) == ("partial", ["tiles-unscanned"])
    np.testing.assert_array_equal(file.states, scan.result.states)


@pytest.mark.parametrize(("is_planned", "fill"), [(False, 0), (True, 255)])
def test_the_rest_of_a_blank_stays_a_fault_when_its_part_in_the_tissue_is_mended(is_planned, fill, analyzer):
    sound = np.full((768, 1024, 3), 243, np.uint8)
    sound[:, :256] = SHARP[:768, :256]
    with analyzer.scan((1024, 768), 0.5, planned=[(0, 0, 1024, 768)] if is_planned else None) as scan:
        scan.push(np.full_like(sound[:256], fill), 0, 256)
        scan.push(sound, 0, 0)
        assert verdict_of(scan).regions == (RescanRegion(0, 256, 1024, 256, "unscanned"),)
        scan.push(sound[256:512, :512], 0, 256, replace=True)
        assert verdict_of(scan).regions == (RescanRegion(512, 256, 512, 256, "unscanned"),)
    assert scan.result.status == "partial"


@pytest.mark.parametrize(("fill", "glass", "is_named"), [(0, 255, True), (255, 243, True), (255, 255, False)])
def test_a_wide_blank_unlike_the_glass_keeps_a_slide_from_being_cleared(fill, glass, is_named, analyzer, tmp_path):
    pixels = np.full((2304, 256, 3), fill, np.uint8)
    pixels[:900] = glass
    pixels[:200] = STROMA[:200]
    with analyzer.scan((256, 2304), 0.5) as scan:
        scan.push(pixels, 0, 0)
    for result in (scan.result, analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels))):
        assert (result.status, result.finding) == ("complete", "doubtful" if is_named else "no_tumour")
        assert ("blank-band" in codes(result)) == is_named
    scan.result.save(tmp_path / "result")


def test_black_fill_between_two_pieces_is_glass_and_no_pen_stroke(analyzer):
    pixels = np.full((512, 1024, 3), 243, np.uint8)
    pixels[:256, :230] = pixels[:256, 794:] = TUMOUR[:256, :230]
    pixels[:300, 300:750] = 0
    with analyzer.scan((1024, 512), 0.5) as scan:
        scan.push(pixels, 0, 0)
    assert (verdict_of(scan).verdict, scan.result.status) == ("unload", "complete")
    assert scan.result.tiles_in(TileState.INK) == ()


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_lane_of_blur_on_a_seam_is_found_in_a_scan_and_in_its_file(is_turned, analyzer, tmp_path):
    pixels = SHARP[:768, :256].copy()
    pixels[208:304] = BLURRED[208:304, :256]
    pixels[512:552] = BLURRED[:40, :256]
    pixels = pixels.swapaxes(0, 1) if is_turned else pixels
    with analyzer.scan(pixels.shape[1::-1], 0.5) as scan:
        scan.push(pixels, 0, 0)
        assert [region.reason for region in verdict_of(scan).regions] == ["blurred"]
    for result in (scan.result, analyzer.analyze(save_tiff(tmp_path / "a.tif", pixels))):
        assert (result.status, result.tiles_in(TileState.BLURRED), result.scored) == ("partial", (0, 1), (2,))


@pytest.mark.parametrize(
    ("planned", "stop", "missed"),
    [
        (None, 512, None),
        ([(0, 0, 256, 530)], 512, None),
        ([(0, 0, 256, 400)], 390, None),
        ([(0, 0, 256, 400), (20, 900, 200, 300)], 400, (768, 512)),
        ([(0, 0, 256, 500)], 400, (256, 256)),
    ],
    ids=["no plan", "a few pixels short", "the same within a tile", "a piece never came", "a strip never came"],
)
def test_what_was_planned_and_never_came_is_rescanned_and_with_no_plan_a_stop_is_named(planned, stop, missed, analyzer):
    with analyzer.scan((256, 1536), 0.5, planned=planned) as scan:
        scan.push(np.pad(TUMOUR[:200, :256], ((0, stop - 200), (0, 0), (0, 0)), constant_values=243), 0, 0)
        found = verdict_of(scan)
    assert [(own.y, own.height, own.reason) for own in found.regions] == ([(*missed, "unscanned")] if missed else [])
    assert (scan.result.status, verdict_of(scan)) == ("partial" if missed else "complete", found)
    assert ("scan-stopped" in codes(scan.result)) == (planned is None)


@pytest.mark.parametrize(
    ("came", "rest"),
    [
        (np.s_[:2], (0, 20, 50, 30)),
        (np.s_[:, 3:], (0, 0, 30, 50)),
        (np.s_[1:3], None),
        (np.s_[:2, :3], None),
        (np.s_[:4], None),
        (np.s_[:], None),
    ],
)
def test_only_a_scan_that_skipped_no_glass_before_seems_to_have_stopped(came, rest):
    has_come = np.zeros((5, 5), bool)
    has_come[came] = True
    assert unfinished_end(TileGrid((50, 50), (10, 10)), has_come.ravel()) == rest


@pytest.mark.parametrize("planned", [(0, 0, 9, 9), [(0, 0, 9.5, 9)], [(0, 0, 9)], [(0, 0, 0, 9)], [(600, 0, 9, 9)]])
def test_a_plan_that_is_no_list_of_areas_on_the_slide_is_refused(planned, analyzer):
    with pytest.raises(InputError, match="planned"):
        analyzer.scan((512, 512), 0.5, planned=planned)


def test_a_rescan_without_replace_gets_a_hint_and_a_mere_overlap_does_not(analyzer):
    with analyzer.scan((256, 256), 0.5) as scan:
        for _ in range(2):
            scan.push(BLURRED[:256, :256], 0, 0)
        assert verdict_of(scan).hint is None
        scan.push(TUMOUR[:256, :256], 0, 0)
        assert "`replace`" in verdict_of(scan).hint
    assert "rescan-dropped" in codes(scan.result)


def test_it_waits_neither_for_a_model_with_a_full_backlog_nor_for_its_callback_nor_for_the_close(analyzer):
    reached = threading.Event()
    opened = threading.Event()
    left_out = []

    def hold(_):
        reached.set()
        opened.wait()

    limits = ScanLimits(backlog_mb=0.5)
    with analyzer.scan((512, 1536), 0.5, on_scores=hold, on_left_out=left_out.append, limits=limits) as scan:
        scan.push(TUMOUR[:256, :256], 0, 0)
        assert reached.wait(PATIENCE_S)
        scan.push(np.vstack([SHARP, BLURRED]), 0, 0)
        closing = threading.Thread(target=scan.close)
        try:
            assert verdict_of(scan).regions == (RescanRegion(0, 768, 512, 768, "blurred"),)
            closing.start()
            closing.join(0.05)
            while (verdict := verdict_of(scan).verdict) == "wait":
                continue
            assert (verdict, scan.backlog.scored, left_out) == ("rescan", 1, [])
        finally:
            opened.set()
        closing.join()
    assert [tile.state for tile in left_out] == ["blurred"] * 4


def test_with_the_model_behind_a_lone_soft_tile_is_let_pass_but_a_patch_is_not(analyzer):
    opened = threading.Event()
    with analyzer.scan((512 * 7, 512 * 6), 0.5, on_scores=lambda _: opened.wait(PATIENCE_S)) as scan:
        scan.push(BLURRED[:256, :256], 0, 0)
        scan.push(np.tile(TUMOUR, (6, 7, 1)), 0, 0)
        lone = verdict_of(scan)
        scan.push(BLURRED, 2048, 1024, replace=True)
        patch = verdict_of(scan)
        scan.cancel()
        opened.set()
    assert (lone.verdict, patch.regions) == ("unload", (RescanRegion(1792, 768, 1024, 1024, "blurred"),))
    with pytest.raises(ScanCancelledError):
        scan.verdict()


@pytest.mark.parametrize(("stroma_px", "verdict", "status"), [(0, "unload", "complete"), (1280, "rescan", "partial")])
def test_where_the_model_has_kept_pace_a_little_blur_is_judged_as_the_result_will(stroma_px, verdict, status, analyzer):
    """One soft tile of 36 in a small bed matters. Two of 36 in sparse tumour do not."""
    tumour = TUMOUR if stroma_px else Phantom(2, even_cellularity=25).render((0, 0), (512, 512), 0.5)
    pixels = np.tile(tumour, (3, 3, 1))
    pixels[1536 - stroma_px :] = np.tile(STROMA, (5, 6, 1))[:stroma_px]
    pixels[:256, 512 : 768 if stroma_px else 1024] = BLURRED[:256, : 256 if stroma_px else 512]
    with analyzer.scan((1536, 1536), 0.5) as scan:
        scan.push(pixels, 0, 0)
        eventually(lambda: not scan.backlog.waiting)
        found = verdict_of(scan)
    assert (found.verdict, scan.result.status) == (verdict, status)


def test_glass_that_is_not_pushed_and_blur_beyond_the_outline_need_no_rescan(analyzer, tmp_path):
    roi = labelled(tmp_path / "bed.json", ("Tumour bed", "", (0, 0, 500, 500)))
    with analyzer.scan((512, 1024), 0.5, roi=roi) as outlined, analyzer.scan((2000, 2000), 0.5) as island:
        outlined.push(np.vstack([TUMOUR, BLURRED[:300]]), 0, 0)
        island.push(np.pad(TUMOUR[:300, :300], ((20, 20), (20, 20), (0, 0)), constant_values=243), 500, 600)
        assert verdict_of(outlined).verdict == verdict_of(island).verdict == "unload"
    assert outlined.result.status == island.result.status == "complete"


def test_a_lamp_that_was_off_or_a_wrong_size_keeps_the_slide_on_the_stage(analyzer):
    with pytest.raises(SlideError, match="dark"), analyzer.scan((512, 512), 0.5) as scan:
        scan.push(TUMOUR // 10, 0, 0)
        assert verdict_of(scan).regions == (RescanRegion(0, 0, 512, 512, "illumination"),)
    with analyzer.scan((256, 256), 0.5) as scan:
        scan.push(TUMOUR, 0, 0)
    assert (verdict_of(scan).regions[0].reason, scan.result.status) == ("pixels_outside", "partial")


@pytest.mark.parametrize("share", [0.0005, 0.01, 0.3])
def test_scattered_tiles_on_two_grids_become_a_few_regions_that_cover_them_and_do_not_overlap(share):
    rng = np.random.default_rng(0)
    grids = [TileGrid((30_000, 20_000), (side, side)) for side in (256, 180)]
    flaws = [Flaw("blurred", grid, rng.random(len(grid)) < share) for grid in grids]
    regions = verdict_on(flaws).regions
    boxes = [shapely.box(own.x, own.y, own.x + own.width, own.y + own.height) for own in regions]
    covered = shapely.union_all(boxes)
    assert (len(regions) <= MOST_REGIONS, covered.area) == (True, sum(box.area for box in boxes))
    for flaw in flaws:
        x, y, width, height = flaw.grid.boxes(np.flatnonzero(flaw.tiles)).T
        assert covered.covers(shapely.box(x, y, x + width, y + height)).all()


def test_the_bed_grows_as_the_strips_come_and_the_last_cells_and_measures_are_the_results(analyzer):
    beds = queue.SimpleQueue()
    batches = []
    with analyzer.scan((512, 1024), 0.5, on_scores=batches.append, on_bed=beds.put, cells=True) as scan:
        scan.push(SHARP[:768], 0, 0)
        early = beds.get(timeout=PATIENCE_S)
        scan.push(SHARP[768:], 0, 768)
        while (late := beds.get(timeout=PATIENCE_S)).outline_px.bounds[3] < 1000:
            continue
    result = scan.result
    assert early.outline_px.bounds[3] <= 768
    assert late.mean_cellularity == pytest.approx(result.tumour_bed.mean_cellularity, abs=5)
    assert {name for batch in batches for name in batch.measures} == {"malignancy"}
    heard = {}
    for batch in batches:
        for row, (x, y, _, _) in enumerate(batch.boxes_px):
            heard[y, x] = (batch.measures["malignancy"][row], batch.cells[row])
    malignancies, cells = zip(*(heard[place] for place in sorted(heard)), strict=True)
    assert malignancies == pytest.approx(result.malignancy)
    assert set(result.cells.tolist()) <= set(np.concatenate(cells).tolist())
    assert sum(map(len, cells)) < 1.1 * len(result.cells)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
def test_a_map_with_a_margin_tells_its_shares_and_values_and_beside_another_model_one_rescan_mends_both(tmp_path):
    outputs = ("--output", "tissue=map:other,tumour", "--output", "depth=value", "--cellularity", "0,100")
    done = imported(
        lambda dark: (two_classes(dark), dark.mean((2, 3))), tmp_path, *outputs, "--margin-px", 16, names="ab"
    )
    assert done.exit_code == 0, done.output
    batches = []
    with (
        Analyzer([tmp_path / "bundle", None], "cpu", precision="fp32") as both,
        both.scan((512, 1024), 0.5, on_scores=batches.append, on_bed=lambda _: None, cells=True) as scan,
    ):
        scan.push(BLURRED[:330], 0, 0)
        scan.push(SHARP[330:700], 0, 330)
        scan.push(SHARP[800:], 0, 800)
        assert {region.reason for region in verdict_of(scan).regions} == {"blurred", "unscanned"}
        mend(scan, SHARP)
        assert verdict_of(scan).verdict == "unload"
    result = scan.result
    assert (result.status, result.models["cells"].status, batches[0].cells) == ("complete", "complete", None)
    for name in ("share_tumour", "depth"):
        heard = {(y, x): own for b in batches for (x, y, _, _), own in zip(b.boxes_px, b.measures[name], strict=True)}
        assert [heard[place] for place in sorted(heard)] == result.answers.measures[name].tolist()
