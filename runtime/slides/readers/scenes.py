"""What files with several images have in common: units, channel names, and telling a scan from a label."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from dbx_edge.runtime.errors import SlideError

MAX_SCENES = 500
UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "micrometer"), 1.0),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
}
LEAST_AREA = 1 / 3
"""Of a scan's pixels. A picture beside it has fewer."""
_ASSOCIATED = re.compile(r"(slide )?(label|macro|overview|thumbnail|preview)( image)?", re.IGNORECASE)
_OVERVIEW_MPP = 1.5


class _Scaled(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def area_px(self) -> int: ...

    @property
    def mpp(self) -> tuple[float, float] | None: ...


_Image = TypeVar("_Image", bound=_Scaled)


def without_associated(images: list[_Image]) -> list[_Image]:
    """Without those that are named as a picture beside the scan, unless all are. Some people call a scan so."""

    def is_scan(image: _Image) -> bool:
        named = _ASSOCIATED.fullmatch(image.name.strip())
        if named is None:
            return True
        if named[2].lower() not in ("overview", "preview") or image.mpp is None or image.mpp[0] >= _OVERVIEW_MPP:
            return False
        # A small picture that states a scan's very pixel size may only have had it copied.
        return not any(image.mpp == other.mpp and image.area_px <= LEAST_AREA * other.area_px for other in images)

    return list(filter(is_scan, images)) or images


def without_overviews(images: list[_Image]) -> list[_Image]:
    if all(image.mpp is None or image.mpp[0] >= _OVERVIEW_MPP for image in images):
        return images
    return [image for image in images if image.mpp is None or image.mpp[0] < _OVERVIEW_MPP]


def rgb_order(names: Sequence[str], count: int) -> list[int]:
    """Which of `count` channels are red, green and blue. Without such names, they are taken as they come."""
    initials = [name.strip()[:1].lower() for name in names]
    return [initials.index(letter) for letter in "rgb"] if sorted(initials) == ["b", "g", "r"] else list(range(count))


def check_scene_count(path: Path, count: int) -> None:
    if count > MAX_SCENES:
        raise SlideError(f"{path.name} holds {count:,} images; the limit is {MAX_SCENES}. Stitch them first.")


def scene_index(path: Path, scene: int | None, count: int) -> int:
    """From the user's number, which counts from 1 and may be left out if there is only one."""
    if scene not in range(1, count + 1) and (scene is not None or count > 1):
        raise SlideError(
            f"{path.name} holds {count} scene{'s' * (count > 1)}. dbx-run scores each. In Python, pass `scene`, "
            f"from 1 to {count}; for training, export each scene as a file."
        )
    return (scene or 1) - 1
