"""A running `dbx-serve`, for the scripts that drive one."""

import http.client
import json
import re
import subprocess
import sys
import time
from typing import Any, Self

import psutil

from dbx_edge.runtime.errors import DbxError
from figures.holdings import Holdings

QUIET_CHROMIUM = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Served:
    def __init__(self, *arguments: object) -> None:
        code = "from dbx_edge.runtime.__main__ import serve; serve()"
        command = [sys.executable, "-c", code, "--port", "0", *map(str, arguments)]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise DbxError("dbx-serve did not start. Its own message says why.")
        self.ready: dict[str, Any] = json.loads(line)

    def open(self, method: str, path: str, body: bytes | memoryview | None = None) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(self.ready["url"].removeprefix("http://"))
        connection.request(method, path, body, {"Authorization": f"Bearer {self.ready['token']}"})
        return connection.getresponse()

    def call(self, method: str, path: str, body: bytes | memoryview | None = None) -> Any:
        return json.loads(self.text(method, path, body))

    def text(self, method: str, path: str, body: bytes | memoryview | None = None) -> str:
        """It waits whenever it is told to."""
        while True:
            with self.open(method, path, body) as answer:
                found = answer.read().decode()
            if answer.status < 300:
                return found
            if answer.status != 429:
                raise DbxError(json.loads(found)["message"])
            time.sleep(float(answer.headers["Retry-After"]))

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def cpu_s(self) -> float:
        times = psutil.Process(self._process.pid).cpu_times()
        return times.user + times.system

    def holdings(self) -> Holdings:
        return Holdings.of(psutil.Process(self._process.pid))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.terminate()


def signature_for(page: str) -> dict[str, object]:
    """What the page's button would send."""
    form = re.search("""id="sign"[^>]*data-body='(.*?)'""", page)
    if form is None:
        raise DbxError("That page offers nothing to sign.")
    return {**json.loads(form[1]), "name": "Benchmark", "accepts_unchecked": True}
