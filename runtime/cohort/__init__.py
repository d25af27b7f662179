"""Scores many slides into one output folder: naming, resuming, watching, `slides.csv`, events and Ray.
One loop hands slides to a pool, which is this process or a Ray cluster."""
