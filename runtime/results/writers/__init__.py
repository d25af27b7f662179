"""A writer for each file of a result, and for the cohort's table and page.
Each takes the scored slide, its measurements and its summary, and computes no figure of its own."""
