"""An imported model in ONNX Runtime with its default settings: the bundle's FP32 graph, or the original file."""

from pathlib import Path
from typing import Any

from dbx_edge.benchmarks.baselines.imported import BATCHES, ImportedLoop
from dbx_edge.benchmarks.baselines.original import Original
from dbx_edge.benchmarks.baselines.plain_loop import Offer, Way
from dbx_edge.export.foreign.batch import in_batches
from dbx_edge.runtime.arrays import Floats, Outputs, Tiles
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.system import extras

ort = extras.load("onnxruntime", "onnxruntime", "--baseline")

_NAME = "onnxruntime"
_CUDA = "CUDAExecutionProvider"


class _OnnxLoop(ImportedLoop):
    _batch_sizes: tuple[int, ...] = BATCHES
    _what: str

    def __init__(self, bundle: Bundle, file: Path, ordinal: int | None) -> None:
        super().__init__(bundle)
        self._session = _open_session(file, ordinal)
        self._input = self._session.get_inputs()[0]

    def offer(self, our_batch: int, on_slide: bool) -> Offer:
        way = self._fastest([Way(_NAME, batch) for batch in self._batch_sizes])
        note = f"The baseline {_NAME} is {self._what}, in ONNX Runtime's default settings and batches of {way.batch}."
        return Offer([way], {"onnxruntime": str(ort.__version__)}, [note])


class BundleInOnnxRuntime(_OnnxLoop):
    _what = "the bundle's own FP32 graph (--original FILE times the file that it came from)"

    def __init__(self, bundle: Bundle, ordinal: int | None) -> None:
        (self._graph,) = bundle.manifest.graphs
        super().__init__(bundle, bundle.graph_files("fp32")[self._graph.name], ordinal)

    def _run(self, way: Way, tiles: Tiles) -> Outputs:
        return dict(zip(self._graph.output_names, self._session.run(None, {self._input.name: tiles}), strict=True))

    _outputs = _run


class OriginalInOnnxRuntime(_OnnxLoop):
    def __init__(self, bundle: Bundle, ordinal: int | None, file: Path) -> None:
        super().__init__(bundle, file, ordinal)
        self._what = f"the original {file.name}"
        self._original = Original(bundle, file)
        batch, *sizes = self._input.shape
        self._fixed_batch = batch if isinstance(batch, int) and batch > 0 else None
        self._batch_sizes = (self._fixed_batch,) if self._fixed_batch else BATCHES
        self._has_channels_last = sizes[-1:] == [3] and sizes[0] != 3
        self._original.check(lambda tiles: self._run(Way(_NAME, self._batch_sizes[0]), tiles))

    def _run(self, way: Way, tiles: Tiles) -> list[Floats]:
        images = self._original.normalised(tiles, self._has_channels_last)
        batch = self._fixed_batch or len(images)
        return in_batches(lambda part: self._session.run(None, {self._input.name: part}), images, batch)

    def _outputs(self, way: Way, tiles: Tiles) -> Outputs:
        return self._original.in_our_terms(self._run(way, tiles))


def _open_session(file: Path, ordinal: int | None) -> Any:
    """`ordinal` is a card's."""
    providers: list[Any] = ["CPUExecutionProvider"]
    if ordinal is not None and _CUDA in ort.get_available_providers():
        ort.preload_dlls()
        providers = [(_CUDA, {"device_id": str(ordinal)})]
    try:
        session = ort.InferenceSession(file, providers=providers)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        cause = str(error).strip().partition("\n")[0][:300]
        raise BackendError(f"ONNX Runtime cannot load {file.name} ({cause}). Check the file.") from error
    if ordinal is not None and _CUDA not in session.get_providers():
        raise BackendError(
            "ONNX Runtime cannot use CUDA, so there is no baseline on this card. "
            f"Run {extras.install_line('gpu')}, or leave out --baseline."
        )
    return session
