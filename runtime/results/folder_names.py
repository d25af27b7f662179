"""Gives each slide and scan its folder: `<its name>/`, or, if that is taken, the same with a tag."""

import functools
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dbx_edge.runtime.errors import OutputError
from dbx_edge.runtime.patients import SlideRecord
from dbx_edge.runtime.results.catalogue import Catalogue
from dbx_edge.runtime.results.file_names import (
    CASES,
    CORRECTIONS,
    HISTORY,
    INDEX,
    KEPT_SCANS,
    PATIENTS,
    REPLACED,
    TABLE,
)
from dbx_edge.runtime.results.kept_scan import kept_file
from dbx_edge.runtime.results.result_folder import explained, portable, tagged
from dbx_edge.runtime.slides import SlideFiles

_OURS = (REPLACED, TABLE, INDEX, CASES, PATIENTS, f"{PATIENTS}.csv", CORRECTIONS, HISTORY, KEPT_SCANS)


class FolderNames:
    def __init__(self, out: Path, catalogue: Catalogue, turn: "threading.RLock") -> None:
        """`turn` is held while the catalogue is used."""
        self._out = out
        self._catalogue = catalogue
        self._turn = turn
        self._holders: dict[str, SlideFiles] = {}
        """The slide that each folder has been given to in this run, by the folder's name in lower case."""
        self._given: dict[tuple[Path, int | None], Path] = {}
        self._foreign: set[str] = set()
        self._reserved: set[str] = set()
        """For the scans that are being saved."""

    def leave_alone(self, folder: str) -> None:
        """For one that holds something else than our result."""
        self._foreign.add(folder.casefold())

    @contextmanager
    def new_scan_folder(self, scan_name: str, tag: str) -> Iterator[Path]:
        """No other slide gets it during the block. `tag` tells the scan from an earlier one of its name."""
        name = portable(scan_name)
        with self._turn, explained(self._out):
            is_taken = self._is_taken(name) or _is_used(self._out / name) or kept_file(self._out / name).exists()
            name = tagged(name, tag) if is_taken else name
            self._reserved.add(name.casefold())
        try:
            yield self._out / name
        finally:
            self._reserved.discard(name.casefold())

    def scan_kept_as(self, slide: SlideFiles) -> SlideRecord | None:
        """The scan whose pixels this file holds, if it is one of those in this folder."""
        file = slide.path
        if file.absolute().parent.name != KEPT_SCANS or file.resolve() != kept_file(self._out / file.stem).resolve():
            return None
        with self._turn:
            return self._catalogue.record(file.stem) if self._catalogue.holds(file.stem) else None

    def assign(self, slides: Sequence[SlideFiles]) -> list[Path]:
        """It takes the turn for one slide at a time, and not while it hashes one that may have moved."""
        uses = Counter(slide.name.casefold() for slide in slides)
        folders: dict[SlideFiles, Path] = {}
        namesakes = functools.cache(self._catalogue.namesakes)
        left_behind = functools.cache(lambda name: {content: f for f, content in namesakes(name) if self._is_free(f)})

        def give(slide: SlideFiles, name: str | None) -> None:
            if name:
                folders[slide] = self._out / name
                self._given[slide.path, slide.scene] = folders[slide]
                self._holders[name.casefold()] = slide

        # All slides get their own earlier folders before any is taken for a slide that has moved.
        for slide in slides:
            with self._turn:
                give(slide, self._own(slide))
        for slide in (slide for slide in slides if slide not in folders):
            with self._turn:
                free = left_behind(slide.name.casefold())
            give(slide, _claim(free, slide))
        for slide in (slide for slide in slides if slide not in folders):
            key = slide.name.casefold()
            with self._turn:
                give(slide, self._new(slide, uses[key] > 1 or bool(namesakes(key))))
        return [folders[slide] for slide in slides]

    def earlier_folder(self, slide: SlideFiles) -> Path | None:
        """The one that a slide of this name and place has had."""
        with self._turn:
            name = self._own(slide)
        return self._out / name if name else None

    def _own(self, slide: SlideFiles) -> str | None:
        scan = self.scan_kept_as(slide)
        if scan:
            return scan.folder
        given = self._given.get((slide.path, slide.scene))
        name = given.name if given else self._catalogue.folder_at(slide.name, slide.location())
        return name if name and self._holders.get(name.casefold(), slide).path == slide.path else None

    def _is_free(self, folder: str) -> bool:
        holder = self._holders.get(folder.casefold())
        return holder is None or not holder.path.exists()

    def _is_taken(self, name: str) -> bool:
        key = name.casefold()
        is_reserved = key in self._holders or key in self._foreign or key in self._reserved or key in _OURS
        is_too_long = len(os.fsencode(f"{name}.geojson")) > 255
        return is_reserved or is_too_long or self._catalogue.entry(name) is not None

    def _new(self, slide: SlideFiles, name_is_shared: bool) -> str:
        plain = self._out / slide.name
        if os.path.isfile(plain):  # noqa: PTH113 - Path's raises an error for a name that is too long
            raise OutputError(f"{plain} is a file, so results cannot go there. Give -o a folder of its own.")
        if not (name_is_shared or self._is_taken(slide.name)):
            return slide.name
        name = tagged(slide.name, f"{slide.location()}{slide.scene or ''}")
        while name.casefold() in self._foreign:
            name += "~"
        return name


def _is_used(folder: Path) -> bool:
    """A save that failed can leave a folder with nothing but scratch files."""
    return folder.is_file() or any(folder.glob("[!.]*"))


def _claim(free: dict[str, str], slide: SlideFiles) -> str | None:
    try:
        return free.pop(slide.content_hash(), None) if free else None
    except OSError:
        return None
