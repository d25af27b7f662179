"""Each tile's embedding: which of the model's outputs it is, and where a slide's are kept."""

import tempfile
import weakref
from collections.abc import Sequence

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.bundle import Manifest
from dbx_edge.runtime.errors import InputError, OutputFullError
from dbx_edge.runtime.scoring.cell_maps import map_features
from dbx_edge.runtime.system import cache_folder


def embedding_graphs(manifest: Manifest) -> tuple[str, ...]:
    """Those that take tiles and give more than logits."""
    if manifest.finds_cells:
        return manifest.fusion.graphs[:1]
    graphs = tuple(name for name in manifest.encoder_graphs if name not in manifest.fusion.graphs)
    if not graphs:
        raise InputError(f"The model {manifest.name} gives only its classes, and no embedding. Leave out --embeddings.")
    return graphs


def check_can_embed(manifest: Manifest, is_screened: bool) -> None:
    if is_screened:
        raise InputError(
            "With --screen the model sees few tiles, so it cannot embed them all. Leave out one of the two."
        )
    embedding_graphs(manifest)


def embeddings_of(manifest: Manifest, outputs: Outputs) -> Floats:
    joined = np.hstack([outputs[name] for name in embedding_graphs(manifest)])
    return map_features(joined) if manifest.finds_cells else joined


class Embeddings:
    """A slide's, in a nameless file in the cache, which goes when this object does. For one thread at a time."""

    def __init__(self, manifest: Manifest) -> None:
        blank = {graph.name: np.zeros((1, graph.width), np.float32) for graph in manifest.graphs}
        self.width: int = embeddings_of(manifest, blank).shape[1]
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115 - see the next line
        weakref.finalize(self, self._file.close)
        self._slots: dict[int, int] = {}
        self._written = 0

    def add(self, indices: Sequence[int], rows: Floats) -> None:
        """Of a tile that is added twice, the later holds."""
        self._file.seek(4 * self.width * self._written)
        try:
            rows.astype(np.float32).tofile(self._file)
        except OSError as error:
            raise OutputFullError(
                f"Embeddings cannot be kept in {cache_folder()} ({error}). Free some space."
            ) from error
        self._slots.update(zip(indices, range(self._written, self._written + len(rows)), strict=True))
        self._written += len(rows)

    def of(self, indices: Sequence[int]) -> Floats:
        """[N,width], for these of the grid's `indices`, such as a result's `scored`."""
        rows = np.empty((len(indices), self.width), np.float32)
        for row, index in zip(rows, indices, strict=True):
            self._file.seek(4 * self.width * self._slots[index])
            self._file.readinto(row.data.cast("B"))
        return rows
