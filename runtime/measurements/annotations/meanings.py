"""What the label of an area means for the tumour bed."""

import re
import unicodedata
from enum import Enum, auto

from dbx_edge.runtime.measurements.annotations.shapes import Shape


class Meaning(Enum):
    BED = auto()
    LEFT_OUT = auto()
    NOT_BED = auto()
    UNSAID = auto()


# Matched against a label's letters alone, so spaces, underscores and numbers make no difference.
_BED = re.compile(r"(residual)?(tumou?r)?bed(area|outline)?(revised|corrected|edited|final|new|copy)?")
_LEFT_OUT = re.compile(
    r"(ignored?|exclu(ded?|sion)|leftout|art[ie]facts?|(tissue)?folds?|pen|ink|marker|(air)?bubbles?|blur(red)?|"
    r"outoffocus)(mark(s|ings?)?|pen|art[ie]facts?|area|region)?"
)
_NO_TUMOUR = re.compile(
    r"(healthy|normal|benign|negative|stroma|fat|adipose|necrosis|background|immunecells|lymphocytes|"
    r"(no|non|not)(tumou?r|cancer|(tumou?r)?bed)|tumou?rfree)(tissue|breast|area|region)?"
)


def meaning_of(shape: Shape) -> Meaning:
    """By its label, or by its name: a viewer has both, and people use either."""
    texts = [unicodedata.normalize("NFKC", text).strip() for text in (shape.label or "", shape.name)]
    words = [re.sub(r"[\W\d_]", "", text.casefold()) for text in texts]
    if any(text.endswith("*") for text in texts) or _LEFT_OUT.fullmatch(words[0]):
        return Meaning.LEFT_OUT
    if any(map(_BED.fullmatch, words)):
        return Meaning.BED
    return Meaning.NOT_BED if shape.is_tile or any(map(_NO_TUMOUR.fullmatch, words)) else Meaning.UNSAID
