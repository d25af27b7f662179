"""Writes `report.html`. The viewer is an SVG in µm, or in pixels for an image that has no pixel size."""

import base64
import functools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.arrays import Indices
from dbx_edge.runtime.bundle import Output
from dbx_edge.runtime.kinds import BENIGN, MOST_CELLULAR, dot_paths
from dbx_edge.runtime.measurements import Measurements, Roi, Stop, box_around, find_stops, points_of
from dbx_edge.runtime.patients import Case
from dbx_edge.runtime.results.notices import MODEL_LIMIT, RESEARCH_USE, SETTLED, faults
from dbx_edge.runtime.results.summary import FINDING_WORDS, Summary, ToCheck
from dbx_edge.runtime.results.writers.colours import (
    LEFT_OUT,
    RAMP,
    area_colour,
    cell_colours,
    class_colours,
    heat,
    label_colours,
)
from dbx_edge.runtime.results.writers.pages import data_url, encoded, render
from dbx_edge.runtime.scoring import ScoredSlide, on_slide_only
from dbx_edge.runtime.slides import TileState

_LAYER_PX = 1500
_LISTED_AREAS = 200
_LEFT_OUT = {
    TileState.GLASS: ("Glass", (150, 200, 235, 110)),
    **{state: (name, (*colour, 190)) for state, (name, colour) in LEFT_OUT.items()},
    TileState.OUTSIDE: ("Outside the outline, or marked out", (255, 255, 255, 130)),
}


@dataclass(frozen=True)
class ReviewFacts:
    """What only the review page shows."""

    scores: ScoredSlide
    """Beyond the outline too."""
    made_on: Mapping[str, str]
    levels: Sequence[int]
    open_places: Sequence[ToCheck]
    cases: Sequence[tuple[Case, str]]
    """The slide's patient, with that page."""
    next_page: tuple[str, str]
    """Its title and path."""
    desk: Mapping[str, object]
    """What all the service's pages have."""


def write_report(
    slide: ScoredSlide, measured: Measurements, summary: Summary, cohort_page: str | None, path: Path
) -> None:
    overview = data_url(encoded(Image.fromarray(slide.pictures.overview)))
    values = _values(slide, measured, summary, slide, summary.places_to_check or ())
    values["data"]["pictures"] = _pictures_of_stops(slide, values["data"]["stops"])
    path.write_bytes(render("report", ["viewer"], **values, overview=overview, cohort_page=cohort_page, review=None))


def review_page(
    slide: ScoredSlide, measured: Measurements, summary: Summary, cohort_page: str, facts: ReviewFacts
) -> bytes:
    """The report, with the slide's own pixels and the tools to correct it."""
    values = _values(slide, measured, summary, facts.scores, facts.open_places)
    areas = measured.roi.areas if measured.roi else ()
    values["data"] |= {
        "largestTile": max(1024, 2 * slide.grid.tile_px[0]),
        "levels": facts.levels,
        "overviewFactor": slide.grid.tile_px[0] * slide.grid.columns / slide.pictures.overview.shape[1],
        "hasCells": slide.cells is not None,
        "cellColours": values["cell_colours"],
        "areas": [area.digest for area in areas],
        "madeOn": facts.made_on,
        "openPlaces": len(facts.open_places),
        "isNode": summary.is_node,
    }
    values["areas"] = [(area.digest, area.label or "", box_around(area.geometry)) for area in areas[-_LISTED_AREAS:]]
    values |= {"overview": "overview", "cohort_page": cohort_page, "review": facts, "desk": facts.desk}
    scripts = ["viewer", "closeup", "desk", "signing", "saving", "editor", "checking"]
    return render("report", scripts, "data: 'self'", True, **values)


