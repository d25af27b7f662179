"""From tiles to answers: fusion, cells, and the student before its teacher.
Files and scans fill one collector, which gives a `ScoredSlide`."""

from dbx_edge.runtime.scoring.cascade import AUDIT_SHARE, Cascade, Screen, Screening
from dbx_edge.runtime.scoring.cell_maps import (
    BENIGN,
    CELL_CLASSES,
    LYMPHOCYTE,
    STROMA,
    TUMOUR,
    Cells,
    class_probabilities,
    find_cells,
    tumour_percents,
)
from dbx_edge.runtime.scoring.collector import Collector, ScoredSlide
from dbx_edge.runtime.scoring.fusion import CLEAR_MARGIN, Answers, cellularity, fuse, margins, softmax
from dbx_edge.runtime.scoring.overview import Overview, on_slide_only
from dbx_edge.runtime.scoring.scorer import Deliver, Scorer, Scoring
from dbx_edge.runtime.scoring.screens import check_can_teach, check_pair, load_screen, screen_record
from dbx_edge.runtime.scoring.seams import place_cells
