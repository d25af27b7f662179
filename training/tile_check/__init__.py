"""Makes the weights with which the runtime tells tissue from glass and ink: `python -m dbx_edge.training.tile_check`.
The tissue is real. The glass and the ink are drawn, so every label is known."""
