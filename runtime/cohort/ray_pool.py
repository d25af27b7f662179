"""Spreads slides over a Ray cluster whose nodes all see the slides, the bundle and the output at the same paths."""

import dataclasses
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from dbx_edge.runtime.bundle import anchored
from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.cohort.run import POLL_SECONDS
from dbx_edge.runtime.cohort.settings import Settings
from dbx_edge.runtime.cohort.worker import SlideWorker
from dbx_edge.runtime.errors import BackendError, DbxError
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.slides import SlideFiles
from dbx_edge.runtime.system import extras

LOCAL = "local"
CPUS_PER_WORKER = 4
_ATTEMPTS = 3
_PATIENCE_SECONDS = 600


def load_ray(local: bool) -> ModuleType:
    if local:
        # Read at import. Otherwise Ray swaps a loopback address for the machine's own.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    return extras.load("ray", "ray")


@contextmanager
def without_dashboard() -> Iterator[None]:
    """Ray 2.61 starts its dashboard process even with `include_dashboard=False`, and no public setting stops it.

    That process asks cloud metadata addresses where it runs before it reads the usage statistics' opt-out.
    """
    from unittest import mock  # It brings asyncio, which every other run can do without.

    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


class _Remote(Reporter):
    """The actor. A call returns its notices with its answer, and our errors as values, which Ray would wrap."""

    _worker: SlideWorker
    _notices: list[str]

    def note(self, message: str) -> None:
        self._notices.append(message)

    def load(self, settings: Settings) -> tuple[list[str], object]:
        return self._answer(lambda: setattr(self, "_worker", SlideWorker(settings, settings.load(self), self)))

    def process(self, job: Job) -> tuple[list[str], object]:
        return self._answer(lambda: self._worker.process(job))

    def _answer(self, work: Callable[[], object]) -> tuple[list[str], object]:
        self._notices = []
        try:
            return self._notices, work()
        except DbxError as error:
            return self._notices, error


@dataclass
class _WorkerSlot:
    actor: Any
    cpus: int
    call: Any
    """The load or the job that it is busy with."""
    job: Job | None = None
    deaths: int = 0
    """How many workers in a row have died here while loading."""


