"""From a scored slide and a pathologist's outline to the tumour bed, means and counts, and what they leave out.
Outlines are in level-0 pixels, and sizes in millimetres."""

from dbx_edge.runtime.measurements.annotations.files import read_annotations
from dbx_edge.runtime.measurements.annotations.index import AnnotationIndex, owning_folders
from dbx_edge.runtime.measurements.annotations.labels import read_label
from dbx_edge.runtime.measurements.annotations.meanings import HOLE_GROUP, LABELS, Meaning
from dbx_edge.runtime.measurements.annotations.qupath import OWN_LABELS
from dbx_edge.runtime.measurements.annotations.shapes import (
    Annotations,
    Shape,
    TooIntricateError,
    outline,
    repaired,
    share_inside,
)
from dbx_edge.runtime.measurements.areas import box_around, grid_shares, only_areas, points_of
from dbx_edge.runtime.measurements.bed import Extent, TumourBed
from dbx_edge.runtime.measurements.bed_range import BedRange
from dbx_edge.runtime.measurements.doubt import Finding, Reason, patches_of_doubt
from dbx_edge.runtime.measurements.gaps import MOST_OVERHANG, Gap, blur_that_may_matter
from dbx_edge.runtime.measurements.marks import Marks
from dbx_edge.runtime.measurements.outlined import UnscoredError, check_scored, outlined, reaches_unscored, roi_for
from dbx_edge.runtime.measurements.regions import BY_CELLULARITY, grow_regions
from dbx_edge.runtime.measurements.roi import Roi, read_roi, roi_of
from dbx_edge.runtime.measurements.slide import (
    CellCounts,
    Measurements,
    Uncorrected,
    audit_weights,
    bed_alone,
    class_shares,
    gaps_alone,
    measure_slide,
)
from dbx_edge.runtime.measurements.stops import Stop, find_stops, tiles_to_show
from dbx_edge.runtime.measurements.tissue import tile_areas_px
