"""The same model without dbx-edge, in a plain loop of OpenSlide and PyTorch or ONNX Runtime.
`choice` says which is timed, and only it may be imported without those libraries."""
