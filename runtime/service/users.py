"""The users file: who may log in, and the hash of each one's token."""

import hashlib
import os
import secrets
import stat
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.system import flush_names, new_file

_MAX_NAME_LENGTH = 64
"""That of a person's name in DICOM."""
_MAX_FILE_BYTES = 4 << 20
_UNSEEN_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"
"""Unseen too, but Persian and Indian names are spelt with them."""


def token_hash(token: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _checked_name(given: str) -> str:
    name = unicodedata.normalize("NFC", given).strip()
    has_unseen = any(unicodedata.category(letter) in _UNSEEN_CATEGORIES for letter in name if letter not in _JOINERS)
    # DICOM reads a backslash as the start of another name.
    if has_unseen or "\\" in name or len(name) > _MAX_NAME_LENGTH or not any(map(str.isalnum, name)):
        raise InputError(
            f"{given[:80]!r} cannot be a user's name. Give up to {_MAX_NAME_LENGTH} characters, "
            "with a letter or digit, and with no backslash or control character."
        )
    return name


def _plain(name: str) -> str:
    """Names that a reader would take for one person's have the same."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(letter for letter in letters if not letter.isspace() and letter not in _JOINERS)


class _User(BaseModel, extra="forbid"):
    name: Annotated[str, AfterValidator(_checked_name)]
    token_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _Contents(BaseModel, extra="forbid"):
    format: Literal[1]
    users: list[_User]


class UsersFile:
    """It is read at each question, so that a running service knows of a change at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text: bytes | None = None
        self._users: list[_User] = []

    def name_of(self, hashed_token: str) -> str | None:
        return next((user.name for user in self._read() if user.token_sha256 == hashed_token), None)

    def check(self) -> None:
        """Refuse a file that a service cannot start with."""
        if not self._read():
            raise InputError(f"{self.path} names no user. {self._how_to_add}")
        if sys.platform != "win32" and self.path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise InputError(f"Other accounts can change {self.path}, and so let themselves in. Run `chmod 600` on it.")

    def add(self, name: str) -> str:
        """Returns the new user's token, which is kept nowhere."""
        name = _checked_name(name)
        # With no dash in it, a double click selects all of it.
        token = secrets.token_hex(32)
        with self._changing() as users:
            for user in users:
                if _plain(user.name) == _plain(name):
                    raise InputError(
                        f"{user.name} is in {self.path} already. For a new token, use --remove-user first. "
                        "Another person needs another name."
                    )
            users.append(_User(name=name, token_sha256=token_hash(token)))
        return token

    def remove(self, name: str) -> None:
        names = [user.name for user in self._read()]
        if _plain(name) not in map(_plain, names):
            raise InputError(f"{self.path} has no user {name!r}. It names {', '.join(names) or 'nobody'}.")
        with self._changing() as users:
            users[:] = [user for user in users if _plain(user.name) != _plain(name)]

    @property
    def _how_to_add(self) -> str:
        return f"Add each person with `dbx-serve --users {self.path} --add-user NAME`."

    def _read(self) -> list[_User]:
        try:
            with self.path.open("rb") as file:
                text = file.read(_MAX_FILE_BYTES)
        except FileNotFoundError as error:
            raise InputError(f"There is no users file {self.path}. {self._how_to_add}") from error
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be read ({error.strerror}). It must belong to the account that runs dbx-serve."
            ) from error
        if text != self._text:
            self._users = self._parse(text)
            self._text = text
        return self._users

    def _parse(self, text: bytes) -> list[_User]:
        if not text.strip():
            return []
        try:
            return _Contents.model_validate_json(text.decode("utf-8-sig")).users
        except (ValidationError, UnicodeDecodeError, InputError):
            # Not chained: the cause would quote the file, which by mistake may be one with a secret.
            raise InputError(
                f"{self.path} is damaged, or is no users file of this release. "
                "Restore it, or add each person to a new file with --add-user."
            ) from None

    @contextmanager
    def _changing(self) -> Iterator[list[_User]]:
        path = self.path.resolve()
        lock = path.with_name(f".{path.name}.lock")
        # Otherwise an addition could bring back a user who is removed at that moment.
        with FileLock(lock):
            _give_to_owner_of(path, lock)
            users = list(self._read()) if path.exists() else []
            yield users
            with new_file(path) as scratch:
                scratch.touch(0o600, exist_ok=False)
                scratch.write_text(_Contents(format=1, users=users).model_dump_json(indent=2) + "\n", encoding="utf-8")
                _give_to_owner_of(path, scratch)
            flush_names(path.parent)


def _give_to_owner_of(users_file: Path, made: Path) -> None:
    """After `sudo`, the service's own account must still be able to use its files."""
    if sys.platform != "win32" and os.geteuid() == 0 and users_file.exists():
        facts = users_file.stat()
        os.chown(made, facts.st_uid, facts.st_gid, follow_symlinks=False)
