"""Reads an annotation file of any format, and finds the one that belongs to a slide."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from defusedxml import DefusedXmlException
from shapely.errors import ShapelyError

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements.annotations.qupath import read_geojson
from dbx_edge.runtime.measurements.annotations.shapes import Annotations
from dbx_edge.runtime.measurements.annotations.xml_formats import read_xml

ANNOTATION_SUFFIXES = frozenset({".xml", ".geojson", ".json"})
MAX_BYTES = 256_000_000
_MALFORMED = (SyntaxError, ValueError, LookupError, TypeError, AttributeError, OverflowError, ShapelyError)


def read_annotations(file: Path) -> Annotations:
    if file.suffix.lower() not in ANNOTATION_SUFFIXES:
        raise InputError(
            f"{file} is not an annotation file. Give Sedeen, ASAP or ImageScope XML, or GeoJSON exported from QuPath."
        )
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES // 10**6} MB. Export its outlines without cells and tiles.")
    try:
        # A NaN is refused, and needs no warning too.
        with np.errstate(invalid="ignore"):
            return (read_xml if file.suffix.lower() == ".xml" else read_geojson)(file, file.read_bytes())
    except DefusedXmlException as error:
        raise InputError(f"{file} declares a DOCTYPE or entities, which no viewer writes. Export it again.") from error
    except RecursionError as error:
        raise InputError(f"{file} nests too deeply to be annotations. Export it again.") from error
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file} cannot be read as annotations ({cause}). Check that it was copied whole, or export it again."
        ) from error


class AnnotationIndex:
    """For `a.svs`: `a.xml`, `a.svs.xml`, `a.session.xml`, and the same in GeoJSON, in any letter case."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.files = [file for file in files if file.suffix.lower() in ANNOTATION_SUFFIXES]
        self._by_name: defaultdict[tuple[str, str | None], list[Path]] = defaultdict(list)
        for file in self.files:
            name = file.stem.casefold().removesuffix(".session")
            for folder in (str(file.parent.resolve()), f"*/{file.parent.name}", None):
                self._by_name[name, folder].append(file)

    def find(self, slide: Path) -> Path | None:
        """The file beside the slide, or else in a folder of the same name as the slide's, or else anywhere."""
        for folder in (str(slide.parent.resolve()), f"*/{slide.parent.name}", None):
            for name in (slide.name, slide.stem):
                found = self._by_name.get((name.casefold(), folder), [])
                if len(found) > 1:
                    raise InputError(f"Both {found[0]} and {found[1]} could annotate {slide}. Move one away.")
                if found:
                    return found[0]
        return None
