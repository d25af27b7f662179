"""Who is at work, and what each caller may do."""

import getpass
from dataclasses import dataclass

from starlette.requests import Request

from dbx_edge.runtime.service.refusal import RefusalError

READING_METHODS = ("GET", "HEAD")


@dataclass(frozen=True)
class Person:
    name: str
    has_own_token: bool
    """Otherwise the name is only that of the account which runs the service."""


@dataclass(frozen=True)
class Caller:
    """Whom the guard let in."""

    person: Person | None
    """None for the scanner, where there are users."""
    may_scan: bool


def account_holder() -> Person:
    try:
        name = getpass.getuser()
    except (OSError, KeyError, ImportError):
        # A container's account may have only a number. Which error that gives depends on Python's version.
        name = "unnamed account"
    return Person(name, has_own_token=False)


def person_of(request: Request) -> Person:
    """For a request that changes or signs something."""
    person = _caller_of(request).person
    if person is None:
        text = "The scanner's token cannot edit or sign. Log in with your own token."
        raise RefusalError(403, "not-a-person", text)
    return person


def reader_of(request: Request) -> Person | None:
    """For a page. None for the scanner, which may read it and change nothing."""
    return _caller_of(request).person


async def let_only_people_change(request: Request) -> None:
    if request.method not in READING_METHODS:
        person_of(request)


async def let_only_the_scanner_in(request: Request) -> None:
    if not _caller_of(request).may_scan:
        text = "Scans need the scanner's token, which dbx-serve prints and keeps in its --token-file."
        raise RefusalError(403, "not-the-scanner", text)


def _caller_of(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller
