"""The kind `embedding`: a vector that describes the tile, [N,D]. Other graphs may read it."""

from dbx_edge.runtime.arrays import Floats, Outputs
from dbx_edge.runtime.kinds.contract import Kind


class Embedding(Kind):
    is_only_an_embedding = True

    @property
    def allows_student(self) -> bool:
        return True

    def check(self) -> None:
        self.require(all(len(output.shape) == 1 for output in self.outputs), "an embedding is one vector a tile")

    def embeddings(self, outputs: Outputs) -> list[Floats]:
        return [outputs[output.name] for output in self.outputs]
