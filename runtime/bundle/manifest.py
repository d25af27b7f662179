"""The schema of a bundle's `manifest.json`."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from dbx_edge.runtime.arrays import Floats
from dbx_edge.runtime.bundle.schema import Doubt, InnerPath, Record, Status, TileClass, Tiling, json_hash

BUNDLE_FORMAT = 5
TILES = "tiles"
"""The source of a graph that takes pixels."""
FITTED_TILES = "fitted_tiles.json"
"""In a checkpoint, and so in its bundle."""

VariantName: TypeAlias = Literal["fp32", "fp16", "int8"]
Precision: TypeAlias = Literal["fp32", "bf16", "fp16", "int8"]
BackendName: TypeAlias = Literal["openvino", "onnxruntime", "tensorrt"]
Flavour: TypeAlias = Literal["tensorrt", "tensorrt-rtx"]
FusionRule: TypeAlias = Literal["sum_logits", "mean_probabilities"]
Verdict: TypeAlias = Literal["passed", "inconclusive", "failed"]

_NAME = r"^[a-z][a-z0-9_]*$"


class Output(Record):
    """One float32 output of a graph. `runtime.kinds` says what each kind means."""

    name: str = Field(pattern=_NAME)
    kind: str
    shape: tuple[PositiveInt, ...]
    """Of one tile's part, so without the first axis."""
    classes: tuple[str, ...] = ()
    """The names of a map's or a heat map's channels. Our cell models give none."""
    rim_px: int = Field(default=0, ge=0)
    """How many of its pixels, on each side, lie in the tile's margin."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kept_px(self) -> int:
        """A map's side without its rim."""
        return self.shape[-1] - 2 * self.rim_px

    def without_rim(self, maps: Floats) -> Floats:
        kept = slice(self.rim_px, self.rim_px + self.kept_px)
        return maps[..., kept, kept]


class Graph(Record):
    """A network with one input."""

    name: str = Field(pattern=_NAME)
    source: str
    """Its input: `TILES`, or the name of an earlier graph's output."""
    outputs: tuple[Output, ...] = Field(min_length=1)
    parameters: int
    flops: int
    on_cpu: bool = False
    """It runs on the CPU in FP32 whatever the path, and has no engine."""
    is_flattened: bool = False
    """Its files are from before format 4, and give all its outputs as one vector."""

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.outputs)


class Fusion(Record):
    """How a tile's probabilities are made."""

    rule: FusionRule = "sum_logits"
    """For several outputs of the kind `classes`."""
    temperature: float = Field(gt=0)


class EncoderOrigin(Record):
    graph: str
    name: str
    revision: str | None
    licence: str
    parameters: int
    restriction: str | None
    """Why a bundle with these weights may not be passed on freely; None if it may."""


class OriginalOutput(Record):
    """Which output of the original gave one of the bundle's, and how it was read. Only `dbx-bench` needs it."""

    position: int
    ending: str
    layout: str | None


class Origin(Record):
    """How the file that a model was imported from is fed and read."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    outputs: tuple[OriginalOutput, ...]
    """In the order of the bundle's."""
    is_quantised: bool = False
    """It had Q/DQ nodes. The bundle's INT8 is then that graph, and is never calibrated."""


class Variant(Record):
    graphs: dict[str, InnerPath]
    weights: tuple[InnerPath, ...]
    float_layers: tuple[str, ...] = ()
    """INT8 only: the layers that calibration left in float to pass the gate."""
    calibration_tiles: tuple[str, ...] = ()
    """INT8 only: short hashes of the tiles that calibrated it, which a later gate must leave out."""
    card_graphs: dict[str, InnerPath] = Field(default_factory=dict)
    """INT8 only: the same layers on the FP16 graphs, which engines are built from."""
    card_weights: tuple[InnerPath, ...] = ()

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.graphs.values(), *self.weights)

    @property
    def card_files(self) -> tuple[str, ...]:
        return (*self.card_graphs.values(), *self.card_weights)


class EngineSet(Record):
    """A variant's graphs, compiled by one TensorRT."""

    variant: VariantName
    flavour: Flavour
    version: str
    compute_capability: str
    devices: tuple[str, ...] = Field(min_length=1)
    system: str | None
    """The operating system that the engines are tied to, if any."""
    card: str | None
    """The kind of card that the engines are tied to, if any."""
    max_batch: int = Field(gt=0)
    graphs: dict[str, InnerPath]


class ExecutionPath(Record):
    """One way to run a bundle, and the unit that the gate judges."""

    backend: BackendName
    device: str = "cpu"
    """`cpu`, or a kind of card."""
    variant: VariantName
    arithmetic: Literal["fp32", "bf16", "fp16"] = "fp32"
    """What the layers that are not INT8 really compute in."""

    @property
    def precision(self) -> Precision:
        return "bf16" if (self.variant, self.arithmetic) == ("fp32", "bf16") else self.variant

    def __str__(self) -> str:
        mixed = self.precision != self.arithmetic and (self.variant, self.arithmetic) != ("int8", "fp32")
        detail = f" ({self.arithmetic} arithmetic)" if mixed else ""
        return f"{self.backend} {self.precision}{detail} on {self.device}"


class GateFigures(Record):
    """None stands for a figure that could not be computed. A kind of output may add figures of its own."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None] = Field(init=False)

    tiles: int
    clear_tiles: int
    centred_errors: dict[str, float | None]
    clear_agreement: float | None
    agreement: float | None
    probability_difference: float | None
    cellularity_shift: float | None
    tile_error: float | None = None
    """The mean difference in a tile's cellularity, in points."""
    far_tiles: float | None = None
    """The share of tiles whose cellularity differs by more than the gate's limit for one tile."""

    def get(self, name: str) -> float | None:
        value: float | None = getattr(self, name, None)
        return value