def _values(
    slide: ScoredSlide, measured: Measurements, summary: Summary, beneath: ScoredSlide, open_places: Sequence[ToCheck]
) -> dict[str, Any]:
    """The heatmap shows `beneath` where `slide` has no score."""
    grid = slide.grid
    scale = np.array(slide.grid.mpp or (1, 1))
    states = np.where(slide.states == TileState.OUTSIDE_TISSUE, TileState.OUTSIDE, slide.states).astype(np.uint8)
    found = measured.findings
    bed = measured.bed
    apart: list[BaseGeometry] = []
    if found:
        apart += [extent.outline_px for extent in (*found.separate_foci, *found.deposits)]
        apart += [speck.outline_px for speck in found.specks]
    open_boxes = {(place.reason, tuple(place.box_px)) for place in open_places}
    stops = [_stop(stop, (stop.kind, stop.place.box_px) in open_boxes) for stop in find_stops(slide, measured)]
    tiles_of_cells = grid.tiles_at(np.empty((0, 2)) if slide.cells is None else points_of(slide.cells))
    notices = list(zip(summary.notice_codes, summary.notices, strict=True))
    data = {
        "size": (scale * grid.slide_px).tolist(),
        "tile": (scale * grid.tile_px).tolist(),
        "tilePx": grid.tile_px,
        "columns": grid.columns,
        "hasScale": slide.grid.mpp is not None,
        "classes": [tile_class.model_dump() for tile_class in slide.manifest.classes],
        "areShares": slide.kinds.gives_shares,
        "shading": _shades(slide),
        "stateNames": {int(state): name for state, (name, _) in _LEFT_OUT.items()},
        "states": _packed(states),
        "scored": _packed(np.array(slide.scored, "<u4")),
        "probabilities": _packed(np.rint(slide.probabilities * 65535).astype("<u2")),
        "cellularity": _hundredths(slide),
        "modelCellularity": _hundredths(slide.uncorrected),
        "doubtful": None if slide.doubtful is None else _packed(np.rint(slide.doubtful * 100).astype("<u2")),
        "malignancy": None if slide.malignancy is None else _packed(np.rint(slide.malignancy * 100).astype(np.uint8)),
        "stops": stops,
        "largestTile": 224,
        "byStudent": _packed(slide.by_student.astype(np.uint8)) if slide.is_screened else None,
    }
    return {
        "summary": summary,
        "settled": [text for code, text in notices if code in SETTLED],
        "limits": [text for code, text in notices if code == MODEL_LIMIT],
        "warnings": [text for code, text in notices if code not in (*SETTLED, MODEL_LIMIT, RESEARCH_USE.code)],
        "research_use": RESEARCH_USE,
        "corrections": [(label, _path(areas_px, scale)) for label, areas_px in _marked(measured.roi).items()],
        "area_colour": area_colour,
        "runs_as": str(slide.provenance.path),
        "audited": summary.audit if _has_fast_answers(slide) else None,
        "proof": _proof,
        "data": data,
        "span": (scale * grid.tile_px * (grid.columns, grid.rows)).tolist(),
        "heat": _layer(heat(slide, beneath)),
        "maps": {output.name: _map_layer(slide, output) for output in slide.kinds.maps},
        "shading": slide.kinds.shading(slide.answers),
        "are_shares": slide.kinds.gives_shares,
        "shades": RAMP.tolist(),
        "is_imported": slide.manifest.origin is not None,
        "has_classes": slide.manifest.has_classes,
        "gate_of_kinds": slide.kinds.described(summary.gate.figures) if summary.gate.figures else {},
        "audit_of_kinds": slide.kinds.described(slide.audit.figures) if slide.audit else {},
        "glass": _layer_of_states(grid.columns, states.tobytes(), is_glass=True),
        "left_out": _layer_of_states(grid.columns, states.tobytes(), is_glass=False),
        "kinds": [(name, colour[:3], int(np.sum(states == state))) for state, (name, colour) in _LEFT_OUT.items()],
        "state_names": {state.word: name for state, (name, _) in LEFT_OUT.items()},
        "finding": FINDING_WORDS.get(summary.finding or ""),
        "to_check": open_places,
        "doubtful_cells": _doubtful_cells(slide, tiles_of_cells),
        "marks": slide.kinds.marks(slide.answers),
        "faults": len(faults(slide, measured)),
        "ramp": RAMP.tolist() if slide.cellularity is not None else None,
        "cell_colours": cell_colours(slide.kinds.cell_classes),
        "class_colours": class_colours(slide).tolist(),
        "outline": _path(bed.outline_px if bed else measured.roi.outline_px if measured.roi else None, scale),
        "diameters": (bed.diameters_px * scale).tolist() if bed else [],
        "foci": [_path(outline_px, scale) for outline_px in apart],
        "galleries": _galleries(slide, tiles_of_cells) if grid.mpp else {},
    }


def _stop(stop: Stop, is_open: bool) -> dict[str, object]:
    return {
        "kind": stop.kind,
        "title": f"{stop.title}, seen" if stop.is_to_check and not is_open else stop.title,
        "box": stop.place.box_px,
        "tile": stop.tile,
        "tiles": stop.place.indices.tolist(),
        "isOpen": stop.is_to_check and is_open,
    }


def _pictures_of_stops(slide: ScoredSlide, stops: list[dict[str, Any]]) -> dict[int, str]:
    """Those that no gallery has. A stop whose own tile has no picture is given another of its tiles that has."""
    further = slide.pictures.tiles
    pictured = {*further, *(tile.index for tiles in slide.pictures.galleries.values() for tile in tiles)}
    for stop in stops:
        stop["tile"] = next((tile for tile in (stop["tile"], *stop["tiles"]) if tile in pictured), stop["tile"])
    return {stop["tile"]: data_url(further[stop["tile"]]) for stop in stops if stop["tile"] in further}


def _marked(roi: Roi | None) -> dict[str, list[BaseGeometry]]:
    """By label. Where two scores overlap, only the one that holds is there."""
    if roi is None:
        return {}
    by_label: defaultdict[str, list[BaseGeometry]] = defaultdict(list)
    for area in roi.corrections:
        by_label[area.label or ""].append(area.geometry)
    return by_label | {override.score.label: [override.whole_px] for override in roi.overrides}


def _doubtful_cells(slide: ScoredSlide, tiles_of_cells: Indices) -> int:
    """The epithelial cells in tiles that are doubtful."""
    if slide.cells is None or slide.doubtful is None or not slide.doubtful.any():
        return 0
    is_doubtful = np.zeros(len(slide.grid), bool)
    is_doubtful[list(slide.scored)] = slide.doubtful > 0
    return int(np.count_nonzero(is_doubtful.take(tiles_of_cells) & (slide.cells["class"] <= BENIGN)))


