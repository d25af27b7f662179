"""The card itself: memory, streams, events, contexts, and the faults that a test injects."""

import ctypes
import itertools
import random
import sys
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

GIB = 2**30


@dataclass
class Card:
    name: str = "NVIDIA GeForce RTX 3060"
    memory: int = 12 * GIB
    capability: tuple = (8, 6)
    bus_id: str = "0000:01:00.0"
    milliwatts: int | None = 150_000


class Misuse(AssertionError):
    """Something that a real card would answer with a crash or with silent corruption."""


@dataclass
class Step:
    run: object = None
    after: object = None
    """An event's record that must have been reached first."""
    cost_ms: float = 0
    reached_at: float | None = None
    label: str = ""


@dataclass
class Machine:
    cards: list = field(default_factory=lambda: [Card()])
    seed: int = 0
    cuda_version: int = 13_000
    spare_bytes: int = 8 * GIB
    reports_free_memory: bool = True
    desktop_bytes: int = 300_000_000
    fail_at: int | None = None
    """The number of the call that is to fail."""
    skipped_wait: tuple | None = None
    """The line of the product whose waits are to be ignored."""

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.memory, self.pinned, self.streams, self.events = {}, {}, {}, {}
        self.objects, self.retained = Counter(), Counter()
        self.calls, self.waits, self.trace, self.misuses = [], set(), [], []
        self.failed_call, self.clock_ms = None, 0.0
        self._handles, self._freed, self._thread = itertools.count(1000), [], threading.local()

    @property
    def contexts(self):
        return self._thread.__dict__.setdefault("stack", [])

    def require(self, condition, problem):
        if not condition:
            # Kept as well as raised, so that no `except` can hide it.
            self.misuses.append(problem)
            raise Misuse(problem)

    def enter(self, name, needs_context=True):
        """Note a call, and say whether it is to fail."""
        self.require(self.contexts or not needs_context, f"{name} was called with no context")
        self.calls.append(name)
        if len(self.calls) - 1 == self.fail_at:
            self.failed_call = name
            return True
        return False

    def leftovers(self):
        held = {"memory": self.memory, "pinned": self.pinned, "streams": self.streams, "events": self.events}
        held |= {"objects": +self.objects, "retained": +self.retained, "contexts": self.contexts}
        return {kind: len(items) for kind, items in held.items() if items}

    def new_handle(self):
        return next(self._handles)

    @property
    def used_bytes(self):
        return sum(block.nbytes for block in self.memory.values())

    def allocate(self, pool, size):
        # All ones is NaN as float32, so a value that was never written shows.
        block = np.full(size, 0xFF, np.uint8)
        pool[block.ctypes.data] = block
        return block.ctypes.data

    def release(self, pool, address):
        self.require(address in pool, "memory was freed twice, or never allocated")
        self.require(not any(self.streams.values()), "memory was freed while a stream had work queued")
        # Still mapped, so that a late use reads rubbish and does not crash the tests.
        self._freed.append(pool.pop(address))
        self._freed[-1][:] = 0xFF

    def view(self, pool, address, size):
        self.require(address in pool and size <= pool[address].nbytes, "a copy or kernel left its buffer")
        return pool[address][:size]

    def queue(self, stream, step):
        self.require(stream in self.streams, "work was queued on a stream that does not exist")
        self.streams[stream].append(step)
        self.trace.append(step.label)
        return step

    def queue_copy(self, stream, label, target, source):
        def copy():
            ctypes.memmove(self.view(*target).ctypes.data, self.view(*source).ctypes.data, source[2])

        self.view(*target), self.view(*source)
        self.queue(stream, Step(copy, cost_ms=source[2] * 1e-6, label=label))

    def heeds_wait(self):
        """Note which line outside the CUDA module asks to wait."""
        frame = sys._getframe()
        while any(part in frame.f_code.co_filename for part in ("stand_in", "cuda_bindings.py")):
            frame = frame.f_back
        site = (frame.f_code.co_name, frame.f_lineno)
        self.waits.add(site)
        return site != self.skipped_wait

    def run_until(self, done):
        """Streams move only while the host waits, and in any order that their events allow."""
        self.trace.append("host waits")
        while not done():
            heads = [s for s in self.streams.values() if s and (not s[0].after or s[0].after.reached_at is not None)]
            self.require(heads, "the host waits for work that can never run")
            step = self.random.choice(heads).popleft()
            if step.run:
                step.run()
            self.clock_ms += step.cost_ms
            step.reached_at = self.clock_ms

    def new_stream(self):
        self.streams[handle := self.new_handle()] = deque()
        return handle
