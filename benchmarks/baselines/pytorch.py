"""A model in PyTorch, run the way that other tools run it: from the bundle's checkpoint, or from the original file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from dbx_edge.benchmarks.baselines.imported import BATCHES, ImportedLoop
from dbx_edge.benchmarks.baselines.original import Original
from dbx_edge.benchmarks.baselines.plain_loop import Offer, PlainLoop, Way
from dbx_edge.benchmarks.contenders.model import timing_tiles
from dbx_edge.export.foreign.batch import in_batches
from dbx_edge.export.foreign.sources import find_weights
from dbx_edge.export.foreign.torch_models import load_module, named_outputs
from dbx_edge.export.tracing import quiet
from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.weights import load_network
from dbx_edge.runtime.arrays import Floats, Outputs, Tiles
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import BackendError, GpuMemoryError

_FP32 = "torch-fp32"
_AUTOCAST = {"torch-bf16": torch.bfloat16, "torch-fp16": torch.float16}
_SLIDE_BATCH = 32
_NO_BF16 = "This processor has no bfloat16. PyTorch emulates it slowly, so torch-bf16"


class _TorchLoop(PlainLoop):
    def __init__(self, bundle: Bundle, ordinal: int | None) -> None:
        super().__init__(bundle)
        self._on_card = ordinal is not None
        self._device = torch.device(f"cuda:{ordinal}" if self._on_card else "cpu")
        if self._on_card and not torch.cuda.is_available():
            raise BackendError(
                f"PyTorch {torch.__version__} cannot use CUDA, so there is no baseline on this card. "
                "Install a CUDA build from pytorch.org, or leave out --baseline."
            )
        self._lowered = "torch-fp16" if self._on_card else "torch-bf16"
        self._can_lower = self._on_card or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
        self._where = "PyTorch" if self._on_card else f"PyTorch on {torch.get_num_threads()} threads"
        self._versions = {"torch": str(torch.__version__)}

    def _in_memory(self, tiles: Tiles) -> Tiles:
        return torch.from_numpy(tiles).pin_memory().numpy() if self._on_card else tiles

    @contextlib.contextmanager
    def _computing(self, way: Way) -> Iterator[None]:
        lowered = _AUTOCAST.get(way.name)
        try:
            with torch.inference_mode(), torch.autocast(self._device.type, lowered, enabled=lowered is not None):
                yield
        except torch.OutOfMemoryError as error:
            raise GpuMemoryError(
                f"{way.name} does not fit on the card beside our engines. Leave out --baseline."
            ) from error

    def _on_device(self, tiles: Tiles) -> Tensor:
        return torch.from_numpy(tiles).to(self._device, non_blocking=True)


class CheckpointInTorch(_TorchLoop):
    def __init__(self, bundle: Bundle, ordinal: int | None) -> None:
        super().__init__(bundle, ordinal)
        self._model = load_network(Checkpoint.open(bundle.checkpoint_folder())).to(self._device)

    def offer(self, our_batch: int, on_slide: bool) -> Offer:
        batch = _SLIDE_BATCH if on_slide else our_batch
        ways = [Way(_FP32, batch)]
        notes = [f"The baseline is the bundle's checkpoint in {self._where}, in batches of {batch}."]
        if self._can_lower:
            ways.append(Way(self._lowered, batch))
        elif on_slide:
            notes.append(f"{_NO_BF16} is left out.")
        else:
            ways.append(Way(self._lowered, 1))
            notes.append(f"{_NO_BF16} is timed on one tile at a time.")
        return Offer(ways, self._versions, notes)

    def _run(self, way: Way, tiles: Tiles) -> Tensor:
        with self._computing(way):
            probabilities: Tensor = self._model(self._on_device(tiles))
        return probabilities.cpu()


class OriginalInTorch(_TorchLoop, ImportedLoop):
    def __init__(self, bundle: Bundle, ordinal: int | None, source: Path) -> None:
        super().__init__(bundle, ordinal)
        self._name = source.resolve().name
        self._original = Original(bundle, source)
        module, self._fixed_batch = load_module(*find_weights(source))
        self._module = module.to(self._device)
        self._offsets = torch.from_numpy(self._original.offsets[:, None, None]).to(self._device)
        self._gains = torch.from_numpy(self._original.gains[:, None, None]).to(self._device)
        self._original.check(lambda tiles: self._run(Way(_FP32, len(tiles)), tiles))

    def offer(self, our_batch: int, on_slide: bool) -> Offer:
        ways = []
        notes = [] if self._can_lower else [f"{_NO_BF16} is left out."]
        batches = (self._fixed_batch,) if self._fixed_batch else BATCHES
        for name in (_FP32, self._lowered) if self._can_lower else (_FP32,):
            layouts = [Way(name, batches[len(batches) // 2], channels_last) for channels_last in (False, True)]
            working = list(filter(self._works, layouts))
            if not working:
                notes.append(f"{self._name} does not run under autocast, so {name} is left out.")
                continue
            channels_last = self._fastest(working).channels_last
            way = self._fastest(list(filter(self._works, (Way(name, batch, channels_last) for batch in batches))))
            layout = "channels last" if channels_last else "channels first"
            notes.append(f"{name} is the original {self._name} in {self._where}: {layout}, batches of {way.batch}.")
            ways.append(way)
        return Offer(ways, self._versions, notes)

    def _works(self, way: Way) -> bool:
        """A traced model may be tied to one layout or type."""
        try:
            self._run(way, timing_tiles(way.batch, self._bundle.manifest.tiling))
        except (RuntimeError, AssertionError, GpuMemoryError):
            return False
        return True

    def _run(self, way: Way, tiles: Tiles) -> list[Floats]:
        layout = torch.channels_last if way.channels_last else torch.contiguous_format

        def run(part: Tiles) -> list[Floats]:
            with self._computing(way):
                images = self._on_device(part).permute(0, 3, 1, 2).to(torch.float32, memory_format=layout)
                outputs = named_outputs(self._module(images.sub_(self._offsets).mul_(self._gains)))
                return [tensor.float().cpu().numpy() for tensor in outputs.values()]

        with quiet():
            return in_batches(run, tiles, self._fixed_batch or len(tiles))

    def _outputs(self, way: Way, tiles: Tiles) -> Outputs:
        return self._original.in_our_terms(self._run(way, tiles))
