"""The double-buffered backend that TensorRT and ONNX Runtime's CUDA provider both run in.

    upload stream    pinned tiles ─▶ staging                               (one of each for each slot)
    compute stream                   staging ─▶ tiles ─▶ each graph ─▶ pinned outputs

One batch's upload overlaps the other's compute. The graphs read and write the same addresses every time, which lets
a captured CUDA graph be replayed; the embedding never leaves the card unless it is asked for.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dbx_edge.runtime.arrays import Outputs, Tiles
from dbx_edge.runtime.bundle import TILES, Graph
from dbx_edge.runtime.errors import BackendError, GpuMemoryError
from dbx_edge.runtime.execution.backends.contract import IN_FLIGHT, fitting_batch, needed_for
from dbx_edge.runtime.execution.gpu import cuda, nvml
from dbx_edge.runtime.execution.gpu.devices import Gpu
from dbx_edge.runtime.progress import Notice, Reporter

Shape = tuple[int, ...]
_FLOAT_BYTES = 4


class Executor(Protocol):
    """Loaded graphs that queue their work on the compute stream. It is only used with the card's context current."""

    @property
    def max_batch(self) -> int: ...

    @property
    def versions(self) -> dict[str, str]: ...

    def scratch_bytes(self, graph: Graph, shape: Shape) -> int:
        """The working memory that the graph needs from us for an input of this shape."""

    def enqueue(
        self, graph: Graph, shape: Shape, source: int, targets: Sequence[int], scratch: tuple[int, int]
    ) -> None:
        """`source` and `targets` are addresses on the card; `scratch` is an address and a size."""

    def keep_kernels(self) -> None:
        """Store what has been compiled, so that the next load is quick."""

    def close(self) -> None: ...


def batch_sizes(largest: int) -> list[int]:
    """The sizes that a batch is rounded up to. Each new size costs a compilation, so there are few."""
    return [*(1 << power for power in range((largest - 1).bit_length())), largest]


@dataclass
class _Slot:
    tiles: cuda.Pinned
    staging: int
    outputs: dict[str, cuda.Pinned]
    uploaded: cuda.Event
    done: cuda.Event
    holder: "_Batch | None" = None


class _Batch:
    def __init__(self, collect: Callable[[], Outputs]) -> None:
        self._collect = collect
        self._outputs: Outputs | None = None

    def result(self) -> Outputs:
        if self._outputs is None:
            self._outputs = self._collect()
        return self._outputs

    def cancel(self) -> None:
        """The card has the work already. Its slot is waited for before it is used again."""


