"""Who is at work."""

import getpass
from dataclasses import dataclass

from starlette.requests import Request


@dataclass(frozen=True)
class Person:
    name: str
    has_own_token: bool
    """Otherwise the name is only that of the account which runs the service."""


def person_of(request: Request) -> Person:
    """For a request that changes or signs something."""
    return Person(getpass.getuser(), has_own_token=False)
