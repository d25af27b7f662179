"""Slides and plain images behind one contract, and the tiles and tissue in them.
Training, calibration and inference all cut tiles with this code."""
