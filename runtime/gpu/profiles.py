"""The cards that dbx-edge knows by name."""

from importlib import resources

from pydantic import TypeAdapter

from dbx_edge.runtime.schema import Record


class Profile(Record):
    name: str
    title: str
    nvml_name: str
    memory_gib: int
    compute_capability: str

    def matches(self, nvml_name: str, memory_bytes: int) -> bool:
        """The 8 GB RTX 3060 has the 12 GB card's name. Error correction takes up to a sixteenth of the memory."""
        return nvml_name == self.nvml_name and abs(memory_bytes / 2**30 - self.memory_gib) < 1


def profiles() -> dict[str, Profile]:
    text = resources.files("dbx_edge.runtime.gpu").joinpath("profiles.json").read_bytes()
    return {profile.name: profile for profile in TypeAdapter(list[Profile]).validate_json(text)}
