"""Tells the kind and the class names of each of a foreign model's outputs, from `--output` or from its shape."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dbx_edge.runtime.errors import InputError, ModelError

Shape = tuple[int, ...]
"""Of one tile's part of an output."""

SOLE_OUTPUT = "classifier"
SPATIAL = ("map", "points")

_WITH_CLASSES = ("classes", *SPATIAL)
_KINDS = (*_WITH_CLASSES, "value", "embedding")
_SHORTEST_EMBEDDING = 16
"""A shorter vector may as well be a second set of classes."""


@dataclass(frozen=True)
class StatedOutput:
    name: str
    kind: str
    classes: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "StatedOutput":
        name, _, rest = text.partition("=")
        kind, _, listed = rest.partition(":")
        if kind not in _KINDS or (listed and kind not in _WITH_CLASSES):
            raise InputError(
                f"--output {text} cannot be imported. Give NAME=classes:A,B, NAME=map:A,B, NAME=points:A, NAME=value "
                "or NAME=embedding."
            )
        classes = tuple(own.strip() for own in listed.split(",")) if listed else ()
        if "" in classes or len(set(classes)) < len(classes):
            raise InputError(f"--output {text} has an empty or a repeated class. Give each channel its own name.")
        return cls(name, kind, with_other(classes) if kind in ("classes", "map") else classes)


def plain_name(name: str) -> str:
    """As a column's or a file's name must be. Empty if it does not start with a letter."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:64]
    return plain if plain[:1].isalpha() else ""


def with_other(classes: tuple[str, ...]) -> tuple[str, ...]:
    """One name is that of a sigmoid, which tells its class from the rest."""
    return (f"not {classes[0]}", *classes) if len(classes) == 1 else classes


def giver_of_classes(outputs: Sequence[StatedOutput]) -> StatedOutput | None:
    """The output that calls each tile: the first of the kind `classes`, or else the first map."""
    return next((own for kind in ("classes", "map") for own in outputs if own.kind == kind), None)


def is_spatial(shape: Shape) -> bool:
    return math.prod(shape) > max(shape, default=1)


def shown(shape: Shape) -> str:
    return f"[{','.join(map(str, ('N', *shape)))}]"


def kinds_of(
    shapes: Mapping[str, Shape], stated: Sequence[StatedOutput], classes: tuple[str, ...]
) -> dict[int, StatedOutput]:
    """By each kept output's position in the model. Those that need class names and have none get `classes`."""
    names = list(shapes)
    found = _stated_kinds(names, stated) if stated else _evident_kinds(shapes, len(classes))
    has_giver = giver_of_classes(list(found.values())) is not None
    if classes and not has_giver and all(own.kind != "points" or own.classes for own in found.values()):
        raise InputError("Classes are named, but no output gives them. Name one with --output NAME=classes or map.")
    for position, own in found.items():
        shape = shapes[names[position]]
        if is_spatial(shape) != (own.kind in SPATIAL):
            fitting = "map or points" if is_spatial(shape) else "classes, value or embedding"
            raise ModelError(f"The output {names[position]} is {shown(shape)}, so it can only be {fitting}.")
        if own.kind == "points" and not own.classes:
            found[position] = replace(own, classes=("cell",) if has_giver or not classes else classes)
        elif own.kind in _WITH_CLASSES and not own.classes:
            if not classes:
                raise InputError(f"The output {names[position]} is {shown(shape)}. Pass --classes with their names.")
            found[position] = replace(own, classes=with_other(classes))
    return found


def _stated_kinds(names: list[str], stated: Sequence[StatedOutput]) -> dict[int, StatedOutput]:
    """By name if the model knows the names, which may leave outputs out. Otherwise by order."""
    known = [plain_name(name) or name for name in names]
    asked = [plain_name(own.name) or own.name for own in stated]
    if len(set(asked)) < len(asked):
        raise InputError("Two --output have the same name. Give each its own.")
    if all(known.count(name) == 1 for name in asked):
        return {known.index(name): own for name, own in zip(asked, stated, strict=True)}
    is_out_of_place = any(name in known and known.index(name) != at for at, name in enumerate(asked))
    if len(stated) != len(names) or is_out_of_place:
        raise InputError(
            f"The model's outputs are {', '.join(names)}. Give --output these names, or one each in order."
        )
    return dict(enumerate(stated))


def _evident_kinds(shapes: Mapping[str, Shape], classes: int) -> dict[int, StatedOutput]:
    kinds = [_kind_by_shape(shape, classes) for shape in shapes.values()]
    if len(shapes) == 1 and kinds != ["map"] and (classes or kinds == [""]):
        return {0: StatedOutput(SOLE_OUTPUT, "classes")}
    # A second map could as well be points.
    if "" in kinds or kinds.count("classes") > 1 or kinds.count("map") > 1:
        listed = ", ".join(f"{name} {shown(shape)}" for name, shape in shapes.items())
        raise InputError(f"The shapes of {listed} do not tell what each is. Give --output NAME=KIND for those to keep.")
    return dict(enumerate(map(StatedOutput, shapes, kinds)))


def _kind_by_shape(shape: Shape, classes: int) -> str:
    """Empty if the shape leaves a doubt."""
    if is_spatial(shape):
        return "map"
    width = math.prod(shape)
    if width == 1:
        return "value"
    if width == classes:
        return "classes"
    return "embedding" if width >= _SHORTEST_EMBEDDING else ""
