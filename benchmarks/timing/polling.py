"""Takes readings on a thread of its own while some work runs."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def polling(read: Callable[[], object], every_s: float) -> Iterator[None]:
    """What `read` has raised is raised when the block ends."""
    stop = threading.Event()

    def poll() -> None:
        while not stop.wait(every_s):
            read()

    with ThreadPoolExecutor(1) as thread:
        polled = thread.submit(poll)
        try:
            yield
        finally:
            stop.set()
        polled.result()
