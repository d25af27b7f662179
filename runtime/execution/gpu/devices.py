"""Finds the card that a device name stands for."""

import os
import re
from dataclasses import dataclass

from dbx_edge.runtime.errors import BackendError, InputError
from dbx_edge.runtime.execution.gpu import cuda, nvml
from dbx_edge.runtime.execution.gpu.profiles import profiles
from dbx_edge.runtime.system import extras

MIN_CUDA = 13_000
MIN_DRIVER = 580
_ORDINAL = re.compile(r"cuda(?::([0-9]{1,3}))?")


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    """CUDA's number for the card, which follows CUDA_VISIBLE_DEVICES."""
    bus_id: str
    card: nvml.Card

    @property
    def name(self) -> str:
        """What to pass as --device."""
        return self.card.profile.name if self.card.profile else self.address

    @property
    def address(self) -> str:
        """The device that is this very card, even if the machine has two of its kind."""
        return f"cuda:{self.ordinal}"


class NoSuchCardError(BackendError):
    """The machine does not have the card that was named."""


def check_device_name(device: str, others: tuple[str, ...] = ("auto", "cpu")) -> None:
    if device not in (*others, *profiles()) and not _ORDINAL.fullmatch(device):
        raise InputError(f"{device!r} is not a device. Choose from {', '.join([*others, 'cuda:N', *profiles()])}.")


def list_gpus() -> list[Gpu]:
    """The cards that CUDA can use. A card that is there and unusable is an error, unless the user has hidden it."""
    cards = nvml.list_cards()
    if not cards or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    binding = cuda.binding()
    if binding.driver_version() < MIN_CUDA:
        raise BackendError(
            f"{cards[0]} has driver {cards[0].driver}, which is too old for CUDA 13. Install {MIN_DRIVER} or later."
        )
    return [Gpu(ordinal, bus_id, nvml.card_at(bus_id)) for ordinal, bus_id in enumerate(binding.bus_ids())]


def best_gpu() -> Gpu | None:
    """The newest card, and of those the largest. None if there is none, or if this install has no GPU support."""
    gpus = list_gpus() if extras.is_installed("pynvml") else []
    return max(gpus, key=lambda gpu: (float(gpu.card.compute_capability), gpu.card.memory_bytes), default=None)


def find_gpu(device: str, instead: str = "--device cpu") -> Gpu:
    """`instead` is what the error suggests if there is no such card."""
    gpus = list_gpus()
    numbered = _ORDINAL.fullmatch(device)
    if numbered:
        wanted = device
        found = [gpu for gpu in gpus if gpu.ordinal == int(numbered[1] or 0)]
    else:
        wanted = profiles()[device].title
        found = [gpu for gpu in gpus if gpu.card.kind == device]
    if found:
        return found[0]
    seen = ", ".join(f"cuda:{gpu.ordinal} is {gpu.card}" for gpu in gpus) or "no NVIDIA card with a driver was found"
    hidden = " (CUDA_VISIBLE_DEVICES is set)" if "CUDA_VISIBLE_DEVICES" in os.environ else ""
    remedy = f"Use --device {gpus[0].name}" if gpus else f"Install its driver, {MIN_DRIVER} or later"
    raise NoSuchCardError(f"This machine has no {wanted}: {seen}{hidden}. {remedy}, or use {instead}.")
