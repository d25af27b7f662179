"""INT8, the parity gate, temperature, phantom slides and `dbx-calibrate`.
It builds on the runtime alone, and needs no torch."""
