"""Writes `tiles.geojson` and outlines for QuPath, which counts from the corner of the scanned area."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.measurements import OWN_LABELS, Extent, Measurements, Shape, class_shares
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.colours import FOCUS_COLOUR, area_colour, class_colours
from dbx_edge.runtime.scoring import ScoredSlide

Feature = dict[str, Any]
BED, FOCUS, REGION = OWN_LABELS
_COLOURS = {BED: (0, 0, 0), FOCUS: FOCUS_COLOUR, REGION: (0, 114, 178)}


def write_geojson(slide: ScoredSlide, measured: Measurements, summary: Summary, path: Path) -> None:
    """A feature at a time, so that a large slide's are never all in memory."""
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f'{{"type":"FeatureCollection","notices":{encode(summary.notices)},"features":[')
        for number, feature in enumerate(
            chain(_annotations(slide, measured, summary), _tiles(slide, measured, summary))
        ):
            file.write(f"{',' * bool(number)}\n{encode(feature)}")
        file.write("\n]}\n")


def write_outline(slide: ScoredSlide, measured: Measurements, _summary: Summary, path: Path) -> None:
    path.write_bytes(areas_as_geojson(measured.roi.areas if measured.roi else (), slide.arrival.bounds_origin_px))


def areas_as_geojson(areas: Sequence[Shape], bounds_origin_px: tuple[int, int], **about: object) -> bytes:
    """A file for `--roi`."""
    head = json.dumps({"type": "FeatureCollection", **about}, separators=(",", ":"))
    return f'{head[:-1]},"features":[{",".join(_drawn(areas, bounds_origin_px))}]}}'.encode()


def _drawn(areas: Sequence[Shape], bounds_origin_px: tuple[int, int]) -> Iterator[str]:
    """Each as a feature's text. Shapely writes them all at once, since there may be thousands."""
    moved = shapely.transform([area.geometry for area in areas], lambda points: points - bounds_origin_px)
    properties = {
        label: json.dumps({"objectType": "annotation", "classification": {"name": label, "color": area_colour(label)}})
        for label in {area.label for area in areas}
    }
    for area, geometry in zip(areas, shapely.to_geojson(moved), strict=True):
        yield f'{{"type":"Feature","geometry":{geometry},"properties":{properties[area.label]}}}'


def _tiles(slide: ScoredSlide, measured: Measurements, summary: Summary) -> Iterator[Feature]:
    names = [tile_class.name for tile_class in slide.manifest.classes]
    classes = [
        {"name": name, "color": colour} for name, colour in zip(names, class_colours(slide).tolist(), strict=True)
    ]
    columns = slide.kinds.probability_columns(slide.answers)
    columns |= {} if slide.cellularity is None else {"cellularity": slide.cellularity}
    columns |= dict(sorted(slide.answers.measures.items()))
    columns |= {"by_student": slide.by_student.astype("f4")} if slide.is_screened else {}
    if slide.uncorrected and slide.uncorrected.cellularity is not None:
        columns["model_cellularity"] = slide.uncorrected.cellularity
    calls = zip(
        class_shares(slide, measured.roi).argmax(axis=1).tolist(),
        slide.probabilities.argmax(axis=1).tolist(),
        strict=True,
    )
    rows = zip(*map(_rounded, columns.values()), strict=True) if columns else [()] * len(slide.scored)
    mark = {"demonstration": 1} if summary.is_demonstration else {}
    boxes = (slide.boxes_px - (*slide.arrival.bounds_origin_px, 0, 0)).tolist()
    for (x, y, width, height), (called, own), row in zip(boxes, calls, rows, strict=True):
        ring = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
        measurements = (
            dict(zip(columns, row, strict=True))
            | mark
            | ({} if called == own else {f"corrected_to_{names[called]}": 1})
        )
        yield {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"objectType": "tile", "classification": classes[called], "measurements": measurements},
        }


def _rounded(values: Floats) -> list[float]:
    """To five places, or to more where all of a measure's values are small."""
    largest = float(np.abs(values).max(initial=0)) or 1
    places = 5 + max(0, -2 - math.floor(math.log10(largest)))
    rounded: list[float] = values.astype(float).round(places).tolist()
    return rounded


def _annotations(slide: ScoredSlide, measured: Measurements, summary: Summary) -> Iterator[Feature]:
    def annotation(kind: str, outline_px: BaseGeometry, measurements: Mapping[str, float | None]) -> Feature:
        moved = shapely.transform(outline_px, lambda points: points - slide.arrival.bounds_origin_px)
        properties = {
            "objectType": "annotation",
            "classification": {"name": kind, "color": _COLOURS[kind]},
            "measurements": {name: value for name, value in measurements.items() if value is not None},
        }
        if kind != REGION and summary.corrections:
            properties["name"] = f"{kind} (corrected)"
        if kind != REGION and summary.cause:
            properties["name"] = f"{kind} (partial result)"
        if summary.is_demonstration and kind != REGION and not (measured.roi and measured.roi.is_bed):
            properties["name"] = f"{kind} (demonstration model)"
        return {"type": "Feature", "geometry": shapely.geometry.mapping(moved), "properties": properties}

    def sizes(extent: Extent) -> dict[str, float | None]:
        length, width = extent.diameters_mm
        return {"area_mm2": extent.area_mm2, "diameter_1_mm": length, "diameter_2_mm": width}

    found = measured.findings
    if found is None:
        return
    if found.bed:
        figures = {"mean_cellularity": found.bed.mean_cellularity, "drawn": 1 if found.bed.source == "roi" else None}
        yield annotation(BED, found.bed.outline_px, sizes(found.bed) | figures)
    yield from map(json.loads, _drawn(measured.roi.corrections if measured.roi else (), slide.arrival.bounds_origin_px))
    yield from (annotation(FOCUS, focus.outline_px, sizes(focus)) for focus in found.separate_foci)
    yield from (annotation(REGION, region.outline_px, {"area_mm2": region.area_mm2}) for region in found.regions)
