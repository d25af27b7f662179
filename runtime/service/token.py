"""The scanner's token. Where there are no users, it is the only one."""

import os
import re
import secrets
from pathlib import Path

from dbx_edge.runtime.errors import InputError


def read_token(file: Path | None) -> str:
    """A new one, or the one in `file`. A file that is not there yet is made, for its owner alone to read."""
    token = secrets.token_urlsafe(32)
    if file is None:
        return token
    if not file.exists():
        with open(file, "x", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as new:
            new.write(token + "\n")
    token = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[A-Za-z0-9._~+/=-]{16,256}", token):
        raise InputError(
            f"{file} must hold one token of 16 to 256 letters, digits and dashes, as UTF-8. Delete it to get a new one."
        )
    return token
