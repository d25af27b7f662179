"""Saves a scan's result: as breast or node by its patient, and with `--keep-scans` beside its pixels."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from dbx_edge.runtime.analyzer import Analyzer
from dbx_edge.runtime.cohort import Settings
from dbx_edge.runtime.errors import OutputFullError
from dbx_edge.runtime.progress import Notice
from dbx_edge.runtime.results import KeptScan, OutputFolder, Recipe, SlideResult, Source
from dbx_edge.runtime.service.board import Board, cause_of
from dbx_edge.runtime.slides import TileGrid

_KEEPING = "kept scans"


class ScanSaving:
    def __init__(self, analyzer: Analyzer, out: OutputFolder, board: Board, kept_with: Settings | None) -> None:
        """`kept_with` are the settings that loaded the analyzer, if scans are kept."""
        self._analyzer = analyzer
        self._out = out
        self._board = board
        self._scoring_hashes: Mapping[str, str] = {}
        if kept_with:
            settings = replace(kept_with, mpp=None, override_mpp=False)
            self._scoring_hashes = {name: settings.scoring_hash(own) for name, own in analyzer.models.items()}

    def start_keeping(self, grid: TileGrid) -> KeptScan | None:
        return KeptScan(self._out.path, grid, self._analyzer.cores) if self._scoring_hashes else None

    def save(
        self, result: SlideResult, tag: str, kept: KeptScan | None, announce: Callable[[SlideResult], None]
    ) -> tuple[SlideResult, Path]:
        """Returns the result as it is saved, which `announce` gets beforehand, and its folder."""
        try:
            saved = self._save(result, tag, kept, announce)
        except (OutputFullError, OSError) as error:
            if kept is None or kept.failure:
                raise
            kept.give_up(error)
            saved = self._save(result, tag, kept, announce)
        if kept and kept.failure:
            text = f"The scan {result.slide} has its result, but cannot be reviewed. {_why_not_kept(kept.failure)}"
            self._board.warn(_KEEPING, Notice("scan-not-kept", text))
        else:
            self._board.clear(_KEEPING)
        return saved

    def _save(
        self, result: SlideResult, tag: str, kept: KeptScan | None, announce: Callable[[SlideResult], None]
    ) -> tuple[SlideResult, Path]:
        self._out.check()
        with self._out.names.new_scan_folder(result.slide, tag) as folder:
            table = self._out.patients
            is_node = table is not None and table.is_node(result.slide, folder.name)
            try:
                result = self._labelled(result, is_node, kept.place_beside(folder) if kept else None)
                announce(result)
                self._out.add_scan(result, folder)
            except BaseException:
                if kept:
                    kept.take_back()
                raise
        return result, folder

    def _labelled(self, result: SlideResult, is_node: bool, source: Source | None) -> SlideResult:
        """As `dbx-run` would have it, so that it does not score the kept file again."""

        def labelled(model: str, own: SlideResult) -> SlideResult:
            if source is None:
                return replace(own, is_node=is_node)
            recipe = Recipe(self._scoring_hashes[model], "", is_node)
            return replace(own, is_node=is_node, source=source.model_copy(update={"recipe": str(recipe)}))

        if source is None and not is_node:
            return result
        others = replace(result.models, results={name: labelled(name, own) for name, own in result.models.items()})
        return replace(labelled(next(iter(self._analyzer.models)), result), models=others)


def _why_not_kept(error: Exception) -> str:
    cause = getattr(error.__cause__ or error, "strerror", None)
    if cause or isinstance(error, OutputFullError):
        return f"The disk did not take its pixels ({cause or 'it is full'}). Free some space, and scan it again."
    return f"Its pixels could not be kept. {cause_of(error)}"
