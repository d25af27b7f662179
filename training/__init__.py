"""Data sets, fitting, distilling, evaluation and explanations, and `dbx-train`.
It writes checkpoints, which `dbx-export` turns into bundles."""
