"""Recognises a foreign model, and gathers how it is fed from its own files and from the user."""

import hashlib
import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from dbx_edge.export.foreign.stated import StatedOutput, giver_of_classes, with_other
from dbx_edge.models.checkpoint import ENCODER_CONFIG, ENCODER_WEIGHTS
from dbx_edge.runtime.bundle import PAPER_CLASSES, TileClass, Tiling
from dbx_edge.runtime.errors import InputError, ModelError
from dbx_edge.runtime.system import sha256

# A bundle gets its engines without onnx installed.
if TYPE_CHECKING:
    from dbx_edge.export.foreign.onnx_file import OnnxFile

TORCHSCRIPT = "torchscript_model.pt"
Kind = Literal["onnx", "timm", "torchscript", "pt2"]
FILE_KINDS: dict[str, Kind] = {".onnx": "onnx", ".pt": "torchscript", ".pth": "torchscript", ".pt2": "pt2"}
Triple = tuple[float, float, float]


@dataclass(frozen=True)
class InputSettings:
    """None is what has not been said. Each field is an option of `dbx-export`."""

    classes: tuple[str, ...] | None = None
    cellularity: tuple[float, ...] | None = None
    mpp: float | None = None
    tile_px: int | None = None
    input_px: int | None = None
    margin_px: int | None = None
    resize: str | None = None
    mean: Triple | None = None
    std: Triple | None = None
    licence: str | None = None
    name: str | None = None
    outputs: tuple[str, ...] | None = None

    def over(self, defaults: "InputSettings") -> "InputSettings":
        return replace(defaults, **{f.name: v for f in fields(self) if (v := getattr(self, f.name)) is not None})


@dataclass(frozen=True)
class Foreign:
    kind: Kind
    name: str
    weights: Path
    classes: tuple[str, ...]
    """Those that the user or its files name. Its outputs decide whose they are."""
    cellularity: tuple[float, ...] | None
    tiling: Tiling
    mean: Triple
    std: Triple
    licence: str
    outputs: tuple[StatedOutput, ...]
    parsed: "OnnxFile | None"
    """Its file, if that is ONNX."""

    def identity(self) -> str:
        files = [self.weights, *(self.parsed.external_files if self.parsed else ())]
        classes = self.tile_classes(self.classes) if len(self.classes) > 1 else (self.classes, self.cellularity)
        facts = ([sha256(file) for file in files], classes, self.tiling, self.mean, self.std, *self.outputs)
        margin = str(self.tiling.margin_px or "")
        return hashlib.sha256((repr(facts) + margin).encode()).hexdigest()

    def tile_classes(self, names: tuple[str, ...]) -> tuple[TileClass, ...]:
        """Without names, the one class of a model that calls no tile anything."""
        percents = self.cellularity
        if percents is not None and not names:
            raise InputError("--cellularity needs an output that gives classes or a map. Leave it out.")
        if percents is not None and len(percents) != len(names):
            raise InputError(
                f"--cellularity has {len(percents)} values for {len(names)} classes. Give one for each of "
                f"{', '.join(names)}."
            )
        usual = {tile_class.name: tile_class.cellularity for tile_class in PAPER_CLASSES}
        values = percents or [usual[name] if usual.keys() == set(names) else None for name in names]
        classes = tuple(TileClass(name=name, cellularity=value) for name, value in zip(names, values, strict=True))
        return classes or (TileClass(name="tissue"),)


def is_foreign(source: Path) -> bool:
    return (source.is_file() and source.suffix.lower() in FILE_KINDS) or (source / ENCODER_CONFIG).is_file()


def find_weights(source: Path) -> tuple[Kind, Path]:
    if not is_foreign(source):
        raise InputError(f"{source} is not an ONNX, TorchScript or .pt2 file, nor a timm or WSInfer folder. Name one.")
    return _from_folder(source)[:2] if source.is_dir() else (FILE_KINDS[source.suffix.lower()], source)


