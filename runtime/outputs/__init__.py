"""The files that a result is saved as: its table, heatmap, report and GeoJSON, and the cohort's page.
Each writer takes a `SlideResult` and changes nothing in it."""
