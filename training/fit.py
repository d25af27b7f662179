"""From labelled tiles to a checkpoint: cross-validate by patient, fit the temperature, then fit on all."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dbx_edge.calibration.temperature import fit_temperature
from dbx_edge.models.checkpoint import PAPER_CLASSES, Checkpoint, Description
from dbx_edge.models.dual_branch import Heads
from dbx_edge.models.encoders import build_encoder
from dbx_edge.models.hub import resolve_encoder
from dbx_edge.models.weights import save_checkpoint
from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.fusion import cellularity, softmax
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.schema import TileClass, Tiling
from dbx_edge.runtime.storage import check_vacant
from dbx_edge.training.dataset import assign_folds, draw_phantoms, read_masked_images
from dbx_edge.training.embedding import embed_views
from dbx_edge.training.heads import LABEL_SMOOTHING, fit_heads
from dbx_edge.training.model_card import held_out_table, model_card

CUTOFFS = (0.0, 30.0, 70.0)
_MIN_TILES_IN_A_FIT = 8


@dataclass(frozen=True)
class Recipe:
    embedding_encoder: str
    vision_encoder: str
    epochs: int = 250
    views: int = 8
    folds: int = 3
    phantoms: int = 0
    seed: int = 0
    demonstration: bool = False
    credit: str | None = None


def fit(data: Path, out: Path, recipe: Recipe, mpp: float | None = None, reporter: Reporter = SILENT) -> Checkpoint:
    check_vacant(out)
    tiling = Tiling()
    tiles = read_masked_images(data, tiling, mpp, reporter) + draw_phantoms(recipe.phantoms, tiling, recipe.seed)
    folds = np.array(assign_folds(tiles, recipe.folds, recipe.seed))
    percents = np.array([tile.cellularity for tile in tiles])
    labels = np.searchsorted(CUTOFFS, percents).astype(np.int64)
    if len(set(labels)) < 2 or len(tiles) - np.bincount(folds).max() < _MIN_TILES_IN_A_FIT:
        raise InputError(f"{len(tiles)} tiles in {len(set(labels))} classes are too few to train on. Add images.")

    sources = {"embedding": recipe.embedding_encoder, "vision": recipe.vision_encoder}
    specs = {branch: resolve_encoder(source, f"encoders/{branch}") for branch, source in sources.items()}
    local = {branch: Path(sources[branch]) for branch, spec in specs.items() if spec.folder}
    encoders = [build_encoder(spec, tiling.input_px, local.get(branch)) for branch, spec in specs.items()]

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        embeddings = embed_views(encoders, [tile.pixels for tile in tiles], recipe.views, reporter)

        def fitted(chosen: NDArray[np.bool_], stage: str) -> Heads:
            turns = reporter.track(stage, range(recipe.epochs))
            seen = [branch[:, torch.from_numpy(chosen)] for branch in embeddings]
            return fit_heads(seen, torch.from_numpy(labels[chosen]), len(PAPER_CLASSES), recipe.epochs, turns)

        logits = np.zeros((len(tiles), len(PAPER_CLASSES)), np.float32)
        for fold in range(recipe.folds):
            held = folds == fold
            logits[held] = fitted(~held, f"Fitting fold {fold + 1}")(*(b[0, held] for b in embeddings)).numpy()
        heads = fitted(np.ones(len(tiles), bool), "Fitting on all tiles")

    description = Description(
        name=out.resolve().name,
        status="demonstration" if recipe.demonstration or not any(t.real for t in tiles) else "trained",
        classes=_classes(percents, labels),
        cutoffs=CUTOFFS,
        tiling=tiling,
        embedding=specs["embedding"],
        vision=specs["vision"],
        temperature=fit_temperature(logits, labels),
    )
    estimates = _held_out_cellularity(logits, labels, percents, folds)
    table = held_out_table(tiles, labels.tolist(), logits.argmax(axis=1).tolist(), estimates)
    real = [tile.patient for tile in tiles if tile.real]
    summary = (
        f"{len(real)} real tiles from {len(set(real))} images, each taken as one patient, and "
        f"{len(tiles) - len(real)} phantom tiles.\n{recipe.views} views of each tile, {recipe.epochs} epochs, label "
        f"smoothing {LABEL_SMOOTHING}, seed {recipe.seed}.\nThe temperature was fitted on the held-out predictions "
        f"of {recipe.folds} folds by patient."
    )
    return save_checkpoint(out, description, heads, local, model_card(description, summary, table, recipe.credit))


def _classes(percents: NDArray[np.float64], labels: NDArray[np.int64]) -> tuple[TileClass, ...]:
    """The paper's classes, each with the mean of its labels if it has any."""
    return tuple(
        TileClass(name=usual.name, cellularity=round(float(percents[labels == index].mean()), 1))
        if index in labels
        else usual
        for index, usual in enumerate(PAPER_CLASSES)
    )


def _held_out_cellularity(
    logits: Floats, labels: NDArray[np.int64], percents: NDArray[np.float64], folds: NDArray[np.int64]
) -> Floats:
    """Each fold's cellularity, with a temperature and class means that its own labels had no part in."""
    estimates = np.zeros(len(labels), np.float32)
    for fold in set(folds):
        held = folds == fold
        probabilities = softmax(logits[held] / np.float32(fit_temperature(logits[~held], labels[~held])))
        estimates[held] = cellularity(_classes(percents[~held], labels[~held]), probabilities)
    return estimates
