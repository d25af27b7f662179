"""Draws the calibration tiles and the gate's tiles, which share no pixels."""

import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from dbx_edge.calibration.gating.gate import MIN_TILES
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.runtime.arrays import Pixels, Tiles
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.errors import InputError, NotColourError
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.slides import TileCutter, TileState, find_slides, fingerprint

GATE_TILES = 800
CALIBRATION_TILES = 64
MOST_CALIBRATION_TILES = 512
_MIN_CALIBRATION_TILES = 8


@dataclass(frozen=True)
class Place:
    file: Path
    corner_px: tuple[int, int]
    """At level 0."""

    def __str__(self) -> str:
        x, y = self.corner_px
        return f"{self.file} at x {x}, y {y}"


@dataclass(frozen=True)
class Sample:
    calibration: Tiles
    gate: Tiles
    real: bool
    places: Mapping[str, Place] = field(default_factory=dict)
    """Where each tile was cut, by its fingerprint. They are for the console: a bundle holds no patient data."""
    options: tuple[str, ...] = ()
    """Those with which `dbx-calibrate` reads the same files."""

    def without(self, fingerprints: Collection[str]) -> "Sample":
        """The same, with none of these tiles among the gate's."""
        kept = self.gate[[fingerprint(tile) not in fingerprints for tile in self.gate]]
        if len(kept) < MIN_TILES:
            raise InputError(f"Only {len(kept)} of these tiles took no part in calibrating INT8. Add slides to --data.")
        return replace(self, gate=kept)


@dataclass(frozen=True)
class DrawnTile:
    file: int
    corner_px: tuple[int, int]
    pixels: Pixels
    real: bool


def phantom_sample(tiling: Tiling, calibration_tiles: int = 32, gate_tiles: int = MIN_TILES) -> Sample:
    calibration, _ = phantom_tiles(calibration_tiles, tiling, 1)
    gate, _ = phantom_tiles(gate_tiles, tiling, 2)
    return Sample(calibration, gate, real=False)


def draw_sample(
    paths: Sequence[Path],
    tiling: Tiling,
    mpp: float | None = None,
    gate_tiles: int = GATE_TILES,
    reporter: Reporter = SILENT,
    calibration_tiles: int = CALIBRATION_TILES,
) -> Sample:
    """A seeded draw of tissue tiles, spread evenly over the files. Phantom slides count only if all are."""
    files = find_slides(paths)
    wanted = calibration_tiles + gate_tiles
    drawn = list(draw_tiles(files, tiling, mpp, wanted, reporter, real_only=True))
    drawn = drawn or list(draw_tiles(files, tiling, mpp, wanted, reporter))
    if len(drawn) < MIN_TILES + _MIN_CALIBRATION_TILES:
        kind = "images" if tiling.whole else f"tissue tiles of {tiling.size_um:g} µm"
        raise InputError(
            f"--data holds {len(drawn)} {kind}. It takes "
            f"{MIN_TILES + _MIN_CALIBRATION_TILES} to calibrate, and some 700 to pass the gate: add slides."
        )
    real = drawn[0].real
    random.Random(0).shuffle(drawn)
    # Of too few tiles calibration takes a fifth, unless more than that would leave the gate all that it asked for.
    split = min(calibration_tiles, max(len(drawn) // 5, len(drawn) - gate_tiles))
    if calibration_tiles > max(split, CALIBRATION_TILES):
        reporter.note(f"--data holds only {len(drawn):,} tiles, so {split} calibrate. Add slides for more.")
    places = {fingerprint(tile.pixels): Place(files[tile.file], tile.corner_px) for tile in drawn}
    options = [word for path in paths for word in ("--data", str(path))]
    options += [] if mpp is None else ["--mpp", str(mpp)]
    options += [] if gate_tiles == GATE_TILES else ["--tiles", str(gate_tiles)]
    tiles = _stacked(drawn)
    return Sample(tiles[:split], tiles[split:], real, places, tuple(options))


def _stacked(drawn: list[DrawnTile]) -> Tiles:
    """Empties the list as it goes, so that no tile is held twice."""
    tiles = np.empty((len(drawn), *drawn[0].pixels.shape), np.uint8)
    while drawn:
        last = drawn.pop()
        tiles[len(drawn)] = last.pixels
    return tiles


def draw_tiles(
    files: Sequence[Path], tiling: Tiling, mpp: float | None, count: int, reporter: Reporter, real_only: bool = False
) -> Iterator[DrawnTile]:
    """A seeded draw of up to `count` tissue tiles that do not overlap, spread evenly over the files."""
    rng = random.Random(0)
    sources = list(enumerate(_Source(file, tiling, mpp, rng.getrandbits(64), real_only) for file in files))
    rng.shuffle(sources)
    # By content, so that a copy of a file cannot put the same pixels on both sides.
    seen: set[str] = set()
    while sources and len(seen) < count:
        share = -(-(count - len(seen)) // len(sources))
        for number, source in sources:
            for corner_px, pixels in source.take(min(share, count - len(seen)), reporter) if len(seen) < count else ():
                key = fingerprint(pixels)
                if key not in seen:
                    seen.add(key)
                    yield DrawnTile(number, corner_px, pixels, not source.is_phantom)
            reporter.advance(f"Cutting up to {count:,} tiles", min(len(seen), count - 1), count)
        sources = [(number, source) for number, source in sources if not source.exhausted]
    reporter.advance(f"Cutting up to {count:,} tiles", count, count)


class _Source:
    """A file that gives out its tiles in random order. It is open only while it does, as there may be thousands."""

    def __init__(self, file: Path, tiling: Tiling, mpp: float | None, seed: int, real_only: bool) -> None:
        self._file = file
        self._tiling = tiling
        self._mpp = mpp
        self._seed = seed
        self._real_only = real_only
        self._order: Iterator[int] | None = None
        self.exhausted = False
        self.is_phantom = False

    def take(self, count: int, reporter: Reporter) -> Iterator[tuple[tuple[int, int], Pixels]]:
        """Each tile's corner and pixels."""
        taken = 0
        try:
            with TileCutter(self._file, self._tiling, self._mpp, scene=1) as cutter:
                self.is_phantom = cutter.slide.is_phantom
                if self._order is None:
                    size = 0 if self.is_phantom and self._real_only else len(cutter.grid)
                    self._order = iter(np.random.default_rng(self._seed).permutation(size))
                whole = (int(i) for i in self._order if not cutter.grid.is_sliver(i))
                for tile in islice((t for t in map(cutter.cut, whole) if t.state is TileState.TISSUE), count):
                    taken += 1
                    yield cutter.grid.box(tile.index)[:2], tile.pixels
        except NotColourError:
            reporter.note(f"Skipped {self._file.name}: it has no colour.")
        self.exhausted = taken < count
