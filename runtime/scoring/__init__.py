"""From tiles to answers: fusion, cells, a student before its teacher, and the audit of both.
Files and scans fill one collector, which gives a `ScoredSlide`."""

from dbx_edge.runtime.scoring import limits
from dbx_edge.runtime.scoring.audit import Audit, Auditor, Score
from dbx_edge.runtime.scoring.cell_maps import (
    BENIGN,
    CELL_CLASSES,
    LYMPHOCYTE,
    STROMA,
    TUMOUR,
    Cells,
    class_probabilities,
    find_cells,
    named_by_malignancy,
    tumour_percents,
)
from dbx_edge.runtime.scoring.collector import Collector, ScoredSlide, needed_tiles
from dbx_edge.runtime.scoring.embeddings import Embeddings, check_can_embed, embedding_graphs
from dbx_edge.runtime.scoring.fusion import CLEAR_MARGIN, Answers, by_cellularity, cellularity, fuse, margins, softmax
from dbx_edge.runtime.scoring.gallery import DOUBTFUL, MOST_CELLULAR, GalleryTile
from dbx_edge.runtime.scoring.lineup import Lineup
from dbx_edge.runtime.scoring.loose_tiles import predict
from dbx_edge.runtime.scoring.malignancy import FIRM_MARGIN, Glands, Judgement, has_epithelium
from dbx_edge.runtime.scoring.overview import Overview, on_slide_only
from dbx_edge.runtime.scoring.sampling import HALF_WIDTH, Evidence, Stratum
from dbx_edge.runtime.scoring.scorer import Deliver, Scorer
from dbx_edge.runtime.scoring.seams import place_cells
from dbx_edge.runtime.scoring.student import Student, check_can_teach, check_pair, screen_record
