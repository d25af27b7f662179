"""The networks as torch modules, the encoders as data, and the checkpoint format.
Only the modules that build a network import torch."""

from dbx_edge.runtime.system import silence_telemetry

# The hub client reads its opt-out when timm or transformers first imports it.
silence_telemetry()
