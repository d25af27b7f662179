"""Labelled tiles, each with its slide and its patient."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dbx_edge.runtime.arrays import Tiles
from dbx_edge.runtime.bundle import PAPER_CLASSES, TileClass, Tiling

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Sample:
    fingerprint: str
    label: int
    percent: float | None
    slide: str
    patients: tuple[str, ...]
    """Every name that its patient goes by; none if that is unknown."""
    real: bool
    added: bool = False
    """A phantom from `--phantoms`, which is never tested on."""


@dataclass(frozen=True, eq=False)
class Dataset:
    layout: str
    tiling: Tiling
    class_names: tuple[str, ...]
    cutoffs: tuple[float, ...]
    samples: tuple[Sample, ...]
    pixels: Tiles

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def labels(self) -> Indices:
        return np.array([sample.label for sample in self.samples], np.int64)

    @cached_property
    def percents(self) -> NDArray[np.float64]:
        """NaN where the label is only a class."""
        return np.array([sample.percent for sample in self.samples], np.float64)

    @cached_property
    def fingerprints(self) -> list[str]:
        return [sample.fingerprint for sample in self.samples]

    @cached_property
    def identity(self) -> str:
        return hashlib.sha256(repr((self.class_names, self.samples)).encode()).hexdigest()

    def classes(self, fitted: Indices) -> tuple[TileClass, ...]:
        """The paper's classes take the mean of these tiles' labels as their cellularity, if those are percentages."""
        if self.class_names != tuple(usual.name for usual in PAPER_CLASSES):
            return tuple(TileClass(name=name) for name in self.class_names)
        known = fitted[~np.isnan(self.percents[fitted])]
        members = [self.percents[known[self.labels[known] == index]] for index in range(len(PAPER_CLASSES))]
        return tuple(
            TileClass(name=usual.name, cellularity=round(float(own.mean()), 1)) if own.size else usual
            for usual, own in zip(PAPER_CLASSES, members, strict=True)
        )