def _has_fast_answers(slide: ScoredSlide) -> bool:
    """Otherwise the reference has scored every tile in the end, and the audit has nothing to add."""
    audit = slide.audit
    return audit is not None and (slide.provenance.path != audit.reference or bool(audit.by_student.any()))


def _proof(interval: list[float]) -> str:
    low, high = (f"{end:.0f}" for end in interval)
    return f"A random sample shows that the full model would give {low if low == high else f'{low} to {high}'}%."


def _shades(slide: ScoredSlide) -> dict[str, object] | None:
    shading = slide.kinds.shading(slide.answers)
    return {"name": shading.name, "values": [f"{value:.4g}" for value in shading.values.tolist()]} if shading else None


def _hundredths(slide: ScoredSlide | None) -> str | None:
    return (
        None if slide is None or slide.cellularity is None else _packed(np.rint(slide.cellularity * 100).astype("<u2"))
    )


def _packed(values: NDArray[Any]) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _map_layer(slide: ScoredSlide, output: Output) -> dict[str, object]:
    colours = label_colours(output.classes)
    picture = _layer(colours[slide.pictures.maps[output.name]])
    return {"picture": picture, "colours": dict(zip(output.classes, colours[:, :3].tolist(), strict=False))}


@functools.lru_cache(maxsize=16)
def _layer_of_states(columns: int, states: bytes, is_glass: bool) -> str:
    """The glass, or else the other tiles that were left out. Few edits change either."""
    colours = np.zeros((len(TileState), 4), np.uint8)
    for state, (_, colour) in _LEFT_OUT.items():
        if (state is TileState.GLASS) == is_glass:
            colours[state] = colour
    return _layer(colours[np.frombuffer(states, np.uint8).reshape(-1, columns)])


def _layer(colours: NDArray[np.uint8]) -> str:
    """Enlarged, since some PDF viewers blur a picture of one pixel a tile."""
    rows, columns = colours.shape[:2]
    times = int(np.clip(_LAYER_PX // max(rows, columns), 1, 16))
    enlarged = Image.fromarray(colours).resize((columns * times, rows * times), Image.Resampling.NEAREST)
    # Pillow's own takes three times as long, and each edit of a review draws them anew.
    return data_url(bytes(imagecodecs.png_encode(np.asarray(enlarged), level=1, filter=imagecodecs.PNG.FILTER.UP)))


def _path(area_px: BaseGeometry | list[BaseGeometry] | None, scale: NDArray[np.float64]) -> str:
    rings = shapely.get_rings(shapely.get_parts(area_px or []))
    template = "".join(f"M{' '.join(['%.1f,%.1f'] * count)}Z" for count in shapely.get_num_coordinates(rings).tolist())
    return template % tuple((shapely.get_coordinates(rings) * scale).ravel().tolist())


def _galleries(slide: ScoredSlide, tiles_of_cells: Indices) -> dict[str, list[dict[str, object]]]:
    is_shown = np.zeros(len(slide.grid), bool)
    is_shown[[tile.index for tiles in slide.pictures.galleries.values() for tile in tiles]] = True
    cells = None if slide.cells is None else slide.cells.compress(is_shown.take(tiles_of_cells))

    def entry(title: str, index: int, pixels: NDArray[np.uint8]) -> dict[str, object]:
        picture = data_url(encoded(Image.fromarray(on_slide_only(slide.grid, index, pixels))))
        return {
            "index": index,
            "picture": picture,
            "cells": {} if cells is None else dot_paths(cells, slide.kinds.cell_classes, slide.grid, index),
            "caption": _caption(slide, title, index),
        }

    return {
        title: [entry(title, shown.index, shown.pixels) for shown in held]
        for title, held in slide.pictures.galleries.items()
    }


def _caption(slide: ScoredSlide, gallery: str, index: int) -> list[str]:
    state = TileState(slide.states[index])
    if state is not TileState.TISSUE:
        return [_LEFT_OUT[state][0], "x {}, y {}".format(*slide.grid.box(index))]
    row = bisect_left(slide.scored, index)
    own = (slide.uncorrected or slide).cellularity
    if slide.cellularity is not None and own is not None and slide.cellularity[row] != own[row]:
        return [f"corrected to {slide.cellularity[row]:.0f}%", f"the model gave {own[row]:.0f}%"]
    of_its_kind = slide.kinds.caption(gallery, slide.answers, row)
    if of_its_kind:
        return of_its_kind
    if gallery == MOST_CELLULAR and own is not None:
        return [f"{'about ' * bool(slide.by_student[row])}{own[row]:.0f}% cellularity"]
    if not slide.manifest.has_classes:
        return []
    (first, sure), (second, _) = sorted(
        zip((c.name for c in slide.manifest.classes), slide.probabilities[row].tolist(), strict=True),
        key=lambda pair: -pair[1],
    )[:2]
    return [f"{first} or {second}", f"{sure:.0%} sure of {first}"]
