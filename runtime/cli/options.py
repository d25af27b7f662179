"""Command-line options that several commands share."""

from pathlib import Path
from typing import get_args

import click

from dbx_edge.runtime.bundle import BackendName, Precision
from dbx_edge.runtime.cohort import SETTLE_SECONDS
from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.execution import check_device_name, profiles
from dbx_edge.runtime.slides import check_mpp


def _or_built_in(_context: click.Context, _option: click.Parameter, given: tuple[Path, ...]) -> tuple[Path | None, ...]:
    return given or (None,)


def _plausible_mpp(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
    try:
        check_mpp(value)
    except InputError as error:
        raise click.UsageError(str(error)) from error
    return value


class DeviceName(click.ParamType[str]):
    name = "device"

    def __init__(self, others: tuple[str, ...] = ("auto", "cpu")) -> None:
        self._others = others

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return f"[{'|'.join([*self._others, 'cuda:N', *profiles()])}]"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            check_device_name(value.lower(), self._others)
        except InputError as error:
            self.fail(str(error), param, ctx)
        return value.lower()


models = click.option(
    "--model",
    "models",
    metavar="BUNDLE",
    type=click.Path(path_type=Path),
    multiple=True,
    callback=_or_built_in,
    help="Default: cells, the built-in model. Repeat it for several on one read: the others write to models/.",
)
device = click.option("--device", type=DeviceName(), default="auto", help="Default: the best card, or else the CPU.")
mpp = click.option(
    "--mpp", type=float, callback=_plausible_mpp, help="Pixel size in micrometres, for files that state none."
)
override_mpp = click.option("--override-mpp", is_flag=True, help="Use --mpp even where a slide states its own.")
settle = click.option(
    "--settle",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=SETTLE_SECONDS,
    show_default=True,
    help="With --watch, how long a slide's files must stay unchanged.",
)
dicom = click.option(
    "--dicom", is_flag=True, help="Also write DICOM objects, which carry the patient's identity. For DICOM slides."
)
backend = click.option(
    "--backend", type=click.Choice(get_args(BackendName)), help="Default: the fastest that is installed."
)
precision = click.option(
    "--precision", type=click.Choice(get_args(Precision)), help="Default: the fastest that the gate allows."
)
threads = click.option(
    "--threads", metavar="N", type=click.IntRange(1), help="Keep all the work to N cores. Default: all."
)
screen = click.option(
    "--screen",
    metavar="STUDENT",
    type=click.Path(path_type=Path),
    help="A small model, such as cells, scores every tile, and the first --model only a few.",
)
