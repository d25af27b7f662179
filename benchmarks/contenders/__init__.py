"""What is timed: the runtime on tiles or on a slide, and the processor's own peak.
Each runs one round when asked, and returns its samples."""
