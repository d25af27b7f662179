"""The kinds of output that a graph can have. Each is one file, which says how it is measured, gated, saved and drawn.
The rest of the runtime asks `Kinds`, and never which model it has."""

from dbx_edge.runtime.kinds.answers import CELL_CLASSES, Answers, AnswerSheet, Cells, SlideAnswers
from dbx_edge.runtime.kinds.area_map import FAR_TILE, by_cellularity, tumour_percents
from dbx_edge.runtime.kinds.catalogue import KIND_FILES, Kinds
from dbx_edge.runtime.kinds.classes import CLEAR_MARGIN, PROBABILITY_DIFFERENCE, cellularity, margins
from dbx_edge.runtime.kinds.contract import MOST_CELLULAR, Mark, Shading, Surroundings
from dbx_edge.runtime.kinds.glass_filling import with_glass_filled
from dbx_edge.runtime.kinds.label_map import UNSCORED
from dbx_edge.runtime.kinds.malignancy import (
    DOUBTFUL,
    FIRM_MARGIN,
    LEAST_DOUBTFUL_MM2,
    Glands,
    has_epithelium,
    named_by_malignancy,
)
from dbx_edge.runtime.kinds.named_points import BACKGROUND
from dbx_edge.runtime.kinds.peaks import find_cells
from dbx_edge.runtime.kinds.points import (
    BENIGN,
    CELL_COLOURS,
    LYMPHOCYTE,
    MALIGNANCY,
    STROMA,
    TUMOUR,
    dot_paths,
)
from dbx_edge.runtime.kinds.seams import place_cells
