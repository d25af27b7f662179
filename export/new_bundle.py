"""Makes a bundle from a checkpoint: its graphs in FP32 and FP16, checked against PyTorch."""

import gc
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import torch
from torch import nn

from dbx_edge.calibration.flops import count_flops
from dbx_edge.export.assembly import assemble, probe_tiles
from dbx_edge.export.tracing import trace
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.classifier import VoteHeads
from dbx_edge.models.dual_branch import Heads
from dbx_edge.models.encoders import Encoder
from dbx_edge.models.hybrid import HybridHeads
from dbx_edge.models.trees import Trees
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
    elif isinstance(heads, HybridHeads):
        assert heads.classifier is not None
        origins, fused = writer.add_fused("network", checkpoint, heads.fusion), ("classifier",)
        writer.add("classifier", "network", heads.classifier, on_cpu=True)
    else:
        members = dict(zip(described.encoders, heads if isinstance(heads, VoteHeads) else [heads], strict=True))
        origins, fused = [], tuple(branch.replace("backbone", "head") for branch in members)
        for (branch, head), name in zip(members.items(), fused, strict=True):
            origins.append(writer.add_encoder(branch, checkpoint, nn.Identity()))
            # Wrapped, since torch.export cannot take a `forward` of any number of inputs.
            writer.add(name, branch, nn.Sequential(head))
    rule: Final = "mean_probabilities" if isinstance(heads, VoteHeads) else "sum_logits"
    facts = {
        "model_id": checkpoint.identity(),
        **described.model_dump(include={"name", "status", "classes", "cutoffs", "tiling"}),
        "fusion": Fusion(rule=rule, graphs=fused, temperature=described.temperature),
        "is_student": any(spec.taught_by for spec in described.encoders.values()),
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
        encoder = self._load(checkpoint, name)
        self.add(name, TILES, nn.Sequential(encoder, head), [encoder.trunk])
        origin = _origin(name, encoder)
        del encoder
        gc.collect()
        return origin

    def add_fused(self, name: str, checkpoint: Checkpoint, fusion: nn.Module) -> list[EncoderOrigin]:
        """All the encoders and what joins them as one graph, since a graph has one input."""
        encoders = [self._load(checkpoint, branch) for branch in checkpoint.description.encoders]
        self.add(name, TILES, _Fused(encoders, fusion), [encoder.trunk for encoder in encoders])
        return [_origin(name, encoder) for encoder in encoders]

    def _load(self, checkpoint: Checkpoint, branch: str) -> Encoder:
        spec = checkpoint.description.encoders[branch]
        self._reporter.note(f"Loading {spec.name}{' with random weights' if spec.seed is not None else ''}")
        return load_encoder(checkpoint, branch)

    def add(
        self, name: str, source: str, module: nn.Module, lowered: Sequence[nn.Module] = (), on_cpu: bool = False
    ) -> None:
        """Write a graph in both variants. `lowered` are the parts of it that FP16 applies to, and stay FP16."""
        self._reporter.note(f"Tracing the {name} graph")
        with torch.no_grad():
            self.values[name] = module(self.values[source])
        # torch.export takes a batch of one to mean a fixed size.
        example = self.values[source][:2]
        file = self._folder / "fp32" / f"{name}.onnx"
        trace(module, example, (source, name), file)
        gc.collect()
        for part in lowered:
            part.half()
        trace(module, example, (source, name), self._folder / "fp16" / file.name)
        width, flops = self.values[name].shape[1], count_flops(file)
        self.graphs.append(
            Graph(name=name, source=source, width=width, parameters=_parameters(module), flops=flops, on_cpu=on_cpu)
        )


class _Fused(nn.Module):
    def __init__(self, encoders: Sequence[Encoder], fusion: nn.Module) -> None:
        super().__init__()
        self.encoders, self.fusion = nn.ModuleList(encoders), fusion

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.fusion(*(encoder(tiles) for encoder in self.encoders))
        return features


def _origin(graph: str, encoder: Encoder) -> EncoderOrigin:
    spec = encoder.spec
    terms = {"licence": spec.terms, "restriction": spec.sharing_limit}
    return EncoderOrigin(graph=graph, name=spec.name, revision=spec.revision, parameters=_parameters(encoder), **terms)


def _parameters(module: nn.Module) -> int:
    """For trees, their nodes."""
    if isinstance(module, Trees):
        return len(module.threshold)
    return sum(parameter.numel() for parameter in module.parameters())


def _copy_checkpoint(checkpoint: Checkpoint, folder: Path) -> list[str]:
    names = checkpoint.files + checkpoint.records
    for name in names:
        (folder / _CHECKPOINT / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(checkpoint.folder / name, folder / _CHECKPOINT / name)
    return [f"{_CHECKPOINT}/{name}" for name in names]
