"""The cards that dbx-edge knows by name."""

from importlib import resources

from pydantic import TypeAdapter

from dbx_edge.runtime.bundle import Record


class PaperFigures(Record):
    """What Balaha et al. report for PyTorch FP16 at batch 32."""

    ms_per_patch: float
    gpu_gb: float | None = None
    slide_seconds: float | None = None


class Profile(Record):
    """The peaks are dense tensor-core rates, derived from the card's multiprocessors and boost clock."""

    name: str
    title: str
    nvml_name: str
    memory_gib: int
    compute_capability: str
    fp16_tflops: float
    fp16_tflops_with_fp32_sums: float
    int8_tops: float
    memory_gb_per_s: float
    power_w: float
    paper: PaperFigures | None = None

    def peak_tflops(self, precision: str) -> float | None:
        return {"fp16": self.fp16_tflops, "int8": self.int8_tops}.get(precision)

    def matches(self, nvml_name: str, memory_bytes: int) -> bool:
        """The 8 GB RTX 3060 has the 12 GB card's name. Error correction takes up to a sixteenth of the memory."""
        return nvml_name == self.nvml_name and abs(memory_bytes / 2**30 - self.memory_gib) < 1


def profiles() -> dict[str, Profile]:
    text = resources.files(__package__).joinpath("profiles.json").read_bytes()
    return {profile.name: profile for profile in TypeAdapter(list[Profile]).validate_json(text)}
