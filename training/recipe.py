"""What is trained, and how."""

from dataclasses import dataclass, field
from pathlib import Path

from dbx_edge.models.blocks import ALL
from dbx_edge.models.checkpoint import Architecture
from dbx_edge.training.augment import Augmentation
from dbx_edge.training.loop import Schedule


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's."""

    encoders: tuple[str, ...]
    """A hub name, a timm name or a folder for each branch."""
    architecture: Architecture = "dual-branch"
    unfreeze: int = 0
    augmentation: Augmentation = "paper"
    views: int = 8
    """Of each tile, for frozen encoders. Fine-tuning draws a fresh one each time."""
    schedule: Schedule = field(default_factory=Schedule)

    @property
    def title(self) -> str:
        return " + ".join(Path(encoder).name for encoder in self.encoders)

    def describe(self) -> str:
        views = 1 if self.augmentation == "none" else self.views
        encoders = {0: f"Frozen, with {views} views of each tile", ALL: "Fine-tuned whole"}.get(
            self.unfreeze, f"The last {self.unfreeze} blocks fine-tuned"
        )
        return (
            f"{encoders}; augmentation '{self.augmentation}', {self.schedule.epochs} epochs, "
            f"batch {self.schedule.batch}, label smoothing {self.schedule.label_smoothing:g}."
        )
