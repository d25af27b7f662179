"""Decodes JPEG so that damage is noticed: a stored tile in a colour space that the caller decides, or a whole file."""

import re
from collections.abc import Iterator

import numpy as np
import simplejpeg

from dbx_edge.runtime.arrays import Pixels

_START = b"\xff\xd8"
_END = b"\xff\xd9"
_SCAN = 0xDA
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_DAMAGE = re.compile(r"premature end|bad Huffman|instead of RST|\d{3} extraneous bytes", re.IGNORECASE)
"""libjpeg's words. Sound cameras leave a few extraneous bytes, so only a hundred or more count."""
_SECTOR = 512
_ZEROS = re.compile(b"\0{%d}\0*" % _SECTOR)
_SLACK = 2
"""Bytes. Those beside a hole may be zeros by chance."""


class LostSectorError(ValueError):
    """Zeros stand in the midst of a JPEG that does not decode."""


def decode_jpeg(data: bytes, tables: bytes | None, shape: tuple[int, int, int], is_ycbcr: bool) -> Pixels:
    """`tables` are those that a TIFF's tiles share. Raises `ValueError` if it is damaged, or larger than `shape`."""
    shared = _without_markers(tables.rstrip(b"\0")).removesuffix(_END) if tables else b""
    whole = _START + _ADOBE + bytes([is_ycbcr]) + shared + _without_markers(data)
    colours = "RGB" if shape[2] == 3 else "GRAY"
    try:
        # Strict, since libjpeg otherwise paints the rest of a damaged tile grey and says nothing.
        pixels: Pixels = simplejpeg.decode_jpeg(whole, colours, buffer=np.empty(shape, np.uint8), strict=True)
    except ValueError as error:
        # Some encoders pad a tile with zeros, before its last marker or after it.
        unpadded = whole.rstrip(b"\0").removesuffix(_END).rstrip(b"\0")
        if _ZEROS.search(unpadded):
            raise LostSectorError("a part of it is zeros") from error
        raise
    return pixels


def decode_jpeg_file(data: bytes) -> Pixels | None:
    """Raises `ValueError` if it is damaged. None if it is only unusual, so that a lenient decoder must read it."""
    _check_no_hole(data)
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(data, strict=True)
    except ValueError as error:
        if _DAMAGE.search(str(error)):
            raise
        return None
    return pixels


def _check_no_hole(data: bytes) -> None:
    """A disk or a download loses whole sectors, which read as zeros and often still decode.

    An even area can be coded as zeros too, but those hardly ever both start and end with a sector.
    """
    sectors = np.frombuffer(data, np.uint8, len(data) // _SECTOR * _SECTOR).reshape(-1, _SECTOR)
    if sectors.max(axis=1, initial=0).all():
        return
    start = max((end for _, end in _segments(data)), default=0)
    for zeros in _ZEROS.finditer(data, start, max(start, data.find(_END, start))):
        if -zeros.start() % _SECTOR <= _SLACK and zeros.end() % _SECTOR <= _SLACK:
            raise ValueError(f"{len(zeros[0]):,} bytes of it are zeros")


def _segments(jpeg: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each that comes before the pixels."""
    at = len(_START)
    while at + 1 < len(jpeg) and jpeg[at + 1] not in (_SCAN, _END[1]):
        end = at + 2 + int.from_bytes(jpeg[at + 2 : at + 4])
        yield at, end
        at = end


def _without_markers(jpeg: bytes) -> bytes:
    """A JPEG without its start and its application segments, which would state a colour space of their own."""
    if not jpeg.startswith(_START):
        raise ValueError("not a JPEG")
    kept = []
    end = len(_START)
    for start, end in _segments(jpeg):
        if not 0xE0 <= jpeg[start + 1] <= 0xEF:
            kept.append(jpeg[start:end])
    return b"".join([*kept, jpeg[end:]])
