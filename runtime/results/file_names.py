"""The names in an output folder."""

import re

from dbx_edge.runtime.kinds import KIND_FILES

TABLE = "slides.csv"
INDEX = "index.html"
REPLACED = "replaced"
CASES = "cases.csv"
PATIENTS = "patients"
CORRECTIONS = "corrections"
KEPT_SCANS = "kept-scans"
HISTORY = "history.jsonl"
LOCK = ".dbx-edge.lock"
MODELS = "models"
"""In a slide's folder. It has a folder for each model but the first."""

SUMMARY = "summary.json"
REPORT = "report.html"
TILES_TABLE = "tiles.csv"
PIECES = "pieces.csv"
HEATMAP = "heatmap.png"
THUMBNAIL = "thumbnail.jpg"
GEOJSON = "tiles.geojson"
SCORES = "scores.npz"
PICTURES = "pictures.zip"
EMBEDDINGS = "embeddings.h5"
OUTLINE = "outline.geojson"
DICOM_MAP = "cellularity.dcm"
DICOM_REPORT = "measurements.dcm"
DICOM_CELLS = "cells.dcm"

RESULT_FILES = (
    SUMMARY,
    REPORT,
    TILES_TABLE,
    PIECES,
    *KIND_FILES,
    HEATMAP,
    THUMBNAIL,
    GEOJSON,
    SCORES,
    PICTURES,
    EMBEDDINGS,
    OUTLINE,
    DICOM_MAP,
    DICOM_REPORT,
    DICOM_CELLS,
)
"""All that a slide's folder can get from dbx-edge, but for its maps."""


def label_image(map_name: str) -> str:
    return f"{map_name}.ome.tif"


def is_label_image(name: str) -> bool:
    return re.fullmatch(r"[a-z][a-z0-9_]*\.ome\.tif", name) is not None
