"""Spreads slides over a Ray cluster whose nodes all see the slides, the bundle and the output at the same paths."""

import dataclasses
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest import mock

from dbx_edge.runtime import extras
from dbx_edge.runtime.bundle import anchored
from dbx_edge.runtime.cohort.jobs import Job, Outcome
from dbx_edge.runtime.cohort.run import POLL_SECONDS
from dbx_edge.runtime.cohort.worker import Settings, SlideWorker
from dbx_edge.runtime.errors import BackendError, DbxError
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.slides.files import SlideFiles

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
    """Ray starts its dashboard process even when told not to, and that probes cloud metadata addresses."""
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


class _Notes(Reporter):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        self.notes.append(message)


class _Remote:
    """The actor. It returns our errors as values, which Ray would wrap if they were raised."""

    def load(self, settings: Settings) -> list[str] | DbxError:
        reporter = _Notes()
        try:
            self._worker = SlideWorker(settings, reporter)
        except DbxError as error:
            return error
        return reporter.notes

    def process(self, job: Job) -> Outcome | DbxError:
        try:
            return self._worker.process(job)
        except DbxError as error:
            return error


@dataclass
class _Seat:
    actor: Any
    cpus: int
    call: Any
    """The load or the job that it is busy with."""
    job: Job | None = None
    deaths: int = 0
    """How many workers in a row have died here while loading."""


class RayPool:
    def __init__(self, address: str, settings: Settings, reporter: Reporter) -> None:
        self._ray, self._reporter = load_ray(address == LOCAL), reporter
        self._seats: list[_Seat] = []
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
                model=settings.model and anchored(settings.model),
                screen=settings.screen and settings.screen.absolute(),
                request=request,
            )
            self._seats = [self._new_seat(cpus) for node in nodes for cpus in self._shares(node)]
            if not self._seats:
                raise BackendError(f"The Ray cluster at {address} has no CPUs to give. Start a worker node.")
            reporter.note(f"Ray has {len(nodes)} node(s): starting {len(self._seats)} worker(s).")
            self._last_alive = time.monotonic()
            while not self.has_room:
                self.collect()
        except BaseException:
            self.close()
            raise

    @property
    def has_room(self) -> bool:
        return any(seat.call is None for seat in self._seats)

    def start(self, job: Job) -> None:
        seat = next(seat for seat in self._seats if seat.call is None)
        members = tuple(member.absolute() for member in job.slide.members)
        sent = dataclasses.replace(job, slide=SlideFiles(members[0], members), folder=job.folder.absolute())
        seat.job, seat.call = job, seat.actor.process.remote(sent)

    def collect(self) -> list[Outcome]:
        calls = [seat.call for seat in self._seats if seat.call is not None]
        if not calls:
            time.sleep(POLL_SECONDS)
        ended = self._ray.wait(calls, timeout=POLL_SECONDS)[0] if calls else []
        outcomes = [self._end_call(seat) for seat in list(self._seats) if seat.call in ended]
        while self._retries and self.has_room:
            self.start(self._retries.popleft())
        if any(seat.call is None or seat.job for seat in self._seats):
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

    def _new_seat(self, cpus: int, deaths: int = 0) -> _Seat:
        actor = self._ray.remote(_Remote).options(num_cpus=cpus, num_gpus=int(self._on_gpus)).remote()
        request = dataclasses.replace(self._settings.request, threads=max(1, cpus))
        return _Seat(actor, cpus, actor.load.remote(dataclasses.replace(self._settings, request=request)), None, deaths)

    def _end_call(self, seat: _Seat) -> Outcome | None:
        job, call = seat.job, seat.call
        seat.job = seat.call = None
        try:
            answer = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            return self._replace(seat, job, str(error).strip().splitlines()[0])
        if isinstance(answer, DbxError):
            raise answer
        if job is not None:
            self._attempts.pop(job, None)
            outcome: Outcome = dataclasses.replace(answer, job=job)
            return outcome
        seat.deaths = 0
        for note in answer:
            if note not in self._told:
                self._told.add(note)
                self._reporter.note(note)
        return None

    def _replace(self, seat: _Seat, job: Job | None, cause: str) -> Outcome | None:
        """Start another worker in a dead one's place, and give its slide to whichever is free first."""
        if seat.deaths + 1 >= _ATTEMPTS:
            raise BackendError(f"Ray workers keep dying as they load ({cause}). Install dbx-edge on every node.")
        self._ray.kill(seat.actor)
        self._seats[self._seats.index(seat)] = self._new_seat(seat.cpus, seat.deaths + (job is None))
        if job is None:
            return None
        self._attempts[job] += 1
        if self._attempts[job] < _ATTEMPTS:
            self._reporter.note(f"A Ray worker died with {job.slide.path.name}, which will be tried again.")
            self._retries.append(job)
            return None
        del self._attempts[job]
        return Outcome(job, "failed", cause=f"{_ATTEMPTS} workers died on {job.slide.path.name}. Check that file.")
