"""What a user is given: the typed summary, its notices, and the files and pages.
No other code writes in an output folder."""

from dbx_edge.runtime.results.dicom_export import dicom_export
from dbx_edge.runtime.results.file_names import DICOM_REPORT, INDEX, REPLACED, SUMMARY, TABLE, TILES_TABLE
from dbx_edge.runtime.results.notices import DEMONSTRATION, RESEARCH_USE, model_notices
from dbx_edge.runtime.results.outline_uses import OutlineUse
from dbx_edge.runtime.results.output_folder import OutputFolder, check_writable
from dbx_edge.runtime.results.result import SlideResult
from dbx_edge.runtime.results.result_folder import ResultFolder, Writer
from dbx_edge.runtime.results.scoring_run import ScoringRun
from dbx_edge.runtime.results.summary import ModelSummary, Source, Summary
