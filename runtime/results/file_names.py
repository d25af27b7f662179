"""The names in an output folder."""

TABLE, INDEX, REPLACED = "slides.csv", "index.html", "replaced"

SUMMARY, REPORT, TILES_TABLE, CELLS = "summary.json", "report.html", "tiles.csv", "cells.csv"
HEATMAP, THUMBNAIL, GEOJSON = "heatmap.png", "thumbnail.jpg", "tiles.geojson"
DICOM_MAP, DICOM_REPORT, DICOM_CELLS = "cellularity.dcm", "measurements.dcm", "cells.dcm"

RESULT_FILES = (SUMMARY, REPORT, TILES_TABLE, CELLS, HEATMAP, THUMBNAIL, GEOJSON, DICOM_MAP, DICOM_REPORT, DICOM_CELLS)
"""All that a slide's folder can get from dbx-edge."""
