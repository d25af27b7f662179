"""Makes a slide's stored report, DICOM report and summary say whether it is signed."""

import json

from dbx_edge.runtime.patients import Signature, SlideRecord
from dbx_edge.runtime.results.file_names import DICOM_REPORT, REPORT, SUMMARY
from dbx_edge.runtime.results.result_folder import ResultFolder
from dbx_edge.runtime.results.signatures import facts_of
from dbx_edge.runtime.results.slide_figures import figures_of
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.review_mark import with_review_mark
from dbx_edge.runtime.system import new_file, sha256, write_text


def follow_signature(folder: ResultFolder, record: SlideRecord) -> None:
    """Files that are behind the record, as those of a large slide are just after an edit, are not the signed ones."""
    summary = folder.read()
    if summary is None:
        return
    is_as_recorded = facts_of(record) == facts_of(record.model_copy(update={"figures": figures_of(summary)}))
    signature = record.signature if is_as_recorded else None
    if summary.signature != signature:
        _mark(folder, summary, signature)


def _mark(folder: ResultFolder, summary: Summary, signature: Signature | None) -> None:
    """The summary comes last, so that the next start does again what a kill has cut short."""
    stored = json.loads((folder.path / SUMMARY).read_bytes())
    for name in (REPORT, DICOM_REPORT):
        file = folder.path / name
        if name not in summary.files or not file.is_file():
            continue
        was_whole = folder.holds(summary, name)
        if name == REPORT:
            marked = with_review_mark(file.read_bytes(), signature)
        else:
            from dbx_edge.runtime.results.writers.verification import verified

            marked = verified(file.read_bytes(), signature)
        with new_file(file) as scratch:
            scratch.write_bytes(marked)
        # A damaged file must not come to count as whole.
        if was_whole:
            stored["files"][name] = sha256(file)
    stored["signature"] = signature and signature.model_dump()
    write_text(folder.path / SUMMARY, json.dumps(stored, indent=2) + "\n")
