"""Measures what the tile check leaves out, of sound images and of spoilt ones: `python -m figures.tile_check DATA`.

DATA has the folders `cells`, `ucsb`, `breakhis`, `atlas` and `regions`. Further folders of 0.5 µm images may follow.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy import ndimage, signal, spatial

from dbx_edge.runtime.arrays import Floats, Mask, Pixels
from dbx_edge.runtime.bundle import Tiling
from dbx_edge.runtime.slides import (
    SIDE_PX,
    TILES_AT_ONCE,
    StageClock,
    Tile,
    TileGrid,
    TileState,
    averaged,
    examine,
    is_another_stain,
    need_second_look,
    see,
    seems_swapped,
)

MPP = 0.5
SIDE = 256
TILING = Tiling(input_px=192)
SPOILT_TILES = 60
"""Of each folder."""
NOTABLE_LOSS = 0.03
_Y, _X = np.mgrid[-16:17, -16:17] * MPP

Spoil = Callable[[Pixels], Floats]


def images_in(folder: Path) -> Iterator[Pixels]:
    """At 0.5 µm a pixel. BreakHis's images at 40× are too coarse."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".jpg", ".png", ".tif") and "mask" not in path.name and "-40-" not in path.name:
            is_breakhis = path.name.startswith("SOB_")
            mpp = 70 / int(path.stem.split("-")[-2]) if is_breakhis else 0.375 if folder.name == "ucsb" else MPP
            with Image.open(path) as image:
                size = (round(image.width * mpp / MPP), round(image.height * mpp / MPP))
                yield np.asarray(image.convert("RGB").resize(size, Image.Resampling.BICUBIC))


def examined(image: Pixels) -> list[Tile]:
    grid = TileGrid(image.shape[1::-1], (SIDE, SIDE), (MPP, MPP))
    padded = np.pad(image, ((0, -len(image) % SIDE), (0, -image.shape[1] % SIDE), (0, 0)))
    corners = grid.boxes(range(len(grid)))[:, :2]
    tiles = [(index, padded[y : y + SIDE, x : x + SIDE]) for index, (x, y) in enumerate(corners)]
    batches = (tiles[start : start + TILES_AT_ONCE] for start in range(0, len(tiles), TILES_AT_ONCE))
    return [tile for batch in batches for tile in examine(grid, batch, TILING, StageClock())]


def hues(tiles: Sequence[Tile]) -> Floats:
    judged = [tile.hues for tile in tiles if tile.state in (TileState.TISSUE, TileState.OTHER_STAIN)]
    return np.array(judged, np.float32).reshape(-1, len(tiles[0].hues))


def describe_sound(images: Sequence[Pixels]) -> str:
    slides = [examined(image) for image in images]
    tissue = np.array([sum(tile.tissue_share for tile in tiles if tile.state) for tiles in slides])
    scored = np.array([sum(t.tissue_share for t in tiles if t.state is TileState.TISSUE) for tiles in slides])
    noticed = sum(seems_swapped(hues(examined(image[..., ::-1]))) for image in images)
    views = (np.stack([averaged(tile.as_scanned, SIDE_PX) for tile in tiles]) for tiles in slides)
    looked_at_again = np.concatenate([need_second_look(see(own)) for own in views])
    return (
        f"{len(images)} images; {looked_at_again.mean():.1%} of the tiles get a second look; "
        f"{1 - scored.sum() / tissue.sum():.2%} of the tissue left out; "
        f"{np.sum(scored < (1 - NOTABLE_LOSS) * tissue)} lose over {NOTABLE_LOSS:.0%}; "
        f"{sum(is_another_stain(hues(tiles)) for tiles in slides)} refused; "
        f"{sum(seems_swapped(hues(tiles)) for tiles in slides)} seem swapped, and {noticed} once they are"
    )


def convolved(kernel: np.ndarray) -> Spoil:
    def spoil(tile: Pixels) -> Floats:
        padded = np.pad(tile, ((16, 16), (16, 16), (0, 0)), "symmetric").astype(np.float32)
        weights = (kernel / kernel.sum()).astype(np.float32)
        return np.asarray(signal.fftconvolve(padded, weights[..., None], "valid", (0, 1)))

    return spoil


def in_a_lane(spoil: Spoil, width_um: float) -> Spoil:
    """It lies anywhere in the tile, and what passes one side comes in at the other."""
    rng = np.random.default_rng(0)

    def spoil_a_lane(tile: Pixels) -> Floats:
        rows = (np.arange(SIDE) + rng.integers(SIDE)) % SIDE < width_um / MPP
        return np.where(rows[:, None, None], spoil(tile), tile)

    return spoil_a_lane


def dyed(colour: tuple[int, int, int], strength: float) -> Spoil:
    passed = 1 - strength + strength * np.array(colour) / 255
    return lambda tile: (tile * passed).astype(np.float32)


def immunostained(brown: float) -> Spoil:
    def spoil(tile: Pixels) -> Floats:
        nuclear = -np.log((tile[..., :1] + np.float32(1)) / 256)
        marked = brown * np.maximum(nuclear - np.percentile(nuclear, 70), 0)
        return np.asarray(243 * np.exp(-nuclear * (0.75, 0.58, 0.3) - marked * (0.8, 1.6, 2.3)))

    return spoil


def folded(tile: Pixels, width_um: float = 60) -> Floats:
    """Three deep, in a band."""
    y, x = np.mgrid[:SIDE, :SIDE]
    light = tile / np.float32(243)
    return np.where((abs(x - 0.4 * y - 70) < 65 * width_um / 60)[..., None], tile * np.rot90(light) * light[::-1], tile)