class GpuBackend:
    def __init__(
        self,
        gpu: Gpu,
        graphs: Sequence[Graph],
        input_px: int,
        load: Callable[[int], Executor],
        reporter: Reporter,
        batch: int | None = None,
    ) -> None:
        """`load` is given the compute stream."""
        self.hardware, self._gpu = gpu.card.name, gpu
        self._graphs = graphs
        self._outputs = {output.name: output for graph in graphs for output in graph.outputs}
        self._tile_shape = (input_px, input_px, 3)
        self._slots: list[_Slot] = []
        self._streams: list[int] = []
        self._buffers, self._fixtures = ExitStack(), ExitStack()
        self._device = cuda.binding().open_device(gpu.ordinal)
        self._closed = False
        try:
            with self._device.current():
                self._upload_stream, self._compute_stream = self._new_stream(), self._new_stream()
                self._executor = load(self._compute_stream)
                self._fixtures.callback(self._executor.close)
                most = self._executor.max_batch
                self._fit_batch(reporter, min(batch or fitting_batch(graphs, most), most))
                self._executor.keep_kernels()
        except GpuMemoryError as error:
            self.close()
            raise GpuMemoryError(
                f"{gpu.card} has too little free memory for this model. {error} "
                "Close other programs that use the card, or use --device cpu."
            ) from error
        except BaseException:
            self.close()
            raise
        self.versions = self._executor.versions | {"driver": gpu.card.driver}

    @property
    def kernel_batches(self) -> list[int]:
        return batch_sizes(self.batch_size)

    def submit(self, tiles: Tiles, wanted: Sequence[str]) -> _Batch:
        return self._start(self._fill_slot(tiles), len(tiles), wanted)

    def time_batch(self, tiles: Tiles, wanted: Sequence[str]) -> tuple[float, float]:
        """One batch's milliseconds on an idle card, by CUDA events: with its copies, and the graphs alone."""
        device, slot = self._device, self._fill_slot(tiles)
        with device.current(), ExitStack() as events:
            start, end = self._new_event(events), self._new_event(events)
            times = []
            for first_stream, work in (
                (self._upload_stream, lambda: self._start(slot, len(tiles), wanted)),
                (self._compute_stream, lambda: self._run_graphs(len(tiles), wanted)),
            ):
                device.record(start, first_stream)
                work()
                device.record(end, self._compute_stream)
                device.finish_event(end)
                times.append(device.elapsed_ms(start, end))
        return times[0], times[1]

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        # Each step is taken even if one before it fails.
        with ExitStack() as steps:
            steps.callback(self._device.close)
            steps.enter_context(self._device.current())
            steps.callback(self._fixtures.close)
            self._free_buffers()

    def _fill_slot(self, tiles: Tiles) -> _Slot:
        if self._closed or not 0 < len(tiles) <= self.batch_size or tiles.shape[1:] != self._tile_shape:
            raise BackendError(f"A batch of shape {tiles.shape} does not fit this backend, or it is closed.")
        slot = self._slots.pop(0)
        self._slots.append(slot)
        if slot.holder is not None:
            slot.holder.result()
        slot.tiles[: tiles.nbytes].reshape(tiles.shape)[...] = tiles
        return slot

    def _start(self, slot: _Slot, count: int, wanted: Sequence[str]) -> _Batch:
        size = count * math.prod(self._tile_shape)
        outputs = {name: slot.outputs[name][: count * self._outputs[name].size * _FLOAT_BYTES] for name in wanted}
        device, compute = self._device, self._compute_stream
        with device.current():
            device.upload(slot.staging, slot.tiles[:size], self._upload_stream)
            device.record(slot.uploaded, self._upload_stream)
            device.hold_stream(compute, slot.uploaded)
            device.copy(self._addresses[TILES], slot.staging, size, compute)
            self._run_graphs(count, wanted)
            for name, pinned in outputs.items():
                device.download(pinned, self._addresses[name], compute)
            device.record(slot.done, compute)

        def collect() -> Outputs:
            if self._closed:
                raise BackendError("The backend was closed before this batch was collected.")
            with device.current():
                device.finish_event(slot.done)
            shapes = {name: (count, *self._outputs[name].shape) for name in outputs}
            return {name: pinned.view(np.float32).reshape(shapes[name]).copy() for name, pinned in outputs.items()}

        slot.holder = _Batch(collect)
        return slot.holder

    def _fit_batch(self, reporter: Reporter, largest: int) -> None:
        """Take the largest batch that the card has memory for, as shown by running one."""
        everything = list(self._outputs)
        for self.batch_size in reversed(batch_sizes(largest)):
            try:
                self._allocate()
                self.submit(np.zeros((self.batch_size, *self._tile_shape), np.uint8), everything).result()
            except GpuMemoryError:
                if self.batch_size == 1:
                    raise
                self._free_buffers()
            else:
                break
        if self.batch_size < largest:
            text = f"{self.hardware} is short of memory: using batches of {self.batch_size}, not {largest}."
            reporter.note(Notice("smaller-batch", text))

    def _allocate(self) -> None:
        tile_bytes = self.batch_size * math.prod(self._tile_shape)
        output_bytes = {name: self.batch_size * output.size * _FLOAT_BYTES for name, output in self._outputs.items()}
        # The graphs run one after another on one stream, so they can share their working memory.
        scratch = max(
            self._executor.scratch_bytes(graph, self._input_shape(graph, size))
            for graph in self._graphs
            for size in self.kernel_batches
        )
        self._scratch = (self._new_memory(scratch) if scratch else 0, scratch)
        self._addresses = {name: self._new_memory(size) for name, size in {TILES: tile_bytes, **output_bytes}.items()}
        self._slots = [
            _Slot(
                tiles=self._new_pinned(tile_bytes),
                staging=self._new_memory(tile_bytes),
                outputs={name: self._new_pinned(size) for name, size in output_bytes.items()},
                uploaded=self._new_event(self._buffers),
                done=self._new_event(self._buffers),
            )
            for _ in range(IN_FLIGHT)
        ]

    def _free_buffers(self) -> None:
        with ExitStack() as steps:
            steps.callback(self._buffers.close)
            for stream in self._streams:
                steps.callback(self._device.finish_stream, stream)

    def _run_graphs(self, count: int, wanted: Sequence[str]) -> None:
        # The rows beyond `count` hold earlier tiles. Rows do not affect each other, and those are not downloaded.
        size = next(size for size in self.kernel_batches if size >= count)
        for graph in needed_for(self._graphs, wanted):
            source = self._addresses[graph.source]
            targets = [self._addresses[name] for name in graph.output_names]
            self._executor.enqueue(graph, self._input_shape(graph, size), source, targets, self._scratch)

    def _input_shape(self, graph: Graph, count: int) -> Shape:
        if graph.source == TILES:
            return (count, *self._tile_shape)
        return (count, *self._outputs[graph.source].shape)

    def _new_stream(self) -> int:
        stream = self._device.create_stream()
        self._fixtures.callback(self._device.destroy_stream, stream)
        self._streams.append(stream)
        return stream

    def _new_event(self, owner: ExitStack) -> cuda.Event:
        event = self._device.create_event()
        owner.callback(self._device.destroy_event, event)
        return event

    def _new_memory(self, size: int) -> int:
        # Windows would not refuse: it would page the excess to host memory, and run many times slower.
        # There only NVML counts the memory of other programs.
        with nvml.meter(self._gpu.bus_id) as read:
            free = min(self._device.free_bytes(), self._gpu.card.memory_bytes - read().used_bytes)
        if size > free:
            raise GpuMemoryError(f"{size / 1e6:,.0f} MB more are needed, and {free / 1e6:,.0f} MB are free.")
        address = self._device.allocate(size)
        self._buffers.callback(self._device.free, address)
        return address

    def _new_pinned(self, size: int) -> cuda.Pinned:
        memory = self._device.allocate_pinned(size)
        self._buffers.callback(self._device.free_pinned, memory)
        return memory
