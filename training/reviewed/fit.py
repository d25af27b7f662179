"""From a model and reviewed slides to a new checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dbx_edge.calibration.tiles.fitted import FittedTiles
from dbx_edge.models.cells import STRIDE
from dbx_edge.models.checkpoint import FORMAT, MODEL_CARD, TUNED, Checkpoint
from dbx_edge.models.heads import Heads
from dbx_edge.models.judged_cells import JudgedCells
from dbx_edge.models.weights import load_heads, save_checkpoint
from dbx_edge.runtime.bundle import FITTED_TILES, Doubt
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.slides import fingerprint
from dbx_edge.training.data.census import markdown_table
from dbx_edge.training.data.splits import STATEMENTS
from dbx_edge.training.reports.model_card import model_section
from dbx_edge.training.reports.predictions import FITTED_PATIENTS, digest, fitted_patients
from dbx_edge.training.reviewed import judge
from dbx_edge.training.reviewed.areas import Bag, ReviewedSlide, cut_bags
from dbx_edge.training.reviewed.comparison import Comparison, check_not_swapped
from dbx_edge.training.reviewed.learners import Learner, learner_for
from dbx_edge.training.reviewed.loop import MOST_TILES, BagFeatures, frozen_features, mean_share, train

_ADJUSTED = "It was then adjusted to one laboratory's labels, and may suit other tissue less."
_NO_BETTER = "On held-out patients it was no better than the model that it came from."


def open_start(model: Path) -> Checkpoint:
    start = Checkpoint.named(model)
    about = start.description
    if about.tiling.whole or any(tile_class.cellularity is None for tile_class in about.classes):
        raise ModelError(f"{model} gives no cellularity for a slide's tiles, so areas cannot teach it. Name another.")
    if about.entry.has_classifier or about.status == "untrained":
        raise ModelError(f"{model} has no trained layers that can be adjusted. Train it anew, without --from.")
    return start


def census(train: Sequence[ReviewedSlide], test: Sequence[ReviewedSlide]) -> str:
    def counts(slides: Sequence[ReviewedSlide]) -> list[str]:
        kinds = [area.is_malignant for slide in slides for area in slide.areas]
        return [f"{n:,}" for n in (len({s.group for s in slides}), len(slides), kinds.count(False), kinds.count(True))]

    rows = [
        ["", "patients", "slides", "healthy areas", "areas of tumour"],
        ["train", *counts(train)],
        ["test", *counts(test)],
    ]
    return f"{markdown_table(rows)}\n\n{STATEMENTS['patient' if _are_known([*train, *test]) else 'slide']}"


def carry_on(
    start: Checkpoint,
    learnt_from: Sequence[ReviewedSlide],
    test: Sequence[ReviewedSlide],
    out: Path,
    seed: int,
    reporter: Reporter,
    *,
    keeps_test_out: bool = False,
) -> Comparison:
    """The checkpoint is written even if it is no better. Each of its results then says so.

    Once a judge has been compared, it learns from the test patients too, unless `keeps_test_out`.
    """
    about = start.description
    if about.doubt:
        heads, bags, comparison = _adapt_judge(start, about.doubt, learnt_from, test, seed, reporter, keeps_test_out)
    else:
        heads, bags, comparison = _adjust(start, learnt_from, test, seed, reporter)
    counts = census(learnt_from, test)
    if about.doubt and not keeps_test_out:
        learnt_from = [*learnt_from, *test]
        counts += (
            "\n\nThe figures are of a judge that had not seen the test patients. This one then learnt from them too."
        )
    limits = [limit for limit in about.limits if limit not in (_ADJUSTED, _NO_BETTER)]
    limits.append(_ADJUSTED)
    if not comparison.is_better:
        limits.append(_NO_BETTER)
    description = about.model_copy(update={"format": FORMAT, "name": out.resolve().name, "limits": tuple(limits)})
    card = [
        model_section(description),
        "## Training",
        f"Its last layers were adjusted from {about.name} ({start.identity()[:12]}) to reviewed areas. Seed {seed}.",
        counts,
        "## Held-out figures",
        comparison.text(),
        *_earlier_card(start),
    ]
    before = FittedTiles.read(start.folder) or FittedTiles(split="patient", tiles=())
    tiles = {*before.tiles, *(fingerprint(tile.pixels) for bag in bags for tile in bag.tiles)}
    split = before.split if _are_known(learnt_from) or before.split == "tile" else "slide"
    patients = {*fitted_patients(start.folder), *(digest(name) for slide in learnt_from for name in slide.patients)}
    fitted = before.model_copy(update={"split": split, "tiles": tuple(sorted(tiles))})
    files = {
        MODEL_CARD: "\n\n".join([*card, ""]).encode(),
        FITTED_TILES: fitted.model_dump_json().encode(),
        FITTED_PATIENTS: "\n".join(sorted(patients)).encode(),
    }
    if about.tuned:
        files[TUNED] = (start.folder / TUNED).read_bytes()
    local = {branch: start.folder / spec.folder for branch, spec in about.encoders.items() if spec.folder}
    save_checkpoint(out, description, heads.cpu(), local, files)
    return comparison


def _adjust(
    start: Checkpoint,
    learnt_from: Sequence[ReviewedSlide],
    test: Sequence[ReviewedSlide],
    seed: int,
    reporter: Reporter,
) -> tuple[Heads, list[Bag], Comparison]:
    """A model without a judge learns each area's percentage. Also returns the bags that it learnt from."""
    learner = learner_for(start)
    tiling = start.description.tiling
    bags = cut_bags(learnt_from, tiling, learner.side, learner.least_inside, MOST_TILES, reporter)
    tested = cut_bags(test, tiling, learner.side, learner.least_inside, MOST_TILES // 2, reporter)
    seen = [frozen_features(learner, bag.tiles) for bag in reporter.track("Reading the held-out areas", tested)]
    old = _percents(learner, seen)
    train(learner, bags, seed, reporter)
    # The figures are to be those of the weights as they are stored.
    learner.heads.load_state_dict(learner.heads.stored_state())
    return learner.heads, bags, Comparison.of_cellularity(tested, old, _percents(learner, seen))


def _adapt_judge(
    start: Checkpoint,
    doubt: Doubt,
    learnt_from: Sequence[ReviewedSlide],
    test: Sequence[ReviewedSlide],
    seed: int,
    reporter: Reporter,
    keeps_test_out: bool,
) -> tuple[Heads, list[Bag], Comparison]:
    """A judge learns only whether each area is benign or malignant, so the scale of cellularity stays."""
    model = load_heads(start)
    assert isinstance(model, JudgedCells)
    tiling = start.description.tiling
    each_slide = judge.MOST_TILES / (len(learnt_from) + len(test))
    side = tiling.input_px // STRIDE
    bags = cut_bags(learnt_from, tiling, side, judge.LEAST_INSIDE, int(each_slide * len(learnt_from)), reporter)
    tested = cut_bags(test, tiling, side, judge.LEAST_INSIDE, int(each_slide * len(test)), reporter)
    seen = judge.frozen_features(model, bags, seed, reporter)
    held_out = judge.frozen_features(model, tested, seed, reporter)
    # Corrections are made where the model is wrong, so only images can be told to be swapped.
    if all(slide.item.label is not None for slide in (*learnt_from, *test)):
        check_not_swapped([*bags, *tested], judge.malignancies(model.judge.head, doubt, [*seen, *held_out]))
    head = judge.adapted_head(model, doubt, bags, seen, seed)
    old = judge.malignancies(model.judge.head, doubt, held_out)
    new = judge.malignancies(head, doubt, held_out)
    if not keeps_test_out:
        bags = [*bags, *tested]
        head = judge.adapted_head(model, doubt, bags, [*seen, *held_out], seed)
    model.judge.head = head
    return model, bags, Comparison.of_malignancy(tested, old, new)


@torch.no_grad()
def _percents(learner: Learner, seen: Sequence[BagFeatures]) -> NDArray[np.float64]:
    return np.array([100 * float(mean_share(learner, own)) for own in seen])


def _are_known(slides: Sequence[ReviewedSlide]) -> bool:
    return all(slide.patients for slide in slides)


def _earlier_card(start: Checkpoint) -> list[str]:
    """It credits the data that the model first learnt from."""
    file = start.folder / MODEL_CARD
    if not file.is_file():
        return []
    quoted = "\n".join(f"> {line}".rstrip() for line in file.read_text(encoding="utf-8").splitlines())
    return ["## The model that it came from", quoted]
