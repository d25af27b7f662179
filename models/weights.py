"""Moves a model between a checkpoint and torch."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch

from dbx_edge.models.checkpoint import DESCRIPTION, ENCODER_FILES, HEADS, MODEL_CARD, Checkpoint, Description
from dbx_edge.models.dual_branch import DualBranch, Heads
from dbx_edge.models.encoder_spec import catalogue
from dbx_edge.models.encoders import Encoder, build_encoder
from dbx_edge.runtime.errors import ModelError
from dbx_edge.runtime.storage import new_folder, write_text


def load_encoder(checkpoint: Checkpoint, branch: str) -> Encoder:
    spec = checkpoint.description.encoders[branch]
    folder = checkpoint.folder / spec.folder if spec.folder else None
    return build_encoder(spec, checkpoint.description.tiling.input_px, folder)


def load_heads(checkpoint: Checkpoint) -> Heads:
    try:
        state = safetensors.torch.load_file(checkpoint.folder / HEADS)
        widths = (state["knowledge_block.0.weight"].shape[1], state["vision.weight"].shape[1])
        heads = Heads(widths, len(checkpoint.description.classes))
        heads.load_state_dict(state, strict=True)
    except (KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise ModelError(f"{checkpoint.folder / HEADS} is damaged ({error}). Copy it again.") from error
    return heads.eval().requires_grad_(False)


def load_model(checkpoint: Checkpoint) -> DualBranch:
    embedding, vision = load_encoder(checkpoint, "embedding"), load_encoder(checkpoint, "vision")
    return DualBranch(embedding, vision, load_heads(checkpoint), checkpoint.description.temperature).eval()


def save_checkpoint(
    folder: Path,
    description: Description,
    heads: Heads,
    local_encoders: Mapping[str, Path] | None = None,
    model_card: str | None = None,
) -> Checkpoint:
    """Write a new checkpoint. An encoder from a local folder, given by branch, is copied into it."""
    with new_folder(folder) as scratch:
        write_text(scratch / DESCRIPTION, description.model_dump_json(indent=2, exclude_none=True) + "\n")
        (scratch / HEADS).write_bytes(safetensors.torch.save(heads.state_dict()))
        for branch, source in (local_encoders or {}).items():
            target = scratch / str(description.encoders[branch].folder)
            target.mkdir(parents=True)
            for name in ENCODER_FILES:
                shutil.copyfile(source / name, target / name)
        if model_card is not None:
            write_text(scratch / MODEL_CARD, model_card)
    return Checkpoint.open(folder)


def save_paper_untrained(folder: Path) -> Checkpoint:
    """The paper's architecture with seeded random weights, for timing."""
    known = catalogue()
    random = {"revision": None, "seed": 0, "licence": "apache-2.0", "restriction": None}
    embedding, vision = (
        spec.model_copy(update=random) for name in known.presets["paper"] if (spec := known.find(name))
    )
    # At Virchow2's own layer scale of 1e-5, random blocks would leave no trace in the output.
    embedding = embedding.model_copy(update={"options": embedding.options | {"init_values": 0.1}})
    description = Description(name="paper-untrained", status="untrained", embedding=embedding, vision=vision)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return save_checkpoint(folder, description, Heads((2560, 768), len(description.classes)))