def calcified(tile: Pixels) -> Floats:
    """Cracked lumps take half of it."""
    noise = np.random.default_rng(0).normal(size=(3, SIDE, SIDE))
    lumps, cracks, shade = (
        ndimage.gaussian_filter(own, px) * 3.5 * px for own, px in zip(noise, (12, 14, 5), strict=True)
    )
    is_calcium = (lumps > 0) & (abs(cracks) > 0.1)
    return np.where(is_calcium[..., None], (75, 30, 115) * np.exp(0.1 * shade)[..., None], tile).astype(np.float32)


def crumbs(width_um: float) -> Mask:
    """A quarter of the cells of a random mosaic. The check learnt from no such shapes."""
    rng = np.random.default_rng(0)
    middles = rng.uniform(0, SIDE, (round((SIDE * MPP / width_um) ** 2), 2))
    _, nearest = spatial.KDTree(middles).query(np.indices((SIDE, SIDE)).transpose(1, 2, 0))
    return np.asarray(nearest % 4 == 0)


def gritty(width_um: float, colour: tuple[int, int, int] = (75, 35, 115)) -> Spoil:
    cover = ndimage.gaussian_filter(crumbs(width_um).astype(np.float32), 0.8)[..., None]
    return lambda tile: (tile * (1 - cover) + cover * colour).astype(np.float32)


def beaded(absorbed: tuple[float, float, float]) -> Spoil:
    """A pen that has drawn together into drops, out of focus on the coverslip."""
    cover = ndimage.gaussian_filter(crumbs(7).astype(np.float32), 2.5)[..., None]
    return lambda tile: (tile * (1 - cover * absorbed)).astype(np.float32)


_RADII = np.hypot(_X, _Y)
_GAUSSIAN = convolved(np.exp(-(_RADII**2) / (2 * 2.5**2)))
SPOILS = {
    **{f"Gaussian, {um} µm": convolved(np.exp(-(_RADII**2) / (2 * um**2))) for um in (1, 2, 3)},
    **{f"a lens, {um} µm": convolved(um >= _RADII) for um in (3, 4)},
    **{f"a level movement, {um} µm": convolved((_Y == 0) & (um / 2 >= _RADII)) for um in (7, 10)},
    **{f"a slanting movement, {um} µm": convolved((_Y == _X) & (um / 2 >= _RADII)) for um in (7, 10)},
    **{f"Gaussian, 2.5 µm, in a lane of {um} µm": in_a_lane(_GAUSSIAN, um) for um in (32, 48, 64)},
    "a level movement, 10 µm, in a lane of 64 µm": in_a_lane(convolved((_Y == 0) & (_RADII <= 5)), 64),
    "a fold": folded,
    "a fold over the whole tile": lambda tile: folded(tile, 1000),
    "calcium": calcified,
    **{f"grains of calcium, {um} µm": gritty(um) for um in (5, 8)},
    "pale grains of calcium, 6 µm": gritty(6, (125, 80, 155)),
    "a blue pen in beads": beaded((0.75, 0.65, 0.25)),
    "a violet pen in beads": beaded((0.55, 0.75, 0.25)),
    "a black pen in beads": beaded((0.7, 0.7, 0.65)),
    "an immunostain, negative": immunostained(0),
    "an immunostain, positive": immunostained(1.5),
    **{f"green pen, {share:.0%}": dyed((0, 140, 60), share) for share in (0.5, 0.8)},
    **{f"blue pen, {share:.0%}": dyed((0, 40, 200), share) for share in (0.5, 0.8)},
    **{f"black pen, {share:.0%}": dyed((15, 15, 15), share) for share in (0.5, 0.8)},
}


def share_left_out(tiles: Sequence[Pixels], spoil: Spoil) -> float:
    noise = np.random.default_rng(0).normal(0, 2.5, (SIDE, SIDE, 1))
    spoilt = np.vstack([np.clip(spoil(tile) + noise, 0, 255).astype(np.uint8) for tile in tiles])
    return float(np.mean([tile.state not in (TileState.TISSUE, TileState.GLASS) for tile in examined(spoilt)]))


def tissue_tiles(images: Sequence[Pixels]) -> list[Pixels]:
    rng = np.random.default_rng(0)
    tiles: list[Pixels] = []
    while len(tiles) < SPOILT_TILES:
        image = images[int(rng.integers(len(images)))]
        y, x = rng.integers(np.subtract(image.shape[:2], SIDE - 1))
        tile = image[y : y + SIDE, x : x + SIDE]
        if np.mean(tile[..., 1] < 190) > 0.5:
            tiles.append(tile)
    return tiles


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("further", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path, further: tuple[Path, ...]) -> None:
    samples = {}
    for folder in [*(data / name for name in ("cells", "ucsb", "breakhis", "atlas", "regions")), *further]:
        images = list(images_in(folder))
        click.echo(f"{folder.name}: {describe_sound(images)}")
        if folder.name in ("cells", "ucsb", "regions"):
            samples[folder.name] = tissue_tiles(images)
    click.echo(f"Tiles left out, of {', '.join(samples)}:")
    for name, spoil in SPOILS.items():
        click.echo(f"  {name}: {', '.join(f'{share_left_out(tiles, spoil):.0%}' for tiles in samples.values())}")
    strip = np.vstack([tile for tiles in samples.values() for tile in tiles])
    start = time.process_time()
    count = len(examined(strip))
    click.echo(f"{1e3 * (time.process_time() - start) / count:.2f} ms of CPU time a tile, with its resizing")


if __name__ == "__main__":
    main()
