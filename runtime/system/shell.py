"""Commands that a message suggests."""

import os
import shlex
import subprocess
from collections.abc import Iterable


def command_line(words: Iterable[object]) -> str:
    """Quoted for this system's shell."""
    texts = list(map(str, words))
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
