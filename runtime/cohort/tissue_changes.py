"""Measures a result again from its stored scores, once its slide has turned out to be breast or node. No model runs."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.measurements import roi_for
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.results import (
    OUTLINE,
    REPLACED,
    SCORES,
    ModelStatus,
    OtherResults,
    Recipe,
    ResultFolder,
    SavedCorrections,
    SlideResult,
    Summary,
    folder_of,
    kept_dicom,
    outline_hash,
    replaced_folder,
    result_of,
    stored_summaries,
)
from dbx_edge.runtime.slides import SlideFiles


def change_tissue(folder: ResultFolder, is_node: bool, slide: SlideFiles | None, reporter: Reporter) -> Summary | None:
    """Returns the new summary. None if the folder has no result, or has one of that tissue.

    The `slide` is needed only to keep DICOM objects.
    """
    stored = folder.read()
    if stored is None or stored.is_node == is_node:
        return None
    keep_in = folder.path.parent / REPLACED
    measure = partial(_measure, is_node=is_node, slide=slide, reporter=reporter)
    statuses = dict(stored.models)
    for name, other in stored_summaries(folder).items():
        if other.is_node != is_node and name in statuses:
            own = measure(folder_of(folder, name), other, None, replaced_folder(folder, keep_in))
            statuses[name] = ModelStatus.model_validate(own)
    corrections = SavedCorrections(folder.path).outline_to_use(None, stored.source.sha256) if stored.source else None
    return measure(folder, stored.model_copy(update={"models": statuses}), corrections, keep_in)


def _measure(
    folder: ResultFolder,
    stored: Summary,
    corrections: Path | None,
    keep_in: Path,
    *,
    is_node: bool,
    slide: SlideFiles | None,
    reporter: Reporter,
) -> Summary:
    scores = folder.scores(stored)
    if scores is None:
        raise InputError(f"Its {SCORES} is missing or damaged. Score the slide again with dbx-run.")
    roi = roi_for(scores, corrections or (folder.path / OUTLINE if stored.roi else None))
    if roi and stored.roi and not corrections:
        # The folder's outline is a copy of that file.
        roi = replace(roi, file=stored.roi.file)
    source = stored.source
    if source:
        recipe = Recipe.parse(source.recipe)
        outline = outline_hash(corrections) if corrections else recipe.outline
        source = source.model_copy(update={"recipe": str(Recipe(recipe.scoring, outline, is_node))})
    others: OtherResults[SlideResult] = OtherResults(stored=stored.models)
    result = result_of(scores, roi, source=source, is_node=is_node, external_id=stored.reference, models=others)
    dicom = kept_dicom(folder, stored, result, slide, reporter)
    folder.write(result, result.measurements, result.typed_summary, keep_in, dicom, folder.model_hashes(stored))
    return result.typed_summary
