"""Loads either flavour of TensorRT, and turns its failures, which are `None` or `False`, into errors."""

from typing import Any, Literal, TypeAlias, TypeVar

from dbx_edge.runtime import extras
from dbx_edge.runtime.errors import BackendError

Flavour: TypeAlias = Literal["tensorrt", "tensorrt-rtx"]
Value = TypeVar("Value")

# The wrappers are source-only, so an offline install may have just the bindings.
_MODULES: dict[Flavour, tuple[str, ...]] = {
    "tensorrt": ("tensorrt", "tensorrt_bindings"),
    "tensorrt-rtx": ("tensorrt_rtx", "tensorrt_rtx_bindings"),
}
EXTRAS: dict[Flavour, str] = {"tensorrt": "gpu", "tensorrt-rtx": "rtx"}


def installed_flavours() -> list[Flavour]:
    return [flavour for flavour, modules in _MODULES.items() if any(map(extras.is_installed, modules))]


class TensorRt:
    """One flavour's module as `api`, with a logger that keeps its errors for our messages and prints nothing."""

    def __init__(self, flavour: Flavour) -> None:
        name = next(filter(extras.is_installed, _MODULES[flavour]), _MODULES[flavour][0])
        api: Any = extras.load(name, EXTRAS[flavour])
        errors: list[str] = []

        class Logger(api.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(api.ILogger.ERROR):
                    errors.append(message)

        self.flavour, self.api, self.logger, self._errors = flavour, api, Logger(), errors
        self.version = str(api.__version__)

    def check(self, result: Value | None, action: str, remedy: str) -> Value:
        if result is None or result is False:
            cause = "; ".join(self._errors[-3:]) or "it gave no reason"
            self._errors.clear()
            raise BackendError(f"{self.flavour} {self.version} could not {action} ({cause}). {remedy}")
        return result