def open_foreign(source: Path, said: InputSettings) -> Foreign:
    kind, weights = find_weights(source)
    parsed = None
    own = InputSettings()
    if source.is_dir():
        _, _, own = _from_folder(source)
    elif kind == "onnx":
        from dbx_edge.export.foreign.onnx_file import OnnxFile

        parsed = OnnxFile.open(source)
        own = InputSettings(input_px=parsed.fixed_side)
    outputs = tuple(map(StatedOutput.parse, said.outputs or ()))
    giver = giver_of_classes(outputs)
    listed = giver.classes if giver and giver.classes else None
    if listed and said.classes and with_other(said.classes) != listed:
        raise InputError("--classes and --output name different classes. Give them once.")
    settings = said.over(InputSettings(classes=listed).over(own))
    missing = [name for name in ("mpp", "mean", "std") if getattr(settings, name) is None]
    if missing:
        raise InputError(f"{source} does not say how it is fed. Pass {' and '.join(f'--{name}' for name in missing)}.")
    assert settings.mpp is not None and settings.mean and settings.std
    tile_px = settings.tile_px or settings.input_px
    if tile_px is None:
        raise InputError(
            f"{source} does not state its tiles' size. Pass --tile-px with the size that it was trained on."
        )
    input_px = settings.input_px or tile_px
    if settings.resize is None and input_px != tile_px:
        raise InputError(
            f"Tiles of {tile_px} px are resized to {input_px}. Pass --resize with the filter of its training."
        )
    if min(settings.std) <= 0 or max(*settings.mean, *settings.std) > 1:
        raise InputError("--mean and --std are for pixels from 0 to 1, and --std is above 0. Divide them by 255.")
    if settings.cellularity and max(settings.cellularity) <= 1:
        raise InputError("--cellularity is in percent. Give 80 for 0.8.")
    classes = settings.classes or ()
    if "" in classes or len(set(classes)) != len(classes):
        raise InputError("Give --classes two or more different names, in the order of the model's outputs.")
    margin_px = settings.margin_px or 0
    widest_px = min(2 * input_px // 5, (input_px - 8) // 2)
    if margin_px > widest_px:
        raise InputError(f"--margin-px {margin_px} leaves too little of {input_px} px. Give at most {widest_px}.")
    try:
        sizes = {"size_um": round(tile_px * settings.mpp, 6), "size_px": tile_px, "input_px": input_px}
        tiling = Tiling.model_validate(sizes | {"resize": settings.resize or "bilinear", "margin_px": margin_px})
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise InputError(f"{source} has an unusable {first['loc'][0]}: {first['msg']}. Check its options.") from invalid
    name = settings.name or (source.resolve().name if source.is_dir() else source.stem)
    licence = settings.licence or "unknown"
    return Foreign(
        kind=kind,
        name=name,
        weights=weights,
        classes=classes,
        cellularity=settings.cellularity,
        tiling=tiling,
        mean=settings.mean,
        std=settings.std,
        licence=licence,
        outputs=outputs,
        parsed=parsed,
    )


def _from_folder(folder: Path) -> tuple[Kind, Path, InputSettings]:
    from dbx_edge.models.hub import licence_in

    file = folder / ENCODER_CONFIG
    kind: Kind
    try:
        config = json.loads(file.read_bytes())
        if "spec_version" in config:
            kind, weights, settings = "torchscript", folder / TORCHSCRIPT, _wsinfer(config)
        else:
            kind, weights, settings = "timm", folder / ENCODER_WEIGHTS, _timm(config)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{file} is not a timm or WSInfer configuration ({cause}). Download it again.") from error
    if not weights.is_file():
        raise ModelError(f"{folder} lacks {weights.name}. Download or save the model again.")
    return kind, weights, replace(settings, licence=licence_in(folder))


def _triple(values: Any) -> Triple:
    red, green, blue = map(float, values)
    return red, green, blue


def _timm(config: dict[str, Any]) -> InputSettings:
    own = config.get("pretrained_cfg", config) if config["architecture"] else {}
    names = config.get("label_names") or own.get("label_names")
    return InputSettings(
        classes=tuple(map(str, names)) if names else None,
        input_px=own["input_size"][-1] if "input_size" in own else None,
        resize=own.get("interpolation"),
        mean=_triple(own["mean"]) if "mean" in own else None,
        std=_triple(own["std"]) if "std" in own else None,
    )


def _wsinfer(config: dict[str, Any]) -> InputSettings:
    """WSInfer resizes a Pillow image through torchvision, whose filter is bilinear unless another is numbered."""
    steps = {step["name"]: step.get("arguments") or {} for step in config["transform"]}
    known = [name for name in ("Resize", "ToTensor", "Normalize") if name in steps]
    if list(steps) != known or "ToTensor" not in steps:
        raise ValueError(f"its transform is {', '.join(steps)}, and only Resize, ToTensor, Normalize is known")
    resize, scaling = steps.get("Resize", {}), steps.get("Normalize", {"mean": (0, 0, 0), "std": (1, 1, 1)})
    size = resize.get("size", config["patch_size_pixels"])
    if len(sides := set(size if isinstance(size, list) else [size])) != 1:
        raise ValueError("its input is not square")
    names = tuple(map(str, config["class_names"]))
    return InputSettings(
        classes=with_other(names),
        mpp=float(config["spacing_um_px"]),
        tile_px=int(config["patch_size_pixels"]),
        input_px=int(sides.pop()),
        resize={2: "bilinear", 3: "bicubic"}[resize.get("interpolation", 2)],
        mean=_triple(scaling["mean"]),
        std=_triple(scaling["std"]),
    )
