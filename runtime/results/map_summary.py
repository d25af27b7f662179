"""What `summary.json` says of each map of labels."""

from pydantic import BaseModel

from dbx_edge.runtime.measurements import Roi, tile_areas_px
from dbx_edge.runtime.results.file_names import label_image
from dbx_edge.runtime.scoring import ScoredSlide


class MapSummary(BaseModel, frozen=True):
    file: str
    area_mm2: dict[str, float]
    """By class, in the order of the labels. It is the model's own, inside any outline."""


def map_summaries(slide: ScoredSlide, roi: Roi | None) -> dict[str, MapSummary]:
    if not slide.kinds.maps or slide.grid.mpp is None:
        return {}
    areas_mm2 = tile_areas_px(slide.grid, roi)[list(slide.scored)] * slide.grid.mpp[0] * slide.grid.mpp[1] / 1e6
    summaries = {}
    for output in slide.kinds.maps:
        by_class = zip(output.classes, slide.kinds.share_names[output.name], strict=True)
        area_mm2 = {name: float(slide.answers.measures[share] @ areas_mm2) for name, share in by_class}
        summaries[output.name] = MapSummary(file=label_image(output.name), area_mm2=area_mm2)
    return summaries
