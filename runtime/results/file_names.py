"""The names in an output folder."""

TABLE, INDEX, REPLACED = "slides.csv", "index.html", "replaced"
CASES, PATIENTS, CORRECTIONS = "cases.csv", "patients", "corrections"

SUMMARY, REPORT, TILES_TABLE, CELLS = "summary.json", "report.html", "tiles.csv", "cells.csv"
HEATMAP, THUMBNAIL, GEOJSON = "heatmap.png", "thumbnail.jpg", "tiles.geojson"
SCORES, EMBEDDINGS, OUTLINE = "scores.npz", "embeddings.h5", "outline.geojson"
DICOM_MAP, DICOM_REPORT, DICOM_CELLS = "cellularity.dcm", "measurements.dcm", "cells.dcm"

RESULT_FILES: tuple[str, ...] = (
    SUMMARY,
    REPORT,
    TILES_TABLE,
    CELLS,
    HEATMAP,
    THUMBNAIL,
    GEOJSON,
    SCORES,
    EMBEDDINGS,
    OUTLINE,
)
RESULT_FILES += (DICOM_MAP, DICOM_REPORT, DICOM_CELLS)
"""All that a slide's folder can get from dbx-edge."""
