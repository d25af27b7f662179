"""What every command shares: progress on standard error, and one message for an expected failure."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click
from tqdm import tqdm

from dbx_edge.runtime.errors import DbxError
from dbx_edge.runtime.progress import Reporter

HELP_OPTIONS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


class ConsoleReporter(Reporter):
    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None
        self._stage = ""

    def note(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    def advance(self, stage: str, done: int, total: int) -> None:
        if self._bar is None or stage != self._stage:
            self.close()
            # A log file gets a line now and then, where a terminal gets a moving bar.
            interval = 0.2 if sys.stderr.isatty() else 20
            self._bar = tqdm(desc=stage, total=total, unit="", mininterval=interval, miniters=1, ascii=True)
            self._stage = stage
        self._bar.update(done - self._bar.n)
        if done >= total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


@contextmanager
def command() -> Iterator[ConsoleReporter]:
    """Run a command's body. An expected failure becomes one message and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has a narrow encoding, and a slide's name must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    reporter = ConsoleReporter()
    log, to_stderr = logging.getLogger("dbx_edge"), logging.StreamHandler()
    log.addHandler(to_stderr)
    try:
        yield reporter
    except DbxError as error:
        raise click.ClickException(str(error)) from error
    except OSError as error:
        raise click.ClickException(f"{error}. Check the path, its permissions and the free space.") from error
    finally:
        log.removeHandler(to_stderr)
        reporter.close()
