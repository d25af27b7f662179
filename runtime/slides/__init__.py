"""Slides and plain images behind one contract, their grid of tiles, and what each tile shows.
Training, calibration and inference all cut tiles with this code."""

from dbx_edge.runtime.slides.brightfield import check_brightfield
from dbx_edge.runtime.slides.clock import StageClock
from dbx_edge.runtime.slides.contract import GLASS, PHANTOM_MARK, Slide
from dbx_edge.runtime.slides.cutter import Tile, TileCutter, examine, fingerprint, outside_tile
from dbx_edge.runtime.slides.files import (
    SLIDE_SUFFIXES,
    SlideFiles,
    check_opens_safely,
    files_below,
    find_slide_files,
    find_slides,
    open_slide,
)
from dbx_edge.runtime.slides.grid import TileGrid
from dbx_edge.runtime.slides.resizing import averaged, mirrored, resize
from dbx_edge.runtime.slides.scale import COARSEST, PLAUSIBLE_MPP, check_mpp, is_plausible, pixel_size, scan_grid
from dbx_edge.runtime.slides.tissue import (
    BLOCKS,
    GLASS_BLOCK,
    INK_BLOCK,
    SIDE_PX,
    TISSUE_BLOCK,
    TileState,
    classify_tile,
    features,
)
