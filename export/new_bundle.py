"""Makes a bundle from a checkpoint: its graphs in FP32 and FP16, checked against PyTorch."""

import gc
import shutil
from pathlib import Path

import torch
from torch import nn

from dbx_edge.calibration.flops import count_flops
from dbx_edge.export.assembly import assemble, probe_tiles
from dbx_edge.export.tracing import trace
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.dual_branch import Heads
from dbx_edge.models.weights import load_encoder, load_heads
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.manifest import TILES, EncoderOrigin, Fusion, Graph
from dbx_edge.runtime.progress import Reporter

_CHECKPOINT = "checkpoint"


def write_bundle(checkpoint: Checkpoint, folder: Path, reporter: Reporter) -> Bundle:
    """Fill an empty folder."""
    described = checkpoint.description
    heads = load_heads(checkpoint)
    writer = _GraphWriter(folder, torch.from_numpy(probe_tiles(described.tiling)), reporter)
    if isinstance(heads, Heads):
        origins = [writer.add_encoder("embedding", checkpoint, nn.Identity())]
        writer.add("knowledge_block", "embedding", heads.knowledge_block)
        origins.append(writer.add_encoder("vision", checkpoint, heads.vision))
        fused: tuple[str, ...] = ("knowledge_block", "vision")
    else:
        origins = [writer.add_encoder("backbone", checkpoint, nn.Identity())]
        writer.add("head", "backbone", heads)
        fused = ("head",)
    facts = {
        "model_id": checkpoint.identity(),
        **described.model_dump(include={"name", "status", "classes", "cutoffs", "tiling"}),
        "fusion": Fusion(graphs=fused, temperature=described.temperature),
        "encoders": origins,
        "checkpoint": _CHECKPOINT,
        "files": dict.fromkeys(_copy_checkpoint(checkpoint, folder), ""),
    }
    values = {name: value.numpy() for name, value in writer.values.items()}
    return assemble(folder, facts, writer.graphs, values, "PyTorch", reporter)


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
            licence=spec.terms,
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
    names = checkpoint.files + checkpoint.records
    for name in names:
        (folder / _CHECKPOINT / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(checkpoint.folder / name, folder / _CHECKPOINT / name)
    return [f"{_CHECKPOINT}/{name}" for name in names]
