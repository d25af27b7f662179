"""What a user is given: the typed summary, its notices, and the files and pages.
`folder` is the only code that writes in an output folder."""

from dbx_edge.runtime.results.folder import INDEX, SUMMARY, TABLE, TILES_TABLE, OutputFolder, ResultFolder
from dbx_edge.runtime.results.notices import DEMONSTRATION, RESEARCH_USE, model_notices
from dbx_edge.runtime.results.result import SlideResult
from dbx_edge.runtime.results.summary import Source, Summary
