"""What the tile cutter asks of a slide."""

from typing import Protocol

from PIL import Image

from dbx_edge.runtime.arrays import Mask, Pixels

GLASS = (255, 255, 255)
"""What stands in for pixels that were not scanned."""

CACHE_BYTES = 32 << 20
"""For the decoded tiles that a reader keeps."""

MAX_DECODED_PIXELS = 170_000_000
"""The most that a reader holds at once, for a file that is not tiled."""

PHANTOM_MARK = "dbx-edge phantom"
"""In a slide's description, says that it shows no real tissue."""


class Slide(Protocol):
    """A source of RGB pixels that any number of threads may read."""

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and height at level 0."""

    @property
    def downsamples(self) -> tuple[float, ...]:
        """Level-0 pixels to a pixel of each level, in rising order."""

    @property
    def stored_tiles_px(self) -> tuple[tuple[int, int] | None, ...]:
        """For each level, the width and height of the pieces that are decoded whole, if they are known."""

    @property
    def stated_mpp(self) -> tuple[float, float] | None:
        """The file's own µm per level-0 pixel in x and y, plausible or not."""

    @property
    def bounds_origin_px(self) -> tuple[int, int]:
        """Where the scanned area starts at level 0. Viewers such as QuPath count from there."""

    @property
    def objective_power(self) -> float | None: ...

    @property
    def is_phantom(self) -> bool: ...

    def read(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Pixels:
        """Read from a level-0 origin a size in the level's pixels, with glass where nothing was scanned.

        Raises `UnreadableRegionError` if the pixels cannot be decoded.
        """

    def unstored(self, origin_px: tuple[int, int], level: int, size_px: tuple[int, int]) -> Mask | None:
        """Which pixels of the same region the file leaves out. None if there are none. It seldom decodes."""

    def close(self) -> None: ...


def on_glass(image: Image.Image) -> Image.Image:
    """Lay an RGBA image on glass."""
    glass = Image.new("RGB", image.size, GLASS)
    glass.paste(image, mask=image)
    return glass
