"""Draws the calibration tiles and the gate's tiles, which share no pixels."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from dbx_edge.calibration.gate import MIN_TILES
from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.runtime.arrays import Pixels, Tiles
from dbx_edge.runtime.errors import InputError, NotColourError
from dbx_edge.runtime.progress import SILENT, Reporter
from dbx_edge.runtime.schema import Tiling
from dbx_edge.runtime.slides.cutter import TileCutter, fingerprint
from dbx_edge.runtime.slides.files import find_slides

GATE_TILES = 800
CALIBRATION_TILES = 64
_MIN_CALIBRATION_TILES = 8


@dataclass(frozen=True)
class Sample:
    calibration: Tiles
    gate: Tiles
    real: bool

    def without(self, fingerprints: Collection[str]) -> "Sample":
        """The same, with none of these tiles among the gate's."""
        kept = self.gate[[fingerprint(tile) not in fingerprints for tile in self.gate]]
        if len(kept) < MIN_TILES:
            raise InputError(f"Only {len(kept)} of these tiles took no part in calibrating INT8. Add slides to --data.")
        return Sample(self.calibration, kept, self.real)


def phantom_sample(tiling: Tiling, calibration_tiles: int = 32, gate_tiles: int = MIN_TILES) -> Sample:
    calibration, gate = phantom_tiles(calibration_tiles, tiling, 1), phantom_tiles(gate_tiles, tiling, 2)
    return Sample(calibration[0], gate[0], real=False)


def draw_sample(
    paths: Sequence[Path],
    tiling: Tiling,
    mpp: float | None = None,
    gate_tiles: int = GATE_TILES,
    reporter: Reporter = SILENT,
) -> Sample:
    """A seeded draw of tissue tiles, spread evenly over the files. Phantom slides count only if all are."""
    rng = random.Random(0)
    sources = [_Source(file, tiling, mpp, rng.getrandbits(64)) for file in find_slides(paths)]
    rng.shuffle(sources)
    wanted = CALIBRATION_TILES + gate_tiles
    # By content, so that a copy of a file cannot put the same pixels on both sides.
    real: dict[str, Pixels] = {}
    phantom: dict[str, Pixels] = {}
    while sources and len(real) < wanted:
        share = -(-(wanted - len(real)) // len(sources))
        for source in sources:
            if len(real) >= wanted:
                break
            for tile in source.take(share, reporter):
                (phantom if source.is_phantom else real)[fingerprint(tile)] = tile
            reporter.advance("Cutting tiles", min(len(real), wanted - 1), wanted)
        sources = [s for s in sources if not s.exhausted and not (s.is_phantom and len(phantom) >= wanted)]
    reporter.advance("Cutting tiles", wanted, wanted)
    tiles = list((real or phantom).values())[:wanted]
    if len(tiles) < MIN_TILES + _MIN_CALIBRATION_TILES:
        kind = "images" if tiling.whole else f"tissue tiles of {tiling.size_um:g} µm"
        raise InputError(
            f"--data holds {len(tiles)} {kind}. It takes "
            f"{MIN_TILES + _MIN_CALIBRATION_TILES} to calibrate, and some 700 to pass the gate: add slides."
        )
    rng.shuffle(tiles)
    split = min(CALIBRATION_TILES, len(tiles) // 5)
    return Sample(np.stack(tiles[:split]), np.stack(tiles[split:]), real=bool(real))


class _Source:
    """A file that gives out its tiles in random order. It is open only while it does, as there may be thousands."""

    def __init__(self, file: Path, tiling: Tiling, mpp: float | None, seed: int) -> None:
        self._file, self._tiling, self._mpp, self._seed = file, tiling, mpp, seed
        self._order: Iterator[int] | None = None
        self.exhausted = False
        self.is_phantom = False

    def take(self, count: int, reporter: Reporter) -> list[Pixels]:
        try:
            with TileCutter(self._file, self._tiling, self._mpp) as cutter:
                self.is_phantom = cutter.slide.is_phantom
                if self._order is None:
                    self._order = iter(np.random.default_rng(self._seed).permutation(len(cutter.grid)))
                whole = (int(i) for i in self._order if not cutter.grid.is_sliver(i))
                tiles = list(islice((cut.pixels for cut in map(cutter.cut, whole) if cut.kind == "tissue"), count))
        except NotColourError:
            reporter.note(f"Skipped {self._file.name}: it has no colour.")
            tiles = []
        self.exhausted = len(tiles) < count
        return tiles
