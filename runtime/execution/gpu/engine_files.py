"""Gets the engines that a path runs: the bundle's own, or ones that are built once into the cache."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

from dbx_edge.runtime.bundle import Bundle, EngineSet, json_hash
from dbx_edge.runtime.errors import BackendError, EngineBuildError
from dbx_edge.runtime.execution.gpu import building, trt
from dbx_edge.runtime.execution.gpu.devices import Gpu
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.system import cache_folder, new_file


@dataclass(frozen=True)
class Engine:
    name: str
    content: bytes
    sha256: str


def read_engine(bundle: Bundle, engines: EngineSet, graph: str, gpu: Gpu, reporter: Reporter) -> Engine:
    """Raises `EngineBuildError` if it has to be built, and cannot be."""
    if not engines.graphs:
        return _cached(bundle, engines, graph, gpu, reporter)
    name = engines.graphs[graph]
    bundle.verify([name])
    file = bundle.folder / name
    return Engine(file.name, file.read_bytes(), bundle.manifest.files[name])


def _cached(bundle: Bundle, engines: EngineSet, graph: str, gpu: Gpu, reporter: Reporter) -> Engine:
    """Its file is named for its own hash, so one that is damaged is built again."""
    purpose = [bundle.manifest.hashes(engines.variant), graph, engines.model_dump(mode="json", exclude={"devices"})]
    folder = cache_folder() / "engines" / json_hash(purpose)
    for file in folder.glob("*.engine"):
        with suppress(OSError):
            engine = _named(graph, file.read_bytes())
            if engine.sha256 == file.stem:
                return engine
    text = f"None of the engines of {bundle.manifest.name} fits {gpu.card}. Building one for {graph}, into {folder}."
    reporter.note(Notice("engine-building", text))
    target = building.Target(engines.flavour, engines.compute_capability, gpu if engines.card else None)
    source = bundle.graph_files(engines.variant, for_cards=True)[graph]
    try:
        with building.on_card(target.gpu):
            engine = _named(graph, bytes(building.compile_graph(trt.load(engines.flavour), target, source)))
    except BackendError as error:
        raise EngineBuildError(str(error)) from error
    # Without a writable cache it is built again next time.
    with suppress(OSError), new_file(folder / f"{engine.sha256}.engine") as scratch:
        scratch.write_bytes(engine.content)
    return engine


def _named(graph: str, content: bytes) -> Engine:
    return Engine(f"{graph}.engine", content, hashlib.sha256(content).hexdigest())
