"""`dbx-serve` as a child process, and a scanner's software that drives it."""

import json
import subprocess
import sys
import time

import httpx
from fastapi.testclient import TestClient

from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import OutputFolder
from dbx_edge.runtime.service import ServiceLimits
from dbx_edge.runtime.service.app import make_app
from dbx_edge.runtime.service.reviews import Reviews
from dbx_edge.runtime.service.scans import Scans
from tests.runtime.cohorts import PATIENCE_S


class Host:
    def __init__(self, out, *arguments):
        code = "import sys; sys.modules['torch'] = None; from dbx_edge.runtime.__main__ import serve; serve()"
        command = [sys.executable, "-c", code, "-o", out, "--port", 0, "--device", "cpu", *arguments]
        self.out = out
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
        self.ready = json.loads(self.process.stdout.readline())
        headers = {"Authorization": f"Bearer {self.ready['token']}"}
        self.http = httpx.Client(base_url=self.ready["url"], headers=headers, timeout=PATIENCE_S, trust_env=False)

    def start(self, pixels, name="A17", **more):
        answer = self.http.post("/scans", json={"name": name, "size": pixels.shape[1::-1], "mpp": 0.5, **more})
        assert answer.status_code == 201, answer.text
        return f"/scans/{answer.json()['id']}"

    def put(self, scan, strip, y=0, **more):
        place = {"x": 0, "y": y, "width": strip.shape[1], "height": len(strip), "format": "rgb8"}
        return self.http.put(f"{scan}/pixels", params=place | more, content=strip.tobytes())

    def events(self, scan, most=None, cells=False, **headers):
        """Each with its `id`, until the stream ends or `most` have come."""
        found = []
        with self.http.stream("GET", f"{scan}/events", params={"cells": cells}, headers=headers) as answer:
            for line in answer.iter_lines():
                field, _, value = line.partition(": ")
                if field == "id":
                    found.append({"id": int(value)})
                elif field == "data":
                    found[-1] |= json.loads(value)
                    if len(found) == most:
                        break
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        with self.process:
            self.process.terminate()


class InProcess(Host):
    """The same without a process or a socket, which starts at once. It needs an analyzer only for scans."""

    def __init__(self, out, analyzer=None, slides=(), limits=None, kept_with=None):
        self.out = out
        self.folder = OutputFolder(out, SILENT)
        self.folder.write_tables()
        self.scans = Scans(analyzer, self.folder, limits or ServiceLimits(), kept_with=kept_with)
        self._reviews = Reviews(slides, self.folder, SILENT)
        app = make_app(self.scans, self._reviews, "token")
        self.http = TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer token"})

    def __exit__(self, *_):
        self.scans.stop()
        self.scans.save_the_rest()
        self._reviews.close()
        self.folder.close()


def eventually(holds):
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)
