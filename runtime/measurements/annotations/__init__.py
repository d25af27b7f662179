"""Pathologists' annotation files (Sedeen, ASAP, ImageScope, QuPath), read into labelled shapes.
Training takes its labels from them, and `dbx-run --roi` its outlines."""
