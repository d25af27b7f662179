"""Checks the model's files against its manifest, and the program's against its wheel."""

import base64
from importlib import metadata
from pathlib import Path

from dbx_edge.benchmarks.acceptance.records import CheckFailedError
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.progress import some
from dbx_edge.runtime.system import sha256


def check_hashes(bundle: Bundle) -> str:
    bundle.verify(bundle.manifest.files)
    of_model = f"All {len(bundle.manifest.files)} files of the model have their SHA-256."
    installed = _installed_hashes()
    if not installed:
        return f"{of_model} dbx-edge runs from a source folder, which has no hashes."
    changed = [file.name for file, digest in installed.items() if not file.is_file() or sha256(file) != digest]
    if changed:
        raise CheckFailedError(f"Files of dbx-edge differ from its wheel's: {some(changed)}. Install it again.")
    return f"{of_model} So have all {len(installed)} of dbx-edge."


def _installed_hashes() -> dict[Path, str]:
    """From the wheel's record itself, since `Distribution.files` leaves out the files that are missing."""
    package = metadata.distribution("dbx-edge")
    hashes = {}
    for line in (package.read_text("RECORD") or "").splitlines():
        name, is_hashed, rest = line.partition(",sha256=")
        if is_hashed and name.startswith("dbx_edge/"):
            digest = rest.partition(",")[0]
            hashes[Path(str(package.locate_file(name)))] = base64.urlsafe_b64decode(f"{digest}=").hex()
    return hashes
