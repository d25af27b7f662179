"""Kills dbx-serve while people edit, enter and sign, and looks for all that it had acknowledged.

python -m figures.kills
"""

import csv
import http.client
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import click
from PIL import Image

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.cli import HELP_OPTIONS, command
from dbx_edge.runtime.results import CASES, TABLE, History, ResultFolder
from figures.served import Served, signature_for

_SIGNED_EACH_TIME = 4
_SIDE_PX = 768


class Acknowledged:
    """What each of three people has been told is saved. They work until the service dies."""

    def __init__(self, patients: int) -> None:
        self.edits = 0
        self.entries = 0
        self.signed: list[int] = []
        self._unsigned = list(range(2, patients))

    def edit(self, served: Served) -> None:
        x, y = (random.uniform(0, _SIDE_PX - 20) for _ in range(2))
        stroke = {"tool": "in-situ", "points": [[x, y], [x + 20, y], [x + 20, y + 20], [x, y + 20]]}
        served.text("POST", "/S0.png/edits", json.dumps({"stroke": stroke}).encode())
        self.edits += 1

    def enter(self, served: Served) -> None:
        entry = {"patient": "P1", "column": "bed_diameter_1_mm", "text": f"{20 + (self.entries + 1) / 100:.2f}"}
        served.text("POST", "/entries", json.dumps(entry).encode())
        self.entries += 1

    def sign(self, served: Served) -> None:
        time.sleep(0.25)
        if self._unsigned:
            patient = self._unsigned.pop()
            page = served.text("GET", f"/patients/P{patient}.html")
            served.text("POST", "/signatures", json.dumps(signature_for(page)).encode())
            self.signed.append(patient)

    def losses(self, out: Path) -> Iterator[str]:
        """After a restart."""
        cases = _rows(out / CASES)
        slides = _rows(out / TABLE)
        summary = ResultFolder(out / "S0.png").read()
        steps = Counter(step.action for step in History(out).steps if step.person)
        if (summary.corrections.areas if summary and summary.corrections else 0) < self.edits:
            yield "an edit"
        if float(cases["P1"]["bed_diameter_1_mm"]) < round(20 + self.entries / 100, 2):
            yield "an entry"
        if steps["edit"] < self.edits or steps["entry"] < self.entries:
            yield "a line of the history"
        for patient in self.signed:
            has_signed_report = b"Signed by" in (out / f"S{patient}.png/report.html").read_bytes()
            reviews = {cases[f"P{patient}"]["review"], slides[f"S{patient}.png"]["review"]}
            if reviews != {"signed"} or not has_signed_report:
                yield f"the signature of P{patient}"


def _rows(table: Path) -> dict[str, dict[str, str]]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        return {next(iter(row.values())): row for row in csv.DictReader(file)}


def _until_it_dies(act: Callable[[Served], None], served: Served) -> None:
    with suppress(OSError, http.client.HTTPException):
        while served.is_running:
            act(served)


def _make(root: Path, patients: int) -> None:
    (root / "slides").mkdir()
    rows = ["slide,patient,bed_diameter_1_mm,bed_diameter_2_mm,cellularity,positive_nodes"]
    pixels = Phantom(1, even_cellularity=60).render((0, 0), (_SIDE_PX + patients, _SIDE_PX), 0.5)
    for patient in range(patients):
        Image.fromarray(pixels[:, patient : patient + _SIDE_PX]).save(root / f"slides/S{patient}.png", compress_level=0)
        rows.append(f"S{patient},P{patient},20,15,30,0")
    (root / "patients.csv").write_text("\n".join(rows), encoding="utf-8")
    options = ["--mpp", "0.5", "-o", str(root / "results"), "--patients", str(root / "patients.csv")]
    subprocess.run(
        [sys.executable, "-m", "dbx_edge.runtime", root / "slides", *options], check=True, capture_output=True
    )


@click.command(context_settings=HELP_OPTIONS | {"show_default": True}, help=__doc__)
@click.option("--kills", type=click.IntRange(1), default=50)
def main(kills: int) -> None:
    patients = 2 + _SIGNED_EACH_TIME * kills
    people = Acknowledged(patients)
    lost: set[str] = set()
    with command() as reporter, tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        _make(root, patients)
        for done in reporter.track("Starts", range(kills + 1)):
            with Served("-o", root / "results", "--slides", root / "slides") as served, ThreadPoolExecutor() as threads:
                lost.update(people.losses(root / "results"))
                if done < kills:
                    acts = (people.edit, people.enter, people.sign)
                    work = [threads.submit(_until_it_dies, act, served) for act in acts]
                    time.sleep(random.uniform(0.3, 1.5))
                    served.kill()
                    for own in work:
                        own.result()
    counts = f"{people.edits} edits, {people.entries} entries and {len(people.signed)} signatures"
    click.echo(f"{kills} kills, after {counts} were acknowledged. Lost: {', '.join(sorted(lost)) or 'nothing'}.")
    sys.exit(bool(lost))


if __name__ == "__main__":
    main()
