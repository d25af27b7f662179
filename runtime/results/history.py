"""`history.jsonl`: who changed or signed what, and when. It is only ever added to."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from dbx_edge.runtime.patients import patient_id
from dbx_edge.runtime.progress import timestamp
from dbx_edge.runtime.results.file_names import HISTORY
from dbx_edge.runtime.results.result_folder import explained
from dbx_edge.runtime.system import flush_names


class Step(BaseModel):
    """One line. It is about a slide or about a patient."""

    model_config = ConfigDict(frozen=True)

    number: int = 0
    time: str = ""
    """The history sets both."""
    person: str | None
    """None for what dbx-edge only noticed."""
    action: str
    slide: str | None = None
    """The name of its result's folder."""
    patient: str | None = None
    text: str
    """What was done, for a reader."""
    takes_back: int | None = None
    """The number of an earlier step."""
    data: dict[str, Any] = {}


class History:
    """Any thread may use it."""

    def __init__(self, out: Path) -> None:
        self._file = out / HISTORY
        self._adding = threading.Lock()
        self._by_number: dict[int, Step] = {}
        self._of_slides: defaultdict[str, list[Step]] = defaultdict(list)
        self._of_patients: defaultdict[str, list[Step]] = defaultdict(list)
        self._taken_back: set[int] = set()
        self._last_number = 0
        self.steps_of_patients = 0
        self.unreadable_lines = 0
        """One that a kill has cut short was never acknowledged, and does not count."""
        with suppress(FileNotFoundError), self._file.open(encoding="utf-8-sig", errors="replace") as lines:
            for line in filter(str.strip, lines):
                try:
                    self._hold(Step.model_validate(json.loads(line)))
                except (ValueError, RecursionError):
                    self.unreadable_lines += line.rstrip().endswith("}")

    def add(self, *steps: Step) -> list[Step]:
        """They are on the disk when it returns them, with their numbers and time."""
        with self._adding, explained(self._file.parent):
            time = timestamp()
            numbered = [
                step.model_copy(update={"number": number, "time": time})
                for number, step in enumerate(steps, self._last_number + 1)
            ]
            # Even if the writing fails, since a part of it may have reached the disk.
            self._last_number += len(steps)
            self._append("".join(json.dumps(step.model_dump(exclude_defaults=True)) + "\n" for step in numbered))
            for step in numbered:
                self._hold(step)
        return numbered

    @property
    def steps(self) -> list[Step]:
        """The oldest first, as in all these lists."""
        return list(self._by_number.values())

    @property
    def slides(self) -> list[str]:
        return list(self._of_slides)

    @property
    def patients(self) -> list[str]:
        """Each as their first step writes the name."""
        return [steps[0].patient or "" for steps in list(self._of_patients.values())]

    def step(self, number: int) -> Step | None:
        return self._by_number.get(number)

    def of_slide(self, folder: str) -> Sequence[Step]:
        return self._of_slides.get(folder, ())

    def of_patient(self, name: str) -> Sequence[Step]:
        return self._of_patients.get(patient_id(name), ())

    def is_taken_back(self, step: Step) -> bool:
        return step.number in self._taken_back

    def _append(self, lines: str) -> None:
        size = self._file.stat().st_size if self._file.exists() else 0
        try:
            with self._file.open("ab+") as file:
                file.seek(max(0, size - 1))
                is_cut_short = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * is_cut_short + lines.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            # What was refused must not come to count at the next start.
            with suppress(OSError):
                if size:
                    os.truncate(self._file, size)
                else:
                    self._file.unlink()
            raise
        if not size:
            flush_names(self._file.parent)

    def _hold(self, step: Step) -> None:
        self._by_number[step.number] = step
        self._last_number = max(self._last_number, step.number)
        if step.slide is not None:
            self._of_slides[step.slide].append(step)
        if step.patient is not None:
            self._of_patients[patient_id(step.patient)].append(step)
            self.steps_of_patients += 1
        if step.takes_back is not None:
            self._taken_back.add(step.takes_back)
