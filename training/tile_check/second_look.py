"""Trains the tile check's second look. It builds on the shipped first look."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import expit
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from dbx_edge.runtime.arrays import Floats, Mask, Pixels, Tiles
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.slides import (
    BLOCKS,
    CLOSE_SIDE_PX,
    MAX_COVERED_BLOCKS,
    SIDE_PX,
    Block,
    activations,
    averaged,
    features,
    resize,
    see,
)
from dbx_edge.training.cells.steps import fast_arithmetic, muon
from dbx_edge.training.fitting.seeding import seeded
from dbx_edge.training.tile_check.network import BlockNetwork
from dbx_edge.training.tile_check.scenes import Labels, Scene

_FINE_WIDTH = 48
_BATCH = 64
_LEARNING_RATE = 6e-3
_HARD = 0.2
"""A scene is drawn more often the higher its last loss was, up to this."""
_EASY = 0.02
_CAUTION = 4.5
"""Taken off the log odds that a block is covered, which is far rarer on slides than in the scenes."""

_DOUBT_WIDTH = 64
_SUSPICION_BATCH = 256
_LEAST_SUSPICION = -1.6
"""The log odds of finding a tile covered, from which a second look is worth its time."""


class _Example(NamedTuple):
    view: Pixels
    """As the second look gets it."""
    labels: Labels
    summary: Floats
    """From the first look, as is the next."""
    seems_clear: Mask


def fit_second_look(scenes: Iterable[Scene], epochs: int, reporter: Reporter) -> dict[str, Floats]:
    """Its weights, as the runtime takes them."""
    rng = np.random.default_rng(0)
    views, labels, summaries, seems_clear = map(np.stack, zip(*(_example(scene, rng) for scene in scenes), strict=True))
    steps = max(10, epochs * len(views) // _BATCH)
    weights = _fit_blocks(views, labels, steps, reporter).weights()
    weights["classes_bias"] -= _CAUTION
    chances = np.array([_chance_of_loss(view, own, weights) for view, own in zip(views, seems_clear, strict=True)])
    can_be_lost = seems_clear.sum(axis=(1, 2)) > MAX_COVERED_BLOCKS
    return weights | _fit_suspicion(summaries[can_be_lost], chances[can_be_lost], steps // 2)


def _example(scene: Scene, rng: Generator) -> _Example:
    pixels = _regraded(scene.pixels, rng) if rng.random() < 0.3 else scene.pixels
    seen = see(averaged(pixels, SIDE_PX)[None])
    view = resize(pixels, Tiling(input_px=CLOSE_SIDE_PX))
    return _Example(view, scene.blocks, seen.summaries[0, 0], seen.blocks[0] == Block.TISSUE)


def _regraded(pixels: Pixels, rng: Generator) -> Pixels:
    """As a dimmer or a harsher camera would show them. Nuclei that have turned black are still no calcium."""
    light = (np.arange(256) / 255) ** rng.uniform(0.85, 1.35)
    light = (0.9 + (light - 0.9) * rng.uniform(0.9, 1.4)) * min(1, rng.uniform(0.65, 1.3))
    return np.asarray(255 * light.clip(0, 1), np.uint8).take(pixels)


def _fit_blocks(tiles: Tiles, labels: Labels, steps: int, reporter: Reporter) -> BlockNetwork:
    is_covered = labels == 1 << Block.COVERED
    is_clear = (labels >> Block.COVERED) % 2 == 0
    with seeded(0):
        network = BlockNetwork(CLOSE_SIDE_PX // (4 * BLOCKS), _FINE_WIDTH, 1).to(memory_format=torch.channels_last)
    rng = np.random.default_rng(0)
    optimisers = muon(network)
    losses = np.full(len(tiles), _HARD)
    for step in reporter.track("Training the second look", range(steps)):
        chances = losses.clip(_EASY, _HARD)
        chosen = rng.choice(len(tiles), _BATCH, p=chances / chances.sum())
        turns = int(rng.integers(4))
        flip = rng.choice([-1, 1])
        pixels, covered, clear = (
            np.rot90(part[chosen][:, ::flip], turns, (1, 2)).copy() for part in (tiles, is_covered, is_clear)
        )
        with fast_arithmetic():
            odds = network.block_logits(torch.from_numpy(features(pixels)))[0][..., 0]
        surprise = binary_cross_entropy_with_logits(odds.float(), torch.from_numpy(covered).float(), reduction="none")
        own_losses = (surprise * torch.from_numpy(covered | clear)).mean(dim=(1, 2))
        losses[chosen] = own_losses.detach().numpy()
        network.zero_grad()
        own_losses.mean().backward()
        progress = (step + 0.5) / steps
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = _LEARNING_RATE * min(progress / 0.03, 1 - progress)
            optimiser.step()
    fitted: BlockNetwork = network.eval()
    return fitted


def _chance_of_loss(view: Pixels, seems_clear: Mask, weights: dict[str, Floats]) -> float:
    """That the second look finds enough covered blocks for the tile to be left out."""
    odds = np.where(seems_clear, activations(view[None], weights).logits[0, ..., 0], -np.inf)
    return float(expit(np.sort(odds, axis=None)[-MAX_COVERED_BLOCKS - 1]))


def _fit_suspicion(summaries: Floats, chances: Floats, steps: int) -> dict[str, Floats]:
    """The two layers that foresee those chances from the first look."""
    rng = np.random.default_rng(0)
    mean = summaries.mean(axis=0)
    spread = summaries.std(axis=0) + 1e-3
    inputs = torch.from_numpy((summaries - mean) / spread)
    targets = torch.from_numpy(chances).float()
    with seeded(0):
        doubt = nn.Linear(len(mean), _DOUBT_WIDTH)
        suspicion = nn.Linear(_DOUBT_WIDTH, 1)
    optimiser = torch.optim.AdamW([*doubt.parameters(), *suspicion.parameters()], weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for _ in range(steps):
        chosen = torch.from_numpy(rng.integers(len(inputs), size=_SUSPICION_BATCH))
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(suspicion(doubt(inputs[chosen]).relu())[:, 0], targets[chosen]).backward()
        optimiser.step()
        schedule.step()
    unscaled = np.ascontiguousarray((doubt.weight.detach().numpy() / spread).T)
    return {
        "doubt": unscaled,
        "doubt_bias": doubt.bias.detach().numpy() - mean @ unscaled,
        "suspicion": np.ascontiguousarray(suspicion.weight.detach().numpy().T),
        "suspicion_bias": suspicion.bias.detach().numpy() - _LEAST_SUSPICION,
    }
