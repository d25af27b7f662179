"""Labelled tiles from the files that users have, and their split by patient.
Nothing here needs torch."""
