"""`dbx-serve --watch --patients` without a process, and at a quicker pace."""

from contextlib import ExitStack, closing

import pytest

from dbx_edge.runtime.cohort import PatientsFile, patients_file
from dbx_edge.runtime.service import Intake, arrivals, patient_watch
from tests.runtime.hosts import InProcess, eventually
from tests.samples import Notes


class Laboratory(InProcess):
    def __init__(self, out, models, drop=None, table=None):
        settings, analyzer = models
        super().__init__(out, analyzer, [drop] if drop else [])
        self.log = Notes()
        self._running = ExitStack()
        quicker = self._running.enter_context(pytest.MonkeyPatch.context())
        quicker.setattr(arrivals, "POLL_SECONDS", 0.02)
        quicker.setattr(arrivals, "_GLANCE_SECONDS", 0.01)
        quicker.setattr(patient_watch, "_ROUND_SECONDS", 0.02)
        quicker.setattr(patients_file, "_STILL_SECONDS", 0.05)
        patients = PatientsFile(table, self.log) if table else None
        if patients:
            self.folder.patients = patients.table
            self.folder.write_tables()
        self._running.enter_context(closing(patient_watch.PatientWatch(patients, self.scans, self._reviews)))
        if drop:
            intake = Intake([drop], watch=True, settle_s=0)
            watch = arrivals.Arrivals(intake, settings, self.scans, self._reviews, self.log)
            self._running.enter_context(closing(watch))

    def queue(self):
        return self.http.get("/queue").json()

    def files(self):
        return self.queue()["files"]

    def is_idle(self):
        files = self.files()
        return not (files["is_starting"] or files["in_hand"] or files["waiting"]["count"] or files["to_compare"])

    def until_idle(self):
        eventually(self.is_idle)

    def __exit__(self, *error):
        self._running.close()
        super().__exit__(*error)
