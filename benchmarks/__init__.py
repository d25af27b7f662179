"""Timing, FLOPs, memory and baselines, and `dbx-bench`.
Each contender runs in a process of its own, and they take turns."""
