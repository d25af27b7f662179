"""From tiles to answers: the loaded models, a student before its teacher, and the audit of both.
Files and scans fill one collector, which gives a `ScoredSlide`."""

from dbx_edge.runtime.scoring import agreement
from dbx_edge.runtime.scoring.audit.conclusion import conclude_audit
from dbx_edge.runtime.scoring.audit.first_pass import FirstPass
from dbx_edge.runtime.scoring.audit.record import Audit, SlideWeights
from dbx_edge.runtime.scoring.audit.sampling import HALF_WIDTH, SampledErrors, Stratum
from dbx_edge.runtime.scoring.collector import Collector, needed_tiles
from dbx_edge.runtime.scoring.embeddings import Embeddings, check_can_embed
from dbx_edge.runtime.scoring.gallery import GalleryTile
from dbx_edge.runtime.scoring.label_maps import SlideMap
from dbx_edge.runtime.scoring.loaded_models import Loaded, LoadedModels
from dbx_edge.runtime.scoring.loose_tiles import predict
from dbx_edge.runtime.scoring.overview import on_slide_only
from dbx_edge.runtime.scoring.scored_slide import Arrival, OutlineEffects, Pictures, ScoredSlide, Timing
from dbx_edge.runtime.scoring.scorer import Deliver, Score, Scorer
from dbx_edge.runtime.scoring.student import Student, check_can_screen, check_can_teach
