"""Writes files and folders so that a reader sees the old one or the new one, never a part."""

import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from dbx_edge.runtime.errors import OutputError

_PAUSES_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def cache_folder() -> Path:
    """The per-user cache, which is safe to delete."""
    return Path(os.environ.get("DBX_EDGE_CACHE") or platformdirs.user_cache_path("dbx-edge", appauthor=False))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(f"{folder} already exists. Choose another name with -o, or delete it first.")


def move(source: Path, target: Path) -> None:
    """Tried again for some seconds: on Windows, a virus scanner holds each new file for a moment."""
    for pause_s in _PAUSES_S:
        try:
            source.replace(target)
        except PermissionError:
            time.sleep(pause_s)
        else:
            return
    source.replace(target)


def flush_to_disk(*files: Path) -> None:
    for file in files:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())


def flush_names(*folders: Path) -> None:
    """So that a rename in them outlasts a power cut. Windows cannot open a folder, and some shares refuse this."""
    for folder in folders:
        with suppress(OSError):
            handle = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    scratch = _scratch_beside(path)
    try:
        yield scratch
        flush_to_disk(scratch)
        move(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with new_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` if the block succeeds. Never replaces anything."""
    check_vacant(path)
    path = path.resolve()
    # Under a name that `remove_leftovers` passes by, since it may come to hold hours of work.
    scratch = _scratch_beside(path).with_suffix(".new")
    scratch.mkdir()
    try:
        yield scratch
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    try:
        if path.exists():
            path.rmdir()
        move(scratch, path)
    except OSError as error:
        raise OutputError(
            f"The work is done, but could not be named {path} ({error.strerror}). It is in {scratch}: rename that."
        ) from error


def remove_leftovers(folder: Path) -> None:
    """Delete the scratch files that a killed process left in a folder that is now ours alone."""
    for leftover in folder.glob(".partial-" + "[0-9a-f]" * 8):
        if leftover.is_file():
            leftover.unlink(missing_ok=True)
        else:
            shutil.rmtree(leftover, ignore_errors=True)


def scratch_in(folder: Path) -> Path:
    return folder / f".partial-{secrets.token_hex(4)}"


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return scratch_in(path.parent)
