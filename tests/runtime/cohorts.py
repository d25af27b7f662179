"""A folder of small slides, and `dbx-run` as a child process."""

import csv
import json
import math
import queue
import subprocess
import sys
import threading

import psutil
import tifffile

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.patients import Matcher, case_of
from tests.samples import save_tiff

PATIENCE_S = 120


def work_out(table, slides):
    matched = zip(table.patients, Matcher().slides_by_patient(table, slides), strict=True)
    return [case_of(patient, own, table.has_in_situ) for patient, own in matched]


def save_cohort(folder, count, repeats=(1, 1)):
    folder.mkdir(parents=True)
    for index in range(count):
        pixels = Phantom(index, even_cellularity=10 * index).render((0, 0), (512, 256), 0.5)
        file = save_tiff(folder / f"s{index}.tif", pixels)
        if repeats != (1, 1):
            _repeat(file, repeats)
    return folder


def _repeat(file, repeats):
    """One row of tiles, down and across. The directory lists each many times, so the file stays small."""
    with tifffile.TiffFile(file, mode="r+b") as tiff:
        tags = tiff.pages.first.tags
        for name, times in zip(("ImageLength", "ImageWidth"), repeats, strict=True):
            tags[name].overwrite(tags[name].value * times)
        for name in ("TileOffsets", "TileByteCounts"):
            tags[name].overwrite(tags[name].value * math.prod(repeats))


def rows(out):
    with (out / "slides.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(out):
    """Every file of an output folder, less the timings and what the folder keeps for itself."""
    files = out.rglob("*")
    found = {
        file.relative_to(out).as_posix(): file.read_bytes()
        for file in files
        if file.is_file() and not file.name.startswith(".dbx-edge")
    }
    return {
        name: json.loads(data) | {"timings": None} if name.endswith(".json") else data for name, data in found.items()
    }


class Child:
    """Reads `--events` as a host program would."""

    def __init__(self, *arguments, prefix=(), **options):
        # A shell makes its background jobs ignore Ctrl-C, and their children inherit that.
        code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        code += "from dbx_edge.runtime.cli import main; main()"
        command = [*prefix, sys.executable, "-c", code, "--device", "cpu", "--events", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self.events = []
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(None)

    def until(self, kind):
        while line := self._lines.get(timeout=PATIENCE_S):
            self.events.append(json.loads(line))
            if self.events[-1]["event"] == kind:
                return self.events[-1]
        raise AssertionError(f"dbx-run ended before a {kind} event: {self.events}")

    def of(self, kind):
        return [event for event in self.events if event["event"] == kind]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.terminate()
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
