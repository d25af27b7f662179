"""Asks the NVIDIA driver which cards there are."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType

from dbx_edge.runtime import extras
from dbx_edge.runtime.errors import BackendError
from dbx_edge.runtime.gpu.profiles import Profile, profiles


@dataclass(frozen=True)
class Card:
    name: str
    uuid: str
    memory_bytes: int
    compute_capability: str
    driver: str

    @property
    def profile(self) -> Profile | None:
        return next((p for p in profiles().values() if p.matches(self.name, self.memory_bytes)), None)

    @property
    def kind(self) -> str:
        """What gate records and engines are kept under: the profile's name, or else the card's name and memory."""
        return self.profile.name if self.profile else f"{self.name} {round(self.memory_bytes / 2**30)} GiB"


def list_cards() -> list[Card]:
    """Every NVIDIA card; none if there is no driver."""
    nvml = extras.load("pynvml", "rtx")
    try:
        with _session(nvml):
            handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
            return [
                Card(
                    name=nvml.nvmlDeviceGetName(handle),
                    uuid=nvml.nvmlDeviceGetUUID(handle),
                    memory_bytes=nvml.nvmlDeviceGetMemoryInfo(handle).total,
                    compute_capability="{}.{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(handle)),
                    driver=nvml.nvmlSystemGetDriverVersion(),
                )
                for handle in handles
            ]
    except nvml.NVMLError as error:
        if error.value in (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return []
        raise BackendError(
            f"The NVIDIA driver does not answer ({error}). Restart the machine, or reinstall the driver."
        ) from error


@contextmanager
def _session(nvml: ModuleType) -> Iterator[None]:
    nvml.nvmlInit()
    try:
        yield
    finally:
        nvml.nvmlShutdown()
