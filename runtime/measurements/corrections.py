"""The areas in which a pathologist's percentage takes the place of the model's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.measurements.annotations.labels import Score
from dbx_edge.runtime.measurements.annotations.shapes import Shape
from dbx_edge.runtime.measurements.areas import clipped, grid_shares, joined
from dbx_edge.runtime.slides import TileGrid


@dataclass(frozen=True, eq=False)
class Override:
    """All the areas that were given one score. No two overrides overlap."""

    score: Score
    area_px: BaseGeometry
    shares: NDArray[np.float64]
    """For each tile of the grid, its share inside."""
    whole_px: BaseGeometry
    """With what lies beyond the outline."""


def resolve_overrides(
    scored: Sequence[tuple[Shape, Score]], in_situ: Sequence[Shape], outline_px: BaseGeometry, grid: TileGrid
) -> tuple[Override, ...]:
    """Where two overlap, the smaller holds, or else the later. A smaller area in situ undoes only a score of 0."""
    areas = [*(shape.geometry for shape, _ in scored), *(shape.geometry for shape in in_situ)]
    ranks = [(round(area, 3), -at) for at, area in enumerate(shapely.area(np.array(areas, object)).tolist())]
    touching: defaultdict[int, list[int]] = defaultdict(list)
    for one, other in shapely.STRtree(areas).query(np.array(areas, object), "intersects").T.tolist():
        touching[one].append(other)
    parts: defaultdict[Score, list[BaseGeometry]] = defaultdict(list)
    for at, (shape, score) in enumerate(scored):
        near = (other for other in touching[at] if ranks[other] < ranks[at])
        rivals = [areas[n] for n in near if (scored[n][1] != score if n < len(scored) else not score.percent)]
        parts[score].append(shape.geometry.difference(shapely.union_all(rivals)) if rivals else shape.geometry)
    whole = {score: joined(own) for score, own in parts.items()}
    inside = {score: clipped(area, outline_px) for score, area in whole.items()}
    return tuple(Override(own, area, grid_shares(area, grid), whole[own]) for own, area in inside.items() if area.area)
