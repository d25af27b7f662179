"""Makes a bundle from a checkpoint: the three graphs in FP32 and FP16, checked against PyTorch."""

import gc
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dbx_edge.calibration.bundle_edit import variant_in, write_manifest
from dbx_edge.calibration.flops import count_flops
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.export.tracing import trace
from dbx_edge.models.checkpoint import MODEL_CARD, Checkpoint
from dbx_edge.models.weights import load_encoder, load_heads
from dbx_edge.runtime.arrays import Outputs
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.fusion import fuse
from dbx_edge.runtime.manifest import FORMAT, TILES, EncoderOrigin, ExecutionPath, Fusion, Graph, Manifest
from dbx_edge.runtime.parity import centred_errors
from dbx_edge.runtime.pipeline import run_graphs
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.selection import open_backend

PROBES = 8
PROBABILITY_TOLERANCE = 1e-4
_CENTRED_TOLERANCE = 5e-3
_PROBES_FILE, _CHECKPOINT = "probes.npz", "checkpoint"


def write_bundle(checkpoint: Checkpoint, folder: Path, reporter: Reporter) -> Bundle:
    """Fill an empty folder."""
    described = checkpoint.description
    heads = load_heads(checkpoint)
    writer = _GraphWriter(folder, torch.from_numpy(phantom_tiles(PROBES, described.tiling, 0)[0]), reporter)
    embedding = writer.add_encoder("embedding", checkpoint, nn.Identity())
    writer.add("knowledge_block", "embedding", heads.knowledge_block)
    vision = writer.add_encoder("vision", checkpoint, heads.vision)
    np.savez_compressed(
        folder / _PROBES_FILE, allow_pickle=False, **{name: v.numpy() for name, v in writer.values.items()}
    )
    names = [graph.name for graph in writer.graphs]
    manifest = Manifest(
        format=FORMAT,
        model_id=checkpoint.identity(),
        name=described.name,
        status=described.status,
        classes=described.classes,
        tiling=described.tiling,
        graphs=tuple(writer.graphs),
        fusion=Fusion(graphs=("knowledge_block", "vision"), temperature=described.temperature),
        encoders=(embedding, vision),
        probes=_PROBES_FILE,
        checkpoint=_CHECKPOINT,
        variants={"fp32": variant_in(folder, "fp32", names), "fp16": variant_in(folder, "fp16", names)},
        files=dict.fromkeys(_copy_checkpoint(checkpoint, folder), ""),
    )
    bundle = write_manifest(folder, manifest)
    difference = _check_against_torch(bundle)
    reporter.note(f"FP32 probabilities are within {difference:.0e} of PyTorch's.")
    return bundle


class _GraphWriter:
    """Traces one graph after another, so that only one encoder is in memory at a time."""

    def __init__(self, folder: Path, probes: torch.Tensor, reporter: Reporter) -> None:
        self._folder, self._reporter = folder, reporter
        self.graphs: list[Graph] = []
        self.values = {TILES: probes}

    def add_encoder(self, name: str, checkpoint: Checkpoint, head: nn.Module) -> EncoderOrigin:
        spec = checkpoint.description.encoders[name]
        self._reporter.note(f"Loading {spec.name}{' with random weights' if spec.seed is not None else ''}")
        encoder = load_encoder(checkpoint, name)
        self.add(name, TILES, nn.Sequential(encoder, head), encoder.trunk)
        parameters = _parameters(encoder)
        del encoder
        gc.collect()
        return EncoderOrigin(
            graph=name,
            name=spec.name,
            revision=spec.revision,
            licence=spec.licence,
            parameters=parameters,
            restriction=spec.sharing_limit,
        )

    def add(self, name: str, source: str, module: nn.Module, lowered: nn.Module | None = None) -> None:
        """Write a graph in both variants. `lowered` is the part of it that FP16 applies to, and stays FP16."""
        self._reporter.note(f"Tracing the {name} graph")
        with torch.no_grad():
            self.values[name] = module(self.values[source])
        # torch.export takes a batch of one to mean a fixed size.
        example = self.values[source][:2]
        file = self._folder / "fp32" / f"{name}.onnx"
        trace(module, example, (source, name), file)
        gc.collect()
        if lowered is not None:
            lowered.half()
        trace(module, example, (source, name), self._folder / "fp16" / file.name)
        width, flops = self.values[name].shape[1], count_flops(file)
        self.graphs.append(Graph(name=name, source=source, width=width, parameters=_parameters(module), flops=flops))


def _parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _copy_checkpoint(checkpoint: Checkpoint, folder: Path) -> list[str]:
    names = checkpoint.files + [MODEL_CARD] * (checkpoint.folder / MODEL_CARD).is_file()
    for name in names:
        (folder / _CHECKPOINT / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(checkpoint.folder / name, folder / _CHECKPOINT / name)
    return [f"{_CHECKPOINT}/{name}" for name in names]


def _check_against_torch(bundle: Bundle) -> float:
    tiles, expected = bundle.probes()
    with closing(open_backend(bundle, ExecutionPath(backend="openvino", variant="fp32"))) as backend:
        actual: Outputs = run_graphs(backend, tiles, tuple(expected))
    fusion = bundle.manifest.fusion
    difference = float(np.abs(fuse(fusion, actual) - fuse(fusion, expected)).max())
    error = max(centred_errors(bundle.manifest, actual, expected).values())
    if not (difference <= PROBABILITY_TOLERANCE and error <= _CENTRED_TOLERANCE):
        raise ModelError(
            f"The FP32 graphs do not match PyTorch (probabilities differ by {difference:.1e}, centred error "
            f"{error:.1e}), so no bundle was written. Check the checkpoint's weights, or choose another encoder."
        )
    return difference
