"""Slides under review whose scores are given tile by tile, and a service without a model that a browser can reach."""

import functools
import json
import socket
import threading
import zlib

import numpy as np
import shapely
import tifffile
import uvicorn

from dbx_edge.runtime.results import Recipe, ResultFolder, Source, open_places, result_of
from dbx_edge.runtime.slides import list_slides
from tests.runtime.hosts import InProcess, eventually
from tests.runtime.judged import GRID
from tests.samples import corners

_TILE = zlib.compress(np.full((256, 256, 3), (220, 150, 200), np.uint8).tobytes())


def add_slide(lab, name, judged, is_node=False, scoring="model"):
    """A plain pink slide in `lab/slides`, and these scores as its result in `lab/out`."""
    file = lab / "slides" / name
    file.parent.mkdir(exist_ok=True)
    options = {"tile": (256, 256), "compression": "zlib", "resolutionunit": "CENTIMETER", "dtype": "u1"}
    with tifffile.TiffWriter(file) as tiff:
        for factor in (1, 4):
            side = GRID.slide_px[0] // factor
            tiles = iter([_TILE] * (side // 256) ** 2)
            about = {"resolution": (2e4 / factor,) * 2, "subfiletype": int(factor > 1), "description": name}
            tiff.write(tiles, shape=(side, side, 3), **options, **about)
    (slide,) = list_slides([file], masks=False).slides
    recipe = str(Recipe(scoring, "", is_node))
    source = Source(location=slide.location(), stamp=slide.stamp(), sha256=slide.content_hash(), recipe=recipe)
    result_of(judged, None, slide=name, source=source, is_node=is_node).save(lab / "out" / name)


def tiles(left, top, width, height):
    return [row * GRID.columns + column for row in range(top, top + height) for column in range(left, left + width)]


def around(left, top, width, height):
    """The corners of a box that is given in tiles."""
    return corners(*(256 * side for side in (left, top, width, height)))


class Reviewed(InProcess):
    def __init__(self, lab, out=None):
        super().__init__(out or lab / "out", slides=[lab / "slides"])
        self._server = None

    def edit(self, name="a.tif", **body):
        return self.http.post(f"/{name}/edits", json=body)

    def mark(self, tool, box, name="a.tif", **more):
        """Returns the step's number."""
        answer = self.edit(name, stroke={"tool": tool, "points": around(*box), **more})
        assert answer.status_code == 200, answer.text
        return answer.json()["step"]

    def result(self, name="a.tif"):
        return self._reviews.get(name).result

    def areas(self, name="a.tif"):
        """Each one's label and its size in tiles, as the corrections file has them."""
        file = self.out / "corrections" / f"{name}.geojson"
        features = json.loads(file.read_bytes())["features"] if file.exists() else []
        sizes = (shapely.geometry.shape(own["geometry"]).area / 256**2 for own in features)
        labels = (own["properties"]["classification"]["name"] for own in features)
        return sorted(zip(labels, (round(size, 2) for size in sizes), strict=True))

    def open_places(self, name="a.tif"):
        """The worklist has their count."""
        places = open_places(self.result(name).typed_summary, self.folder.history, name)
        assert self.folder.slide(name).figures.open_places == len(places)
        return places

    def stored(self, name="a.tif"):
        return ResultFolder(self.out / name).read()

    @functools.cached_property
    def url(self):
        """Of the pages, on loopback."""
        listening = socket.create_server(("127.0.0.1", 0))
        config = uvicorn.Config(self.http.app, ws="none", lifespan="off", log_level="critical")
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listening],))
        self._thread.start()
        eventually(lambda: self._server.started)
        pages = self.http.get("/?token=token", follow_redirects=False).headers["location"]
        return f"http://127.0.0.1:{listening.getsockname()[1]}{pages}"

    def __exit__(self, *error):
        if self._server:
            self._server.should_exit = True
            self._thread.join()
        super().__exit__(*error)
