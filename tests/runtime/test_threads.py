"""`threads` holds all the work to so many cores. The tests count who works at once, and time nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime import Analyzer
from dbx_edge.runtime.execution.backends.openvino import OpenVinoBackend
from dbx_edge.runtime.kinds.points import Points
from dbx_edge.runtime.results import result_folder
from dbx_edge.runtime.slides import examination
from dbx_edge.runtime.system import Cores
from tests.samples import save_tiff


@pytest.fixture(autouse=True)
def _eight_cores(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 8)


class Workers:
    """Each piece of work lingers until another joins it, or for a moment."""

    def __init__(self):
        self.most = 0
        self._now = 0
        self._changed = threading.Condition()

    def counting(self, work):
        def counted(*arguments):
            with self._changed:
                self._now += 1
                self.most = max(self.most, self._now)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self.most > 1, 0.02)
            try:
                return work(*arguments)
            finally:
                with self._changed:
                    self._now -= 1

        return counted


def test_one_thread_reads_scores_and_saves_in_turn_and_gives_the_same_result(tmp_path, monkeypatch):
    pixels = np.tile(Phantom(even_cellularity=50).render((0, 0), (512, 512), 0.5), (4, 4, 1))
    slide = save_tiff(tmp_path / "a.tif", pixels)
    most = {}
    for threads in (None, 1):
        workers = Workers()
        with Analyzer(device="cpu", threads=threads, audit=False) as analyzer, monkeypatch.context() as patch:
            for owner, name in ((examination, "see"), (OpenVinoBackend, "_infer"), (Points, "write")):
                patch.setattr(owner, name, workers.counting(getattr(owner, name)))
            patch.setattr(result_folder, "write_report", workers.counting(result_folder.write_report))
            analyzer.analyze(slide).save(tmp_path / str(threads))
            with analyzer.scan((2048, 2048), 0.5) as scan:
                scan.push(pixels, 0, 0)
        most[threads] = workers.most
    assert most[None] > most[1] == 1
    assert (tmp_path / "1/cells.csv").read_bytes() == (tmp_path / "None/cells.csv").read_bytes()


def test_a_waiting_reader_goes_before_a_waiting_model():
    cores = Cores(1)
    order = []

    def work(turn, name):
        with turn():
            order.append(name)

    with ThreadPoolExecutor(2) as pool, cores.one():
        pool.submit(work, cores.all, "model")
        pool.submit(work, cores.one, "reader")
        while not cores._wanted_singly:
            threading.Event().wait(0.001)
    assert order == ["reader", "model"]
