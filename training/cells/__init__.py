"""Training and measuring the cell network: fields with a dot on each nucleus, and images called benign or malignant.
Positions are in the pixels of a field, which is held at 0.5 µm a pixel."""
