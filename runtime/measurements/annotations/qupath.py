"""QuPath's GeoJSON: one feature, a list of them, or a collection."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import shapely.geometry

from dbx_edge.runtime.measurements.annotations.shapes import Annotations, Shape, repaired

_COMPUTED = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}


def read_geojson(file: Path, content: bytes) -> Annotations:
    """Cells and tiles that a program has found are left out of a file that also has drawn shapes."""
    data = json.loads(content)
    features = list(_with_children(data if isinstance(data, list) else data.get("features", [data])))
    drawn = [feature for feature in features if not _is_computed(feature)]
    shapes = (_shape(feature, number) for number, feature in enumerate(drawn or features, 1))
    return Annotations(file, tuple(shapes), from_bounds=True)


def _with_children(features: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """An exported hierarchy nests its objects, under a root that has no shape."""
    for feature in features:
        properties = feature.get("properties") or {}
        if properties.get("objectType") != "root":
            yield feature
        yield from _with_children(properties.get("childObjects") or properties.get("children") or [])


def _is_computed(feature: dict[str, Any]) -> bool:
    properties = feature.get("properties") or {}
    return (properties.get("objectType") or properties.get("object_type") or feature.get("id")) in _COMPUTED


def _shape(feature: dict[str, Any], number: int) -> Shape:
    properties = feature.get("properties") or {}
    given = properties.get("classification") or {}
    label = given if isinstance(given, str) else given.get("name") or ": ".join(given.get("names", ()))
    name = str(properties.get("name") or "").strip()
    geometry = repaired(shapely.force_2d(shapely.geometry.shape(feature.get("geometry", feature))))
    return Shape(name or f"shape {number}", str(label).strip() or name or None, geometry)
