"""A small model that looks at every tile before its teacher sees any."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from dbx_edge.runtime.arrays import Floats, Outputs, Pixels
from dbx_edge.runtime.bundle import Bundle, ExecutionPath, Manifest, ScreenRecord, screen_status
from dbx_edge.runtime.errors import BundleError
from dbx_edge.runtime.execution import Provenance, Request, allowed_paths, load_fastest
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.scoring.cell_maps import map_features, tumour_percents
from dbx_edge.runtime.scoring.fusion import Answers, cellularity, fuse
from dbx_edge.runtime.scoring.malignancy import Glands
from dbx_edge.runtime.scoring.scorer import Scorer
from dbx_edge.runtime.slides import DENSITY, resize


@dataclass(frozen=True, eq=False)
class Student:
    """What a result keeps of its student."""

    manifest: Manifest
    path: ExecutionPath
    record: ScreenRecord | None
    """From `dbx-calibrate --teacher`, if that has found a threshold."""

    @property
    def threshold(self) -> float | None:
        return self.record.threshold if self.record else None


@dataclass(frozen=True, eq=False)
class Screen(Student):
    """A loaded student."""

    teacher: Manifest
    scorer: Scorer

    @property
    def shares_classes(self) -> bool:
        return self.manifest.classes == self.teacher.classes and not self.manifest.finds_cells

    def batches(
        self, tiles: Iterable[tuple[int, Pixels]]
    ) -> Generator[tuple[Sequence[tuple[int, Pixels]], Answers, Floats], None, None]:
        """Each batch's tiles, a first answer in the teacher's classes, and the features for a new head."""
        own = self.manifest.tiling
        fed = ((tile, tile[1] if len(tile[1]) == own.input_px else resize(tile[1], own)) for tile in tiles)
        with closing(self.scorer.outputs(fed)) as batches:
            for batch, outputs in batches:
                probabilities, features = self._read(outputs)
                colours = _colour_features(np.stack([pixels[1::4, 1::4] for _, pixels in batch]))
                answers = Answers(probabilities, cellularity(self.teacher.classes, probabilities))
                yield batch, answers, np.hstack([probabilities, features, colours], dtype=np.float32)

    def _read(self, outputs: Outputs) -> tuple[Floats, Floats]:
        if self.manifest.finds_cells:
            fusion = self.manifest.fusion
            maps = outputs[fusion.graphs[0]]
            if fusion.doubt is None:
                return self._spread(tumour_percents(maps)), map_features(maps)
            judged = Glands.of(maps, outputs[fusion.graphs[1]], fusion.doubt).alone()
            features = np.column_stack([map_features(maps), judged.malignancy, judged.cellularity / 100])
            return self._spread(judged.cellularity), features
        own = fuse(self.manifest, outputs)
        probabilities = (
            own.probabilities if self.shares_classes or own.cellularity is None else self._spread(own.cellularity)
        )
        return probabilities, np.log(own.probabilities + 1e-3)

    def _spread(self, percents: Floats) -> Floats:
        """Each percentage, shared between the two of the teacher's classes that it lies between."""
        values = np.array([tile_class.cellularity for tile_class in self.teacher.classes], np.float32)
        order = np.argsort(values)
        shares = [np.interp(percents, values[order], order == at) for at in range(len(values))]
        return np.stack(shares, axis=1).astype(np.float32)


def _colour_features(views: Pixels) -> Floats:
    """A teacher responds to stain and texture too, which a student may have learnt to ignore."""
    density = DENSITY.take(views)
    channels = np.ascontiguousarray(density.reshape(len(views), -1, 3).swapaxes(1, 2))
    depth = density[..., 0] + density[..., 1] + density[..., 2]
    darker = [(depth > limit).mean(axis=(1, 2)) for limit in (0.5, 1, 1.5, 2, 3, 4)]
    grain = [np.abs(depth[:, step:] - depth[:, :-step]).mean(axis=(1, 2)) for step in (1, 3, 8)]
    return np.asarray(np.column_stack([channels.mean(axis=2), channels.std(axis=2), *darker, *grain]), np.float32)


def check_can_teach(teacher: Bundle) -> None:
    if teacher.manifest.finds_cells:
        raise BundleError(
            f"{teacher.manifest.name} finds cells, which a student would leave out of the tiles that it scores. "
            "Run it alone, or name another model."
        )


def check_pair(student: Bundle, teacher: Bundle) -> None:
    """That the student was made for this teacher, as one that is to get a threshold must be."""

    def answers(manifest: Manifest) -> object:
        return manifest.classes, manifest.tiling.model_dump(exclude={"any_stain"})

    _check_order(student, teacher)
    if answers(student.manifest) != answers(teacher.manifest):
        raise BundleError(
            f"{student.argument} cannot get a threshold for {teacher.folder}: that takes the same classes and tiles. "
            "Make such a student with `dbx-train distill TEACHER --data SLIDES`."
        )


def _check_order(student: Bundle, teacher: Bundle) -> None:
    check_can_teach(teacher)
    if teacher.manifest.screen_for(student.manifest) or teacher.manifest.is_student > student.manifest.is_student:
        raise BundleError(f"{teacher.folder} is the student, and {student.folder} its teacher. Swap the two.")
    if student.manifest.model_id == teacher.manifest.model_id:
        raise BundleError(f"{student.folder} cannot screen for itself. Give --screen a smaller model, such as cells.")


def screen_record(student: Bundle, teacher: Bundle) -> ScreenRecord | None:
    """The pair's record, if it has one. Raises `BundleError` if the student cannot screen for this teacher."""
    _check_order(student, teacher)
    record = student.manifest.screen_for(teacher.manifest)
    if record is None and not can_refit(student.manifest, teacher.manifest):
        check_pair(student, teacher)
        raise BundleError(
            f"{student.folder} has no threshold for this teacher, whose classes have no cellularity. Run "
            f"`dbx-calibrate {student.argument} --teacher {teacher.argument} --data SLIDES`."
        )
    return record


def can_refit(student: Manifest, teacher: Manifest) -> bool:
    return teacher.has_cellularity and student.has_cellularity and not teacher.tiling.whole


def load_screen(
    student: Bundle, teacher: Bundle, ran: Provenance, beside: Scorer, request: Request, reporter: Reporter
) -> Screen:
    """`ran` is how the teacher runs, and `beside` its scorer."""
    record = screen_record(student, teacher)
    record = record if record and record.threshold is not None else None
    own = replace(request, device=request.gpu.name if request.gpu else "cpu", precision=None)
    # The precision that the threshold was found with, where this machine may run it.
    if record and any(path.precision == record.student_path.precision for path in allowed_paths(student, own)):
        own = replace(own, precision=record.student_path.precision)
    ours, backend = load_fastest(student, own, reporter)
    status = record and screen_status(record, (ours.path, ran.path), (*ours.evidence, *ran.evidence))
    return Screen(student.manifest, ours.path, status, teacher.manifest, Scorer(student, ours.path, backend, beside))
