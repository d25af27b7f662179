"""From a scored slide and a pathologist's outline to the tumour bed, means and counts.
Outlines are in level-0 pixels, and sizes in millimetres."""

from dbx_edge.runtime.measurements.annotations.files import ANNOTATION_SUFFIXES, AnnotationIndex, read_annotations
from dbx_edge.runtime.measurements.annotations.shapes import Annotations, Shape, share_inside
from dbx_edge.runtime.measurements.bed import Extent, TumourBed
from dbx_edge.runtime.measurements.roi import Roi, read_roi
from dbx_edge.runtime.measurements.slide import CellCounts, Measurements, cells_inside, measure_slide
