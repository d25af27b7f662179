"""From a checkpoint to ONNX graphs to TensorRT engines, and `dbx-export`.
Only tracing needs torch, so engines can be added on the scanner."""
