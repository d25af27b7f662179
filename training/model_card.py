"""Held-out figures, and the model card that states them."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import balanced_accuracy_score

from dbx_edge.models.checkpoint import Description
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.results import DEMONSTRATION, RESEARCH_USE
from dbx_edge.training.dataset import LabelledTile

_COLUMNS = (
    "Held-out tiles",
    "Tiles",
    "Accuracy",
    "Commonest class",
    "Balanced accuracy",
    "Mean error",
    "Spearman",
)
_MAX_LISTED_PATIENTS = 10


def held_out_table(
    tiles: Sequence[LabelledTile], labels: Sequence[int], called: Sequence[int], cellularity: Floats
) -> str:
    """A Markdown table with real and phantom tiles apart, and with each real patient if there are few."""
    real = np.array([tile.real for tile in tiles])
    groups = {"Real, all": real}
    patients = sorted({tile.patient for tile in tiles if tile.real})
    if len(patients) <= _MAX_LISTED_PATIENTS:
        # Numbered, since a file's name may identify a patient and the card travels in the bundle.
        for number, patient in enumerate(patients, 1):
            groups[f"Real, image {number}"] = np.array([tile.patient == patient for tile in tiles])
    groups["Phantom"] = ~real
    truth = np.array([tile.cellularity for tile in tiles])
    rows: list[Sequence[str]] = [_COLUMNS, ["---"] * len(_COLUMNS)]
    warning = ""
    for name, chosen in groups.items():
        if not chosen.any():
            continue
        right, guessed = np.array(labels)[chosen], np.array(called)[chosen]
        # Both warn of a group that lacks a class, or whose values are all alike.
        with warnings.catch_warnings(action="ignore"):
            balanced = balanced_accuracy_score(right, guessed)
            rank = spearmanr(truth[chosen], cellularity[chosen]).statistic
        shares = (np.mean(right == guessed), np.bincount(right).max() / len(right), balanced)
        error = np.abs(truth - cellularity)[chosen].mean()
        rows.append([name, str(len(right)), *(f"{s:.0%}" for s in shares), f"{error:.1f} points", f"{rank:.2f}"])
        if name == "Real, all" and shares[0] <= shares[1]:
            warning = "\n\n**On real tiles this model does no better than always guessing one class. Do not use it.**"
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + warning


def model_card(description: Description, recipe: str, table: str, credit: str | None) -> str:
    encoders = "\n".join(
        f"- {branch.capitalize()} branch: `{spec.name}` at `{spec.revision}`, licence {spec.licence}."
        for branch, spec in description.encoders.items()
    )
    classes = ", ".join(f"{c.name} ({c.cellularity:g}%)" for c in description.classes)
    cutoffs = ", ".join(f"{cutoff:g}%" for cutoff in description.cutoffs or ())
    warning = f"**{DEMONSTRATION}** " if description.status == "demonstration" else ""
    return f"""# Model card: {description.name}

{warning}{RESEARCH_USE}

## Model

The dual-branch architecture with frozen encoders, on tiles of {description.tiling.size_um:g} µm.

{encoders}
- Classes, with the mean of their training labels: {classes}.
- Upper limits of all classes but the last: {cutoffs}.
- Temperature: {description.temperature:g}.

## Training

{recipe}

A real tile's label is its share inside a tumour mask. That is a stand-in for cellularity, and not a
pathologist's cellularity score. {credit or ""}

## Held-out figures

Each tile was scored by heads fitted without its patient, with a temperature from the other folds. The stored
heads were then fitted on all tiles, so these figures describe the recipe; no tile is left to test those very heads.
"Commonest class" is the accuracy of always guessing it. The error and the rank correlation are of cellularity.

{table}
"""
