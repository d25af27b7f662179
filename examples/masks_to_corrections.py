"""Turns tumour masks into corrections: 100% inside each mask, and healthy outside.

python examples/masks_to_corrections.py IMAGES OUT

IMAGES holds NAME.jpg or NAME.png beside NAME_mask.png. A mask's share is a stand-in for cellularity, and no score.
"""

import json
import sys
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

STEP_PX = 8


def corrections(mask: Path) -> dict[str, object]:
    image = Image.open(mask).convert("L")
    y, x = STEP_PX * np.array(np.nonzero(np.asarray(image.reduce(STEP_PX)) > 127))
    whole = shapely.box(0, 0, *image.size)
    tumour = shapely.union_all(shapely.box(x, y, x + STEP_PX, y + STEP_PX)).simplify(STEP_PX).buffer(0) & whole
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(area),
            "properties": {"classification": {"name": label}},
        }
        for label, area in (("100%", tumour), ("healthy", whole - tumour))
        if area.area
    ]
    return {"type": "FeatureCollection", "features": features}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(exist_ok=True)
    for file in Path(sys.argv[1]).glob("*_mask.png"):
        with Path(sys.argv[2], file.name.replace("_mask.png", ".geojson")).open("x", encoding="ascii") as out:
            json.dump(corrections(file), out)
