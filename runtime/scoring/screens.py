"""Loads a student to screen tiles for its teacher."""

from dataclasses import replace

from dbx_edge.runtime.bundle import Bundle, Manifest, ScreenRecord, screen_status
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.execution import Provenance, Request, allowed_paths, load_fastest
from dbx_edge.runtime.progress import Notice, Reporter
from dbx_edge.runtime.scoring.cascade import Screen
from dbx_edge.runtime.scoring.scorer import Scorer


def check_can_teach(teacher: Bundle) -> None:
    if teacher.manifest.finds_cells:
        raise BundleError(
            f"{teacher.manifest.name} finds cells, which a student would leave out of the tiles that it scores. "
            "Run it alone, or name another model."
        )


def check_pair(student: Bundle, teacher: Bundle) -> None:
    def answers(manifest: Manifest) -> object:
        return manifest.classes, manifest.tiling.model_dump(exclude={"any_stain"})

    check_can_teach(teacher)
    if teacher.manifest.screen_for(student.manifest) or teacher.manifest.is_student > student.manifest.is_student:
        raise BundleError(f"{teacher.folder} is the student, and {student.folder} its teacher. Swap the two.")
    if student.manifest.model_id == teacher.manifest.model_id or answers(student.manifest) != answers(teacher.manifest):
        raise BundleError(
            f"{student.folder} cannot screen for {teacher.folder}: a student is another model with the same classes "
            f"and tiles. Make one with `dbx-train distill TEACHER --data SLIDES`."
        )


def load_screen(
    student: Bundle, teacher: Bundle, ran: Provenance, request: Request, reporter: Reporter
) -> Screen | None:
    """`ran` is how the teacher runs. None if calibration has found that the student cannot help."""
    record = screen_record(student, teacher)
    if record.threshold is None:
        text = f"The student cannot help ({'; '.join(record.reasons)}), so the teacher runs alone."
        reporter.note(Notice("student-unused", text))
        return None
    own = replace(request, device=request.gpu.name if request.gpu else "cpu", precision=None)
    # The precision that the threshold was found with, where this machine may run it.
    if any(path.precision == record.student_path.precision for path in allowed_paths(student, own)):
        own = replace(own, precision=record.student_path.precision)
    ours, backend = load_fastest(student, own, reporter)
    status = screen_status(record, (ours.path, ran.path), (*ours.evidence, *ran.evidence))
    return Screen(student.manifest, ours.path, status, record.threshold, Scorer(student.manifest, ours.path, backend))


def screen_record(student: Bundle, teacher: Bundle) -> ScreenRecord:
    check_pair(student, teacher)
    if (record := student.manifest.screen_for(teacher.manifest)) is None:
        raise BundleError(
            f"{student.folder} has no threshold for this teacher. Run "
            f"`dbx-calibrate {student.argument} --teacher {teacher.argument} --data SLIDES`."
        )
    return record
