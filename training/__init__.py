"""Datasets, fitting and held-out figures, and `dbx-train`.
It writes checkpoints, which `dbx-export` turns into bundles."""
