"""Labelled tiles, and where they come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.schema import Tiling
from dbx_edge.runtime.slides.cutter import TileCutter, fingerprint
from dbx_edge.runtime.slides.files import find_slides

MASK_SUFFIX = "_mask"
_MIN_COVERAGE = 0.5
# Far from the small seeds of the probes and of the phantom gate, so that no model is trained on their tiles.
_PHANTOM_SEED = 1_000_000


@dataclass(frozen=True)
class LabelledTile:
    pixels: Pixels
    cellularity: float
    patient: str
    real: bool


def read_masked_images(folder: Path, tiling: Tiling, mpp: float | None, reporter: Reporter) -> list[LabelledTile]:
    """Cut each `NAME.ext` into tiles, labelled with their share of white in `NAME_mask.png`.

    Each image is taken to be a patient of its own.
    """
    files = find_slides([folder])
    masks = {file.with_name(file.stem.lower()): file for file in files if file.stem.lower().endswith(MASK_SUFFIX)}
    images = [file for file in files if not file.stem.lower().endswith(MASK_SUFFIX)]
    if not images:
        raise InputError(f"{folder} holds no images. Give a folder of NAME.jpg with NAME{MASK_SUFFIX}.png.")
    tiles: list[LabelledTile] = []
    owners: dict[str, str] = {}
    for image in reporter.track("Cutting tiles", images):
        mask = masks.get(image.with_name(image.stem.lower() + MASK_SUFFIX))
        if mask is None:
            raise InputError(f"{image} has no mask. Add {image.stem}{MASK_SUFFIX}.png, white where there is tumour.")
        for tile in _cut(image, mask, image.relative_to(folder).as_posix(), tiling, mpp):
            owner = owners.setdefault(fingerprint(tile.pixels), tile.patient)
            if owner != tile.patient:
                raise InputError(f"{tile.patient} repeats {owner}, so held-out figures would be false. Remove one.")
            tiles.append(tile)
    if not tiles:
        raise InputError(f"The images in {folder} hold no tissue tiles of {tiling.size_um:g} µm. Check --mpp.")
    return tiles


def draw_phantoms(count: int, tiling: Tiling, seed: int) -> list[LabelledTile]:
    """Each phantom tile has a seed of its own, and so counts as a patient."""
    pairs = zip(*phantom_tiles(count, tiling, _PHANTOM_SEED + seed), strict=True) if count else ()
    return [LabelledTile(tile, float(label), f"phantom {i}", real=False) for i, (tile, label) in enumerate(pairs)]


def assign_folds(tiles: Sequence[LabelledTile], folds: int, seed: int) -> list[int]:
    """Each tile's fold. A patient lies in one fold, and real and phantom patients are each dealt out evenly."""
    rng = np.random.default_rng(seed)
    fold_of: dict[str, int] = {}
    for real in (True, False):
        patients = sorted({tile.patient for tile in tiles if tile.real == real})
        if 0 < len(patients) < folds:
            kind = "images" if real else "phantom tiles"
            raise InputError(f"{folds} folds by patient need at least {folds} {kind}, not {len(patients)}. Add more.")
        fold_of |= {patients[index]: turn % folds for turn, index in enumerate(rng.permutation(len(patients)))}
    return [fold_of[tile.patient] for tile in tiles]


def _cut(image: Path, mask_file: Path, patient: str, tiling: Tiling, mpp: float | None) -> list[LabelledTile]:
    tiles = []
    with TileCutter(image, tiling, mpp) as cutter:
        tumour = _read_mask(mask_file, cutter.slide.size_px)
        for index in range(len(cutter.grid)):
            if np.prod(cutter.grid.coverage(index)) < _MIN_COVERAGE:
                continue
            cut = cutter.cut(index)
            if cut.kind == "unreadable":
                raise InputError(f"{image} has tiles that cannot be decoded. Copy it again.")
            if cut.kind == "tissue":
                x, y, width, height = cutter.grid.box(index)
                share = 100 * float(tumour[y : y + height, x : x + width].mean())
                tiles.append(LabelledTile(cut.pixels, share, patient, real=not cutter.slide.is_phantom))
    return tiles


def _read_mask(file: Path, size_px: tuple[int, int]) -> np.typing.NDArray[np.bool_]:
    try:
        with Image.open(file) as image:
            if image.size != size_px:
                raise InputError(f"{file} is {image.size} pixels, but its image is {size_px}. Make them match.")
            if image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (
                255,
                255,
            ):
                raise InputError(f"{file} is partly transparent. Save it with tumour white and the rest black.")
            grey = np.asarray(image.convert("L"))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be read as a mask ({error}). Save it as a PNG.") from error
    levels = np.flatnonzero(np.bincount(grey.ravel()))
    if levels[-1] <= 1:
        return np.asarray(grey == 1)
    if levels[-1] < 128 or np.mean((grey > 32) & (grey < 224)) > 0.1:
        raise InputError(f"{file} is not black and white. Save it with tumour white and the rest black.")
    return np.asarray(grey >= 128)
