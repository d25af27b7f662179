"""Loads a student to screen tiles for its teacher."""

from dataclasses import replace
from pathlib import Path

from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.cascade import Screen
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.manifest import Manifest
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.scorer import Scorer
from dbx_edge.runtime.selection import Request, allowed_paths, load_fastest


def check_can_teach(teacher: Bundle) -> None:
    if teacher.manifest.finds_cells:
        raise BundleError(
            f"{teacher.manifest.name} finds cells, which a student would leave out of the tiles that it scores. "
            "Run it alone, or name another model."
        )


def check_pair(student: Bundle, teacher: Bundle) -> None:
    def answers(manifest: Manifest) -> object:
        return manifest.classes, manifest.tiling

    check_can_teach(teacher)
    if teacher.manifest.screen_for(student.manifest) or teacher.manifest.is_student > student.manifest.is_student:
        raise BundleError(f"{teacher.folder} is the student, and {student.folder} its teacher. Swap the two.")
    if student.manifest.model_id == teacher.manifest.model_id or answers(student.manifest) != answers(teacher.manifest):
        raise BundleError(
            f"{student.folder} cannot screen for {teacher.folder}: a student is another model with the same classes "
            f"and tiles. Make one with `dbx-train distill TEACHER --data SLIDES`."
        )


def load_screen(folder: Path | str, teacher: Bundle, request: Request, reporter: Reporter) -> Screen | None:
    """None if calibration has found that the student cannot help. `request.precision` is the teacher's alone."""
    student = Bundle.open(folder)
    check_pair(student, teacher)
    if (record := student.manifest.screen_for(teacher.manifest)) is None:
        raise BundleError(
            f"{student.folder} has no threshold for this teacher. Run "
            f"`dbx-calibrate {student.argument} --teacher {teacher.argument} --data SLIDES`."
        )
    if record.threshold is None:
        reporter.note(f"The student cannot help ({'; '.join(record.reasons)}), so the teacher runs alone.")
        return None
    own = replace(request, device=request.gpu.name if request.gpu else "cpu", precision=None)
    # The precision that the threshold was found with, where this machine may run it.
    if any(path.precision == record.student_path.precision for path in allowed_paths(student, own)):
        own = replace(own, precision=record.student_path.precision)
    path, backend = load_fastest(student, own, reporter)
    return Screen(student.manifest, path, record, record.threshold, Scorer(student.manifest, path, backend))
