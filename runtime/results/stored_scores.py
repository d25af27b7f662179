"""`scores.npz`: all that the model said of a slide, so that it can be measured again without the model."""

import io
import zipfile
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.bundle import ExecutionPath, GateFigures, Manifest
from dbx_edge.runtime.execution import Provenance
from dbx_edge.runtime.scoring import Audit, Evidence, GalleryTile, ScoredSlide, Stratum, Student
from dbx_edge.runtime.slides import TileGrid

_ARRAYS = ("states", "probabilities", "cellularity", "cells", "tissue_shares", "malignancy", "doubtful")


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
    slide: str
    grid: TileGrid
    manifest: Manifest
    provenance: Provenance
    seems_swapped: bool
    padded: tuple[int, ...]
    cut_short: tuple[int, ...]
    unreplaced: tuple[int, ...]
    bounds_origin_px: tuple[int, int]


_FACTS = TypeAdapter(tuple[_SlideFacts, _AuditFacts | None, dict[str, list[int]]])


def write_scores(scores: ScoredSlide, path: Path) -> None:
    """It holds no time, so the same scores give the same bytes."""
    timeless = replace(scores, slide="", provenance=replace(scores.provenance, load_seconds=0))
    shown = {title: [tile.index for tile in tiles] for title, tiles in scores.galleries.items()}
    audit, evidence = scores.audit, scores.audit.evidence if scores.audit else None
    facts = (_part(_SlideFacts, timeless), _part(_AuditFacts, audit) if audit else None, shown)
    arrays = {name: getattr(scores, name) for name in _ARRAYS} | {"overview": _jpeg(scores.overview)}
    arrays |= {f"tile_{tile.index}": _jpeg(tile.pixels) for tiles in scores.galleries.values() for tile in tiles}
    arrays |= {"facts": np.frombuffer(_FACTS.dump_json(facts), np.uint8), "by_student": audit and audit.by_student}
    if evidence:
        arrays |= {"errors": evidence.errors, "remaining": evidence.remaining, "worst": evidence.worst}
        for number, stratum in enumerate(evidence.strata):
            arrays |= {f"sample_{number}": stratum.sample, f"unknown_{number}": stratum.unknown}
    np.savez(path, allow_pickle=False, **{name: held for name, held in arrays.items() if held is not None})


def read_scores(path: Path, slide: str) -> ScoredSlide | None:
    """None if this release cannot read it. The slide is then scored again."""
    try:
        with np.load(path, allow_pickle=False) as file:
            held: dict[str, Any] = dict(file)
        facts, audited, shown = _FACTS.validate_json(held["facts"].tobytes())
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return None
    strata = [Stratum(held[f"sample_{n}"], held[f"unknown_{n}"]) for n in range(len(held)) if f"sample_{n}" in held]
    evidence = Evidence(strata, held["errors"], held["remaining"], float(held["worst"])) if strata else None
    audit = (
        Audit(**vars(audited), evidence=evidence, by_student=held["by_student"], seconds=0, is_stored=True)
        if audited
        else None
    )
    arrays: dict[str, Any] = {name: held.get(name) for name in _ARRAYS}
    return ScoredSlide(
        **vars(replace(facts, slide=slide)),
        **arrays,
        seconds=0,
        audit=audit,
        overview=_pixels(held["overview"]),
        galleries={
            title: tuple(GalleryTile(n, _pixels(held[f"tile_{n}"])) for n in own) for title, own in shown.items()
        },
    )


def _part(kind: Any, whole: object) -> Any:
    return kind(*(getattr(whole, field.name) for field in fields(kind)))


def _jpeg(pixels: Pixels) -> Pixels:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=92)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _pixels(jpeg: Pixels) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(jpeg.tobytes())))
