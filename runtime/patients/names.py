"""When two names that people write in tables are one."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import PurePosixPath

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.slides import SLIDE_SUFFIXES

MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "unknown", "?", "-"})
"""What people and programs write for a value that they do not have."""

_BREAKHIS_ID = re.compile(r"(?:sob_[bm]_[a-z]+[-_])?(?:\d\d-)?(\d{3,})[a-z]{0,3}")
_TCGA_ID = re.compile(r"(tcga-\w\w-\w{4})")
_ROUNDED = re.compile(r"\d(?:[.,]\d+e\+?|e\+)\d+", re.IGNORECASE)
_FORMULA_ERROR = re.compile(r"#[A-Z/0]+[!?]|#{3,}")
_SEPARATORS = re.compile(r"[\s_.,:;/\\|'’#·\-\u00ad\u200b-\u2015\u2060\u2212\ufeff]+")  # noqa: RUF001


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def plain_id(text: str) -> str:
    """A spreadsheet turns 007 into 7, and a data frame into 7.0."""
    key = plain(text)
    number = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)
    return number[1] if number else key


def check_id(text: str, column: str, where: str) -> None:
    """Refuses what a spreadsheet has put in an id's place, since it may stand for several."""
    if _ROUNDED.fullmatch(text):
        raise InputError(
            f"{where} has {text} as its {column}, which a spreadsheet has rounded. "
            "Format the column as text, and enter the ids again."
        )
    if _FORMULA_ERROR.fullmatch(text):
        raise InputError(f"{where} has the error {text} as its {column}. Correct the cell.")


@functools.lru_cache(maxsize=1 << 16)
def patient_id(text: str) -> str:
    """For a patient's own figures. Ids are one only if they differ in case, outer spaces or Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()


class PatientIds:
    """The patients of one table. It refuses two ids that may or may not be one patient's."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._by_parts: dict[str, str] = {}
        self._by_joined_parts: dict[str, str] = {}

    def add(self, text: str, where: str) -> str:
        """Returns its `patient_id`."""
        key = patient_id(text)
        if key in self._known:
            return key
        _check_known(key, text, where)
        barcode = _TCGA_ID.match(key)
        parts = _parts(barcode[1] if barcode else plain_id(key))
        joined = _parts(_SEPARATORS.sub("", key))
        # 1-11 and 11-1 are two patients, but 111 could be either.
        other = self._by_parts.get(parts) or self._by_parts.get(joined) or self._by_joined_parts.get(parts)
        if other:
            difference = "a barcode's ending" if barcode else "separators or leading zeros"
            raise InputError(
                f"The patients {other} and {text!r} ({where}) differ only in {difference}. "
                "Write them alike if they are one patient, or else add a letter to one."
            )
        self._known.add(key)
        self._by_parts[parts] = f"{text!r} ({where})"
        self._by_joined_parts[joined] = self._by_parts[parts]
        return key


def _parts(key: str) -> str:
    """Without leading zeros, and with separators only between numbers."""
    spaced = re.sub(r"(?<!\d)0+(?=\d)", "", _SEPARATORS.sub(" ", key))
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def patient_key(text: str, where: str = "A table") -> str:
    """For a split, which joins all ids that may be one patient's: that costs a little data, and the opposite is a leak.

    A TCGA barcode goes on to name a sample. In BreakHis, `22549AB` and `22549CD` are two blocks of one case.
    Checkpoints hold digests of these keys, so they must not change.
    """
    key = plain_id(text)
    _check_known(key, text, where)
    known_form = _BREAKHIS_ID.fullmatch(key) or _TCGA_ID.match(key)
    if known_form:
        key = known_form[1]
    return "-".join(map(plain_id, re.findall(r"\d+|[^\W\d_]+", key))) or key


def _check_known(key: str, text: str, where: str) -> None:
    if key in MISSING:
        raise InputError(f"{where} has {text!r} as its patient. Fill it in, or delete the row.")


def endings(slide: str) -> Iterator[str]:
    """A slide's path without its suffix, and then each shorter ending of that."""
    path = PurePosixPath(slide.replace("\\", "/"))
    parts = (*path.parts[:-1], path.stem if path.suffix.lower() in SLIDE_SUFFIXES else path.name)
    return ("/".join(map(plain_id, parts[start:])) for start in range(len(parts)))
