"""Slides and plain images behind one contract, their grid of tiles, and what each tile shows.
Training, calibration and inference all cut tiles with this code."""

from dbx_edge.runtime.slides.blanks import Blanks, Planned
from dbx_edge.runtime.slides.brightfield import check_brightfield
from dbx_edge.runtime.slides.clock import StageClock
from dbx_edge.runtime.slides.components import Place, label, places, places_of, tiles_by_number
from dbx_edge.runtime.slides.contract import GLASS, PHANTOM_MARK, Slide
from dbx_edge.runtime.slides.cutter import GridCutter, TileCutter, fingerprint
from dbx_edge.runtime.slides.examination import TILES_AT_ONCE, Tile, examine, outside_tile
from dbx_edge.runtime.slides.files import (
    MASK_SUFFIX,
    SLIDE_SUFFIXES,
    Listing,
    SlideFiles,
    files_below,
    find_slides,
    is_mask,
    list_slides,
    location_of,
    scene_name,
)
from dbx_edge.runtime.slides.grid import TileGrid, grown
from dbx_edge.runtime.slides.joint_reading import JointReading, Taker
from dbx_edge.runtime.slides.margins import Windows, kept_part, mirrored_margin, without_margin
from dbx_edge.runtime.slides.network import BLOCKS, DENSITY, SIDE_PX, Block, Stain, activations, features, see
from dbx_edge.runtime.slides.pieces import number_pieces, tissue_links
from dbx_edge.runtime.slides.readers.opening import open_slide
from dbx_edge.runtime.slides.resizing import averaged, averaged_together, mirrored, resize
from dbx_edge.runtime.slides.scale import (
    COARSEST,
    PLAUSIBLE_MPP,
    check_mpp,
    is_believable,
    pixel_size,
    scan_grid,
    slide_grid,
)
from dbx_edge.runtime.slides.second_look import CLOSE_SIDE_PX, need_second_look
from dbx_edge.runtime.slides.section import WHOLE_TILE, section_shares
from dbx_edge.runtime.slides.shared_reads import SharedReads
from dbx_edge.runtime.slides.sharpness import blurred_at_seams
from dbx_edge.runtime.slides.stain import Hues, is_another_stain, knows_other_stains, seems_swapped
from dbx_edge.runtime.slides.tissue import MAX_COVERED_BLOCKS, SIDES, TileState, classify_tile, runs_up_to
