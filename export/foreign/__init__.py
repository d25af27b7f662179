"""Tile classifiers that were trained elsewhere: timm models, ONNX files and WSInfer folders.
Each becomes a bundle of one graph, with its own input size, resize filter and normalisation."""