class RayPool:
    def __init__(self, address: str, settings: Settings, reporter: Reporter) -> None:
        self._ray = load_ray(address == LOCAL)
        self._reporter = reporter
        self._slots: list[_WorkerSlot] = []
        self._retries: deque[Job] = deque()
        self._attempts: Counter[Job] = Counter()
        self._told: set[str] = set()
        self._connect(address)
        try:
            nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
            request = settings.request
            self._on_gpus = not request.wants_cpu and any(node.get("GPU") for node in nodes)
            # Ray shows each worker only its own card.
            device = "cuda:0" if request.device.startswith("cuda") else request.device
            if request.device == "auto" and not self._on_gpus:
                device = "cpu"
            request = dataclasses.replace(request, device=device)
            self._settings = dataclasses.replace(
                settings,
                models=tuple(model and anchored(model) for model in settings.models),
                screen=settings.screen and settings.screen.absolute(),
                request=request,
            )
            self._slots = [self._new_slot(cpus) for node in nodes for cpus in self._shares(node)]
            if not self._slots:
                raise BackendError(f"The Ray cluster at {address} has no CPUs to give. Start a worker node.")
            reporter.note(
                Notice("ray-started", f"Ray has {len(nodes)} node(s): starting {len(self._slots)} worker(s).")
            )
            self._last_alive = time.monotonic()
            while not self.has_room:
                self.collect()
        except BaseException:
            self.close()
            raise

    @property
    def has_room(self) -> bool:
        return any(slot.call is None for slot in self._slots)

    def start(self, job: Job) -> None:
        slot = next(slot for slot in self._slots if slot.call is None)
        members = tuple(member.absolute() for member in job.slide.members)
        sent = dataclasses.replace(
            job, slide=SlideFiles(members[0], members, job.slide.scene), folder=job.folder.absolute()
        )
        slot.job = job
        slot.call = slot.actor.process.remote(sent)

    def collect(self) -> list[Outcome]:
        calls = [slot.call for slot in self._slots if slot.call is not None]
        if not calls:
            time.sleep(POLL_SECONDS)
        ended = self._ray.wait(calls, timeout=POLL_SECONDS)[0] if calls else []
        outcomes = [self._end_call(slot) for slot in list(self._slots) if slot.call in ended]
        while self._retries and self.has_room:
            self.start(self._retries.popleft())
        if any(slot.call is None or slot.job for slot in self._slots):
            self._last_alive = time.monotonic()
        elif not any(node["Alive"] for node in self._ray.nodes()):
            raise BackendError("Every Ray node has died. Check their memory and logs, and run again.")
        elif time.monotonic() - self._last_alive > _PATIENCE_SECONDS:
            raise BackendError("No Ray worker has been available for ten minutes. Check `ray status`, and run again.")
        return [outcome for outcome in outcomes if outcome]

    def close(self) -> None:
        self._ray.shutdown()

    def _connect(self, address: str) -> None:
        quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
        try:
            if address == LOCAL:
                with without_dashboard():
                    # Only paths and summaries pass through Ray, so its object store can be the smallest.
                    self._ray.init(LOCAL, _node_ip_address="127.0.0.1", object_store_memory=80 << 20, **quiet)
            else:
                self._ray.init(address, **quiet)
        except (OSError, ValueError, RuntimeError) as error:
            raise BackendError(
                f"Ray cannot be reached at {address} ({str(error).strip().splitlines()[0]}). Give the head node's "
                "HOST:PORT, or end the command with --ray to start Ray here."
            ) from error

    def _shares(self, node: dict[str, float]) -> list[int]:
        """The CPUs of each worker that a node gets."""
        cpus = int(node.get("CPU", 0))
        count = int(node.get("GPU", 0)) if self._on_gpus else min(cpus, max(1, cpus // CPUS_PER_WORKER))
        return [cpus // count] * count if count else []

    def _new_slot(self, cpus: int, deaths: int = 0) -> _WorkerSlot:
        actor = self._ray.remote(_Remote).options(num_cpus=cpus, num_gpus=int(self._on_gpus)).remote()
        request = dataclasses.replace(self._settings.request, threads=max(1, cpus))
        return _WorkerSlot(
            actor, cpus, actor.load.remote(dataclasses.replace(self._settings, request=request)), None, deaths
        )

    def _end_call(self, slot: _WorkerSlot) -> Outcome | None:
        job = slot.job
        call = slot.call
        slot.job = slot.call = None
        try:
            notices, answer = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            return self._replace(slot, job, str(error).strip().splitlines()[0])
        for notice in notices:
            # Every worker says the same as it loads.
            if job or notice not in self._told:
                self._reporter.note(notice)
        if isinstance(answer, DbxError):
            raise answer
        if job is not None:
            self._attempts.pop(job, None)
            outcome: Outcome = dataclasses.replace(answer, job=job)
            return outcome
        slot.deaths = 0
        self._told.update(notices)
        return None

    def _replace(self, slot: _WorkerSlot, job: Job | None, cause: str) -> Outcome | None:
        """Start another worker in a dead one's place, and give its slide to whichever is free first."""
        if slot.deaths + 1 >= _ATTEMPTS:
            raise BackendError(f"Ray workers keep dying as they load ({cause}). Install dbx-edge on every node.")
        self._ray.kill(slot.actor)
        self._slots[self._slots.index(slot)] = self._new_slot(slot.cpus, slot.deaths + (job is None))
        if job is None:
            return None
        self._attempts[job] += 1
        if self._attempts[job] < _ATTEMPTS:
            self._reporter.note(
                Notice("worker-died", f"A Ray worker died with {job.slide.path.name}, which will be tried again.")
            )
            self._retries.append(job)
            return None
        del self._attempts[job]
        return Outcome(job, "failed", cause=f"{_ATTEMPTS} workers died on {job.slide.path.name}. Check that file.")
