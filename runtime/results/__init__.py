"""What a user is given: the typed summary, its notices, and the files and pages.
No other code writes in an output folder."""

from dbx_edge.runtime.results.caseload import WorkedOut
from dbx_edge.runtime.results.dicom_export import dicom_export, kept_dicom
from dbx_edge.runtime.results.entered import ENTRY, entry_step, latest_entries, subject_of
from dbx_edge.runtime.results.file_names import (
    CASES,
    DICOM_REPORT,
    EMBEDDINGS,
    HEATMAP,
    INDEX,
    KEPT_SCANS,
    MODELS,
    OUTLINE,
    PATIENTS,
    REPLACED,
    REPORT,
    SCORES,
    SUMMARY,
    TABLE,
    THUMBNAIL,
    TILES_TABLE,
)
from dbx_edge.runtime.results.file_run import FileRun, SlideFile
from dbx_edge.runtime.results.history import History, Step
from dbx_edge.runtime.results.kept_scan import KeptScan, kept_file
from dbx_edge.runtime.results.notices import DEMONSTRATION, RESEARCH_USE, SETTLED, model_notices
from dbx_edge.runtime.results.other_models import (
    OtherResults,
    cause_of,
    check_names_differ,
    failure_notice,
    folder_of,
    model_name,
    replaced_folder,
    stored_summaries,
)
from dbx_edge.runtime.results.outline_uses import OutlineUse
from dbx_edge.runtime.results.output_folder import OutputFolder, check_writable
from dbx_edge.runtime.results.patient_pages import page_name
from dbx_edge.runtime.results.places import SEEN, made_on, open_places, place_key
from dbx_edge.runtime.results.result import SlideResult, model_files, result_of
from dbx_edge.runtime.results.result_folder import ResultFolder, Writer
from dbx_edge.runtime.results.saved_corrections import EDIT, SavedCorrections, outline_hash
from dbx_edge.runtime.results.scoring_run import ScoringRun, SlideOptions, Task, outline_notices
from dbx_edge.runtime.results.signatures import (
    SIGNATURE,
    as_seen,
    signature_step,
    slides_of,
    standing,
    steps_of,
    unchecked_places,
    withdrawal_step,
)
from dbx_edge.runtime.results.summary import ModelStatus, ModelSummary, Recipe, Source, Summary
from dbx_edge.runtime.results.writers.case_page import case_page, link_to
from dbx_edge.runtime.results.writers.history_page import history_page
from dbx_edge.runtime.results.writers.pages import encoded
from dbx_edge.runtime.results.writers.report import ReviewFacts, review_page
from dbx_edge.runtime.results.writers.review_mark import with_review_mark
