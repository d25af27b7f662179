"""The errors that dbx-edge raises. Each message gives the cause and the remedy."""


class DbxError(Exception):
    """Base of every expected failure."""


class InputError(DbxError):
    """An argument or a data set cannot be used as given."""


class OutputError(DbxError):
    """A result cannot be written where it was asked for."""


class OutputFullError(OutputError):
    """The folder is full or read-only, so no other result could be written there either."""


class MissingExtraError(DbxError):
    """An optional dependency is not installed."""


class BundleError(DbxError):
    """A bundle is missing, damaged, or lacks what was asked of it."""


class ModelError(DbxError):
    """A checkpoint or an encoder cannot be loaded or exported."""


class SlideError(DbxError):
    """A slide cannot be scored."""


class UnreadableRegionError(SlideError):
    """One part of a slide cannot be decoded; the rest may be sound."""


class NotColourError(SlideError):
    """An image without colour: a mask, or a greyscale or fluorescence scan."""


class ScanError(DbxError):
    """A scan cannot take a strip, or has no result."""


class ScanTimeoutError(ScanError):
    """The backlog stayed full. The strip was not taken, and may be pushed again."""


class ScanCancelledError(ScanError):
    """The scan was cancelled."""


class BackendError(DbxError):
    """A device or backend is absent, unusable, or computes wrong values."""


class NotFiniteError(BackendError):
    """The model gave infinite or NaN values for some tile."""


class GpuMemoryError(BackendError):
    """The card has too little free memory."""


class EngineBuildError(BackendError):
    """No engine fits the card, and none could be built."""


class GateError(DbxError):
    """A faster path does not give the reference's answers."""
