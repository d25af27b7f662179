"""Writes `requirements.txt` in a wheelhouse, with the version and the hash of each wheel there.

python examples/deploy/pin.py WHEELHOUSE
"""

import hashlib
import sys
from pathlib import Path

if __name__ == "__main__":
    if len(sys.argv) != 2 or not (wheels := sorted(Path(sys.argv[1]).glob("*.whl"))):
        sys.exit("Give a folder of wheels.")
    pins = (
        f"{'=='.join(w.name.split('-')[:2])} --hash=sha256:{hashlib.sha256(w.read_bytes()).hexdigest()}\n"
        for w in wheels
    )
    Path(sys.argv[1], "requirements.txt").write_text("".join(pins), encoding="ascii")