class GateRecord(Record):
    path: ExecutionPath
    judged: tuple[str, ...] = ()
    """`Manifest.hashes` of what ran. The record holds for as long as the bundle has exactly that."""
    hardware: str
    data: Literal["real", "phantom"]
    verdict: Verdict
    reasons: tuple[str, ...]
    figures: GateFigures
    ms_per_tile: float
    """How long the gate's tiles took on this path."""


class Manifest(Record):
    format: int = Field(ge=1)
    model_id: str
    name: str
    given_version: str | None = None
    date: str | None = None
    """The day in UTC on which the bundle was last changed. Format 1 has none."""
    status: Status
    classes: tuple[TileClass, ...] = Field(min_length=1)
    """A model that calls no tile anything has one, `tissue`."""
    cutoffs: tuple[float, ...] | None = None
    """The highest percentage of each class but the last, if the labels were percentages."""
    limits: tuple[str, ...] = ()
    """What the model was not trained to do, which every result repeats."""
    tiling: Tiling
    graphs: tuple[Graph, ...]
    """In running order."""
    fusion: Fusion
    doubt: Doubt | None = None
    """How an output of the kind `malignancy` is read."""
    encoders: tuple[EncoderOrigin, ...]
    probes: InnerPath
    checkpoint: InnerPath | None
    origin: Origin | None = None
    """Of a model that was imported."""
    variants: dict[VariantName, Variant]
    engines: tuple[EngineSet, ...] = ()
    gate: tuple[GateRecord, ...] = ()
    is_student: bool = False
    earlier_hashes: dict[str, str] = Field(default_factory=dict)
    """For a migrated bundle: what its settings' hash was, by what it is now. Its verdicts and results name the old."""
    files: dict[InnerPath, str]

    @model_validator(mode="after")
    def _parts_connect(self) -> Self:
        givers: dict[str, Graph] = {}
        for graph in self.graphs:
            if graph.source != TILES and graph.source not in givers:
                raise ValueError(f"graph {graph.name} reads {graph.source}, which does not run before it")
            source = givers.get(graph.source)
            if (source.on_cpu or source.is_flattened) if source else graph.on_cpu:
                raise ValueError("a graph on the CPU must read a network, and no graph may read it")
            givers |= dict.fromkeys(graph.output_names, graph)
        if len(givers) != len(self.outputs) or TILES in givers:
            raise ValueError(f"each output needs a name of its own, other than {TILES}")
        if any(variant.graphs.keys() != {graph.name for graph in self.graphs} for variant in self.variants.values()):
            raise ValueError("each variant must hold every graph")
        networks = {graph.name for graph in self.graphs if not graph.on_cpu}
        if any(engines.graphs.keys() != networks for engines in self.engines):
            raise ValueError("each engine set must hold every network")
        return self

    @property
    def version(self) -> str:
        """Its maker's name for it, or else a hash that changes with its settings and its files."""
        return self.given_version or json_hash([self.settings_hash, self.files])[:12]

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(output for graph in self.graphs for output in graph.outputs)

    def outputs_of(self, kind: str) -> tuple[Output, ...]:
        return tuple(output for output in self.outputs if output.kind == kind)

    @property
    def has_own_int8(self) -> bool:
        return self.origin is not None and self.origin.is_quantised

    @property
    def has_classes(self) -> bool:
        return len(self.classes) > 1

    @property
    def has_cellularity(self) -> bool:
        return all(tile_class.cellularity is not None for tile_class in self.classes)

    @property
    def encoder_graphs(self) -> tuple[str, ...]:
        return tuple(graph.name for graph in self.graphs if graph.source == TILES)

    def branch(self, encoder: str) -> tuple[Graph, ...]:
        """An encoder graph and those that follow from it."""
        return next(branch for branch in branches_of(self.graphs) if branch[0].name == encoder)

    @property
    def settings_hash(self) -> str:
        """Of all that decides an answer and is in no file but the manifest."""
        wiring = {"graphs": {"__all__": {"name", "source", "outputs", "on_cpu", "is_flattened"}}}
        deciding: dict[str, Any] = dict.fromkeys(("classes", "cutoffs", "tiling", "fusion", "doubt"), True) | wiring
        unjudged = {"tiling": {"any_stain"}}
        # Without defaults, so that a field which a later version adds leaves the hash as it is.
        present = json_hash(self.model_dump(mode="json", include=deciding, exclude=unjudged, exclude_defaults=True))
        return self.earlier_hashes.get(present, present)

    def hashes(self, variant: VariantName, engines: EngineSet | None = None) -> tuple[str, ...]:
        """Of all that decides a variant's answers: the settings, its graphs, and the engines that run."""
        names = self.variants[variant].files if variant in self.variants else ()
        if engines:
            names += tuple(engines.graphs.values())
        return self.settings_hash, *(self.files.get(name, name) for name in names)

    def files_in_use(self) -> set[str]:
        used = {self.probes}
        used.update(name for variant in self.variants.values() for name in (*variant.files, *variant.card_files))
        used.update(name for engines in self.engines for name in engines.graphs.values())
        used.update(name for name in self.files if name.startswith(f"{self.checkpoint}/"))
        return used


def branches_of(graphs: Sequence[Graph]) -> list[tuple[Graph, ...]]:
    """Each graph that takes tiles, with those that follow from it."""
    branches: list[list[Graph]] = []
    by_output: dict[str, list[Graph]] = {}
    for graph in graphs:
        branch = by_output.get(graph.source, [])
        if not branch:
            branches.append(branch)
        branch.append(graph)
        by_output |= dict.fromkeys(graph.output_names, branch)
    return [tuple(branch) for branch in branches]
