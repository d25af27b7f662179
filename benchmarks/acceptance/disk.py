"""Checks that the output disk takes files, fast enough, and has room."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dbx_edge.benchmarks.acceptance.records import CheckFailedError
from dbx_edge.runtime.system import new_file, scratch_in

LEAST_FREE_MB = 1000
LEAST_SECTIONS = 10
LEAST_MB_PER_S = 10
TRIAL_MB = 64


@contextmanager
def scratch_folder(out: Path) -> Iterator[Path]:
    """A new folder in `out`. It goes afterwards, as does any folder that was made for it."""
    out = out.resolve()
    missing = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Not mkdtemp: on Windows it tries name after name in a folder that it may not write to.
        scratch = scratch_in(out)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    finally:
        for folder in missing:
            with suppress(OSError):
                folder.rmdir()


def check_disk(out: Path, section_mb: float | None) -> str:
    """`section_mb` is the size of a section's results, if that is known."""
    try:
        with scratch_folder(out) as scratch:
            free_mb = shutil.disk_usage(scratch).free / 1e6
            needed_mb = max(LEAST_FREE_MB, LEAST_SECTIONS * (section_mb or 0))
            if free_mb < needed_mb:
                raise CheckFailedError(
                    f"{out.absolute()} has {free_mb:,.0f} MB free, and needs {needed_mb:,.0f}. "
                    "Make room, or give -o another disk."
                )
            mb_per_s = TRIAL_MB / _time_writing(scratch / "trial")
    except OSError as error:
        raise CheckFailedError(
            f"{out.absolute()} cannot be written to ({error.strerror}). Give -o a folder that this account can use."
        ) from error
    room = f", which holds about {free_mb / section_mb:,.0f} sections' results" if section_mb else ""
    found = (
        f"{out.absolute()} has {free_mb / 1e3:,.1f} GB free{room}. "
        f"It writes {mb_per_s:,.0f} MB a second, and must write {LEAST_MB_PER_S}."
    )
    if mb_per_s < LEAST_MB_PER_S:
        raise CheckFailedError(f"{found} Give -o a faster disk.")
    return found


def _time_writing(file: Path) -> float:
    """As a result is written: flushed to the disk, and then renamed. Random bytes defeat a disk's compression."""
    content = os.urandom(TRIAL_MB * 10**6)
    started = time.perf_counter()
    with new_file(file) as scratch:
        scratch.write_bytes(content)
    seconds = time.perf_counter() - started
    if file.read_bytes() != content:
        raise CheckFailedError("A file did not read back as it was written. Replace the output disk.")
    file.unlink()
    return seconds
