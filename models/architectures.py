"""The architectures, each as one entry. Callers ask an entry or its heads, and never test its name."""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dbx_edge.runtime.bundle import FusionRule

if TYPE_CHECKING:
    from dbx_edge.models.heads import Heads


@dataclass(frozen=True)
class Architecture:
    name: str
    """As a checkpoint stores it."""
    recipe: str
    """What `dbx-train fit --recipe` calls it."""
    heads_class: str
    """`module:Class` in this package. It is named, not imported, so that reading a checkpoint needs no torch."""
    encoder_counts: range
    """How many pretrained encoders may feed its heads."""
    fusion: FusionRule = "sum_logits"
    roles: tuple[str, ...] = ()
    """The names of its encoders, if each has a role of its own. Otherwise they are numbered backbones."""
    frozen_encoders: int = 0
    """So many of the first encoders are never fine-tuned."""
    has_classifier: bool = False
    """Whether a classifier, such as trees, is fitted on the trained network's features."""

    @property
    def heads(self) -> type["Heads"]:
        found: type[Heads] = pkgutil.resolve_name(f"{__package__}.{self.heads_class}")
        return found

    def branches(self, count: int) -> list[str]:
        """The name of each of `count` encoders."""
        return list(self.roles) or ["backbone" if count == 1 else f"backbone_{n}" for n in range(1, count + 1)]


DUAL_BRANCH = Architecture(
    "dual-branch", "dual", "dual_branch:DualBranchHeads", range(2, 3), roles=("embedding", "vision")
)
SINGLE = Architecture("single", "single", "linear:LinearHead", range(1, 2))
VOTE = Architecture("vote", "vote", "linear:VoteHeads", range(2, 100), fusion="mean_probabilities")
HYBRID = Architecture("hybrid", "hybrid", "hybrid:HybridHeads", range(2, 3), frozen_encoders=1, has_classifier=True)
CELLS = Architecture("cells", "cells", "cells:CellNetwork", range(1), fusion="cell_maps")
SLIM = Architecture("judged-cells", "slim", "judged_cells:JudgedCells", range(1), fusion="cell_maps")

ARCHITECTURES = {entry.name: entry for entry in (DUAL_BRANCH, SINGLE, VOTE, HYBRID, CELLS, SLIM)}
BY_RECIPE = {entry.recipe: entry for entry in ARCHITECTURES.values()}
