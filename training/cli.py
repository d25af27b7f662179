"""`dbx-train`."""

from pathlib import Path
from typing import Any

import click

from dbx_edge.models.checkpoint import MODEL_CARD
from dbx_edge.models.encoder_spec import catalogue
from dbx_edge.runtime import extras, options
from dbx_edge.runtime.console import HELP_OPTIONS, command

_ENCODER = "A timm or transformers encoder, as OWNER/NAME[@REVISION] or a folder, in place of the preset's."


@click.group(context_settings=HELP_OPTIONS | {"show_default": True})
@click.version_option(package_name="dbx-edge")
def main() -> None:
    """Train a model, and write a checkpoint for dbx-export."""


@main.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-o", "--out", metavar="CHECKPOINT", required=True, type=click.Path(path_type=Path))
@click.option("--encoders", type=click.Choice(list(catalogue().presets)), default="paper")
@click.option("--embedding-encoder", help=_ENCODER)
@click.option("--vision-encoder", help=_ENCODER)
@options.mpp
@click.option("--epochs", type=click.IntRange(1), default=250)
@click.option("--views", type=click.IntRange(1, 64), default=8, help="Augmented views of each tile.")
@click.option("--folds", type=click.IntRange(2), default=3, help="Folds by patient, for the held-out figures.")
@click.option("--phantoms", type=click.IntRange(0, 100_000), default=0, help="Phantom tiles to add to DATA.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0)
@click.option("--demonstration", is_flag=True, help="Mark the model, and all that it writes, as a demonstration.")
@click.option("--credit", help="The data's source and licence, for the model card.")
def fit(
    data: Path,
    out: Path,
    encoders: str,
    embedding_encoder: str | None,
    vision_encoder: str | None,
    mpp: float | None,
    **settings: Any,
) -> None:
    """Fit the dual-branch model's heads on DATA: a folder of NAME.jpg with NAME_mask.png, one for each patient."""
    with command() as reporter:
        extras.require("train")
        from dbx_edge.training import fit as fitting

        embedding, vision = catalogue().presets[encoders]
        recipe = fitting.Recipe(embedding_encoder or embedding, vision_encoder or vision, **settings)
        checkpoint = fitting.fit(data, out, recipe, mpp, reporter)
        click.echo((checkpoint.folder / MODEL_CARD).read_text(encoding="utf-8"))
        click.echo(f"Wrote {out}. Next: dbx-export {out} -o BUNDLE")
