"""`scores.npz`: all that the model said of a slide, so that it can be measured again without the model."""

import io
import json
import zipfile
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import png_decode, png_encode
from PIL import Image
from pydantic import TypeAdapter

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import ExecutionPath, GateFigures, Manifest, read_manifest
from dbx_edge.runtime.execution import Provenance
from dbx_edge.runtime.kinds import DOUBTFUL, MALIGNANCY, Answers
from dbx_edge.runtime.scoring import Arrival, Audit, GalleryTile, Pictures, SampledErrors, ScoredSlide, Stratum, Student
from dbx_edge.runtime.slides import TileGrid

_MEASURE = "measure_"
_MAP = "map_"


@dataclass(frozen=True)
class _AuditFacts:
    reference: ExecutionPath
    figures: GateFigures
    disagreements: int
    screen: Student | None
    faults: tuple[str, ...]
    is_clearing: bool
    left_over: int


@dataclass(frozen=True)
class _SlideFacts:
    grid: TileGrid
    manifest: Manifest
    provenance: Provenance
    arrival: Arrival


_FACTS = TypeAdapter(tuple[_SlideFacts, _AuditFacts | None, dict[str, list[int]]])


def write_scores(scores: ScoredSlide, path: Path) -> None:
    """It holds no time and no name, so the same scores give the same bytes."""
    galleries = scores.pictures.galleries
    facts = (
        _SlideFacts(scores.grid, scores.manifest, replace(scores.provenance, load_seconds=0), scores.arrival),
        _AuditFacts(*(getattr(scores.audit, own.name) for own in fields(_AuditFacts))) if scores.audit else None,
        {title: [tile.index for tile in tiles] for title, tiles in galleries.items()},
    )
    arrays: dict[str, Any] = {
        "facts": np.frombuffer(_FACTS.dump_json(facts), np.uint8),
        "states": scores.states,
        "tissue_shares": scores.tissue_shares,
        "section_shares": scores.section_shares,
        "links": scores.links,
        "probabilities": scores.probabilities,
        "cellularity": scores.cellularity,
        "cells": scores.cells,
        "overview": _jpeg(scores.pictures.overview),
    }
    arrays |= {_MEASURE + name: values for name, values in scores.answers.measures.items()}
    arrays |= {f"tile_{tile.index}": _jpeg(tile.pixels) for tiles in galleries.values() for tile in tiles}
    arrays |= {_MAP + name: np.frombuffer(png_encode(own), np.uint8) for name, own in scores.pictures.maps.items()}
    if scores.audit:
        arrays |= _audit_arrays(scores.audit)
    np.savez(path, allow_pickle=False, **{name: held for name, held in arrays.items() if held is not None})


def read_scores(path: Path, slide: str) -> ScoredSlide | None:
    """None if this release cannot read it. The slide is then scored again."""
    try:
        with np.load(path, allow_pickle=False) as file:
            held: dict[str, Any] = dict(file)
        stored = json.loads(held["facts"].tobytes())
        if "arrival" not in stored[0]:
            _migrate(stored[0], stored[1], held)
        facts, audit_facts, shown = _FACTS.validate_python(stored)
    except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile):
        return None
    measures = {name.removeprefix(_MEASURE): values for name, values in held.items() if name.startswith(_MEASURE)}
    galleries = {title: tuple(GalleryTile(n, _pixels(held[f"tile_{n}"])) for n in own) for title, own in shown.items()}
    maps = {name.removeprefix(_MAP): png_decode(png.tobytes()) for name, png in held.items() if name.startswith(_MAP)}
    return ScoredSlide(
        slide=slide,
        **vars(facts),
        states=held["states"],
        tissue_shares=held["tissue_shares"],
        section_shares=held.get("section_shares"),
        links=held.get("links"),
        answers=Answers(held["probabilities"], held.get("cellularity"), measures),
        cells=held.get("cells"),
        pictures=Pictures(_pixels(held["overview"]), galleries, maps),
        audit=_audit(audit_facts, held) if audit_facts else None,
    )


def _migrate(slide: dict[str, Any], audit: dict[str, Any] | None, arrays: dict[str, Any]) -> None:
    """From results of formats 1 and 2."""
    slide["manifest"] = read_manifest(slide["manifest"])
    slide["provenance"]["hashes"] = slide["provenance"]["evidence"]
    slide["arrival"] = {own.name: slide[own.name] for own in fields(Arrival) if own.name in slide}
    if audit and audit["screen"]:
        audit["screen"]["manifest"] = read_manifest(audit["screen"]["manifest"])
    arrays |= {_MEASURE + name: arrays[name] for name in (MALIGNANCY, DOUBTFUL) if name in arrays}


def _audit_arrays(audit: Audit) -> dict[str, Any]:
    """All the figures' errors share one sample."""
    arrays: dict[str, Any] = {"by_student": audit.by_student}
    sampled = audit.cellularity_errors or next(iter(audit.class_errors), None)
    if sampled is None:
        return arrays
    arrays |= {"remaining": sampled.remaining, "worst": sampled.worst}
    if audit.class_errors:
        arrays["class_errors"] = np.stack([own.errors for own in audit.class_errors])
    else:
        arrays["errors"] = sampled.errors
    for number, stratum in enumerate(sampled.strata):
        arrays |= {f"sample_{number}": stratum.sample, f"unknown_{number}": stratum.unknown}
    return arrays


def _audit(facts: _AuditFacts, held: dict[str, Any]) -> Audit:
    strata = [Stratum(held[f"sample_{n}"], held[f"unknown_{n}"]) for n in range(len(held)) if f"sample_{n}" in held]

    def sampled(errors: Any) -> SampledErrors:
        return SampledErrors(strata, errors, held["remaining"], float(held["worst"]))

    return Audit(
        **vars(facts),
        cellularity_errors=sampled(held["errors"]) if "errors" in held else None,
        class_errors=[sampled(errors) for errors in held.get("class_errors", ())],
        by_student=held["by_student"],
        seconds=0,
        is_stored=True,
    )


def _jpeg(pixels: Pixels) -> Pixels:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=92)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _pixels(jpeg: Pixels) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(jpeg.tobytes())))
