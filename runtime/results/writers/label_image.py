"""Writes `<name>.ome.tif`: a map's labels as a tiled pyramid. Only one of its tiles is in memory at a time."""

import hashlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from dbx_edge.runtime.kinds import UNSCORED
from dbx_edge.runtime.results.writers.colours import label_colours
from dbx_edge.runtime.scoring import SlideMap

_TILE_PX = 512
_SHRINKING = 4
"""From each level to the next."""


def write_label_image(labels: SlideMap, path: Path) -> None:
    steps = [1]
    while max(labels.size_px) > _TILE_PX * steps[-1]:
        steps.append(steps[-1] * _SHRINKING)
    assert labels.grid.mpp is not None
    mpp = np.multiply(labels.grid.mpp, labels.grid.tile_px) / labels.output.kept_px
    palette = label_colours(labels.output.classes)[:, :3].T.astype(np.uint16) * 257
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
        for step in steps:
            width, height = (-(-side // step) for side in labels.size_px)
            level: dict[str, Any] = {"subfiletype": 1, "metadata": None}
            if step == 1:
                level = {"subifds": len(steps) - 1, "metadata": _metadata(labels, *mpp.tolist())}
            file.write(
                _tiles(labels, width, height, step),
                shape=(height, width),
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="zlib",
                photometric="palette",
                colormap=palette,
                resolution=tuple(1e4 / (mpp * step)),
                resolutionunit="CENTIMETER",
                **level,
            )


def _metadata(labels: SlideMap, mpp_x: float, mpp_y: float) -> dict[str, Any]:
    meanings = {str(label): name for label, name in enumerate(labels.output.classes)} | {str(UNSCORED): "not scored"}
    digest = hashlib.sha256(labels.overview.tobytes()).hexdigest()
    return {
        # The default holds the time and the machine's address, so the same labels would not give the same bytes.
        "UUID": str(uuid.uuid5(uuid.NAMESPACE_OID, labels.output.name + digest)),
        "Creator": "dbx-edge",
        "Name": labels.output.name,
        "axes": "YX",
        "PhysicalSizeX": mpp_x,
        "PhysicalSizeY": mpp_y,
        "MapAnnotation": meanings,
    }


def _tiles(labels: SlideMap, width: int, height: int, step: int) -> Iterator[bytes]:
    blank = bytes(imagecodecs.deflate_encode(bytes([UNSCORED]) * _TILE_PX**2))
    for top in range(0, height, _TILE_PX):
        for left in range(0, width, _TILE_PX):
            square = labels.square(left, top, _TILE_PX, step)
            yield blank if square is None else bytes(imagecodecs.deflate_encode(square.tobytes(), level=1))
