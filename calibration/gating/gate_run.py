"""Runs paths on the gate's tiles, against one FP32 reference."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from dbx_edge.calibration.gating import gate
from dbx_edge.calibration.gating.digest import Digest
from dbx_edge.calibration.gating.worst_tiles import TileFault, worst_tiles
from dbx_edge.calibration.tiles.sample import Sample
from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.bundle import Bundle, ExecutionPath, GateRecord
from dbx_edge.runtime.execution import Backend, infer, open_on_cpu, probe_faults
from dbx_edge.runtime.kinds import Kinds
from dbx_edge.runtime.progress import Reporter

REFERENCE = ExecutionPath(backend="openvino", variant="fp32")


class GateRun:
    def __init__(self, bundle: Bundle, sample: Sample, reporter: Reporter) -> None:
        self.bundle = bundle
        self.sample = sample
        self.reporter = reporter
        self.kinds = Kinds(bundle.manifest)
        self.worst_tiles: dict[ExecutionPath, list[TileFault]] = {}
        """For each path that has failed, from its last failure. They name patients' files, so no record has them."""
        with closing(self._open(REFERENCE, bundle.graph_files("fp32"))) as backend:
            self.reference, self.reference_ms = self._run(REFERENCE, backend)

    def on_calibration_tiles(self, path: ExecutionPath, files: Mapping[str, Path], count: int) -> Digest:
        with closing(self._open(path, files)) as backend:
            return Digest.of(self.kinds, self._batches(backend, self.sample.calibration[:count]))

    def gate_files(self, path: ExecutionPath, files: Mapping[str, Path]) -> GateRecord:
        return self.gate(path, partial(self._open, path, files))

    def gate(self, path: ExecutionPath, load: Callable[[], Backend]) -> GateRecord:
        manifest = self.bundle.manifest
        with closing(load()) as backend:
            faults = [f"on the self-test's probes, {fault}" for fault in probe_faults(self.bundle, path, backend)]
            candidate, ms_per_tile = self._run(path, backend)
        verdict, reasons, figures = gate.verdict_on(
            manifest, path.variant, candidate, self.reference, self.sample.real, faults
        )
        if verdict == "failed":
            self.worst_tiles[path] = worst_tiles(manifest, self.sample, candidate, self.reference)
        return GateRecord(
            path=path,
            hardware=backend.hardware,
            data="real" if self.sample.real else "phantom",
            verdict=verdict,
            reasons=reasons,
            figures=figures,
            ms_per_tile=ms_per_tile,
        )

    def _open(self, path: ExecutionPath, files: Mapping[str, Path]) -> Backend:
        return open_on_cpu(self.bundle.manifest.graphs, files, path)

    def _run(self, path: ExecutionPath, backend: Backend) -> tuple[Digest, float]:
        """Also gives the milliseconds that a tile took."""
        tiles = self.sample.gate
        started = time.perf_counter()
        digest = Digest.of(self.kinds, self._batches(backend, tiles, f"Running {path}"))
        return digest, (time.perf_counter() - started) * 1e3 / len(tiles)

    def _batches(self, backend: Backend, tiles: Tiles, stage: str | None = None) -> Iterator[Outputs]:
        names = [output.name for output in self.bundle.manifest.outputs]
        for keys, outputs in infer(backend, enumerate(tiles), names):
            yield outputs
            if stage:
                self.reporter.advance(stage, keys[-1] + 1, len(tiles))
