"""The tumour bed: found among the scored tiles, or given as a pathologist's outline, and then measured.
Outlines are in level-0 pixels, and sizes in millimetres."""
