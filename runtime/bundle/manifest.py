"""The schema of a bundle's `manifest.json`."""

import math
from typing import Any, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from dbx_edge.runtime.bundle.schema import Doubt, InnerPath, Record, Status, TileClass, Tiling, json_hash

BUNDLE_FORMAT = 3
TILES = "tiles"
"""The source of a graph that takes pixels."""
FITTED_TILES = "fitted_tiles.json"
"""In a checkpoint, and so in its bundle."""
CELL_CHANNELS = 9
"""How many square maps a graph gives under the rule `cell_maps`."""

VariantName: TypeAlias = Literal["fp32", "fp16", "int8"]
Precision: TypeAlias = Literal["fp32", "bf16", "fp16", "int8"]
BackendName: TypeAlias = Literal["openvino", "onnxruntime", "tensorrt"]
Flavour: TypeAlias = Literal["tensorrt", "tensorrt-rtx"]
FusionRule: TypeAlias = Literal["sum_logits", "mean_probabilities", "cell_maps"]
Verdict: TypeAlias = Literal["passed", "inconclusive", "failed"]


class Graph(Record):
    """A network with one input and one float32 output of shape [N,width]."""

    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$")
    source: str
    width: int = Field(gt=0)
    parameters: int
    flops: int
    on_cpu: bool = False
    """It runs on the CPU in FP32 whatever the path, and has no engine."""


class Fusion(Record):
    rule: FusionRule = "sum_logits"
    graphs: tuple[str, ...] = Field(min_length=1)
    temperature: float = Field(gt=0)
    doubt: Doubt | None = None
    """With it, the first graph maps cells and all their epithelium, and the second judges that: one logit a tile."""

    @property
    def judge(self) -> str | None:
        return self.graphs[1] if self.doubt else None


class EncoderOrigin(Record):
    graph: str
    name: str
    revision: str | None
    licence: str
    parameters: int
    restriction: str | None
    """Why a bundle with these weights may not be passed on freely; None if it may."""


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
    """None stands for a figure that could not be computed."""

    tiles: int
    clear_tiles: int
    centred_errors: dict[str, float | None]
    clear_agreement: float | None
    agreement: float | None
    probability_difference: float | None
    cellularity_shift: float | None
    tile_error: float | None = None
    """For a model that finds cells: the mean difference in a tile's cellularity, in points."""
    far_tiles: float | None = None
    """For the same: the share of tiles whose cellularity differs by more than the gate's limit for one tile."""


class GateRecord(Record):
    path: ExecutionPath
    judged: tuple[str, ...] = ()
    """`Manifest.evidence` of what ran. The record holds for as long as the bundle has exactly that."""
    hardware: str
    data: Literal["real", "phantom"]
    verdict: Verdict
    reasons: tuple[str, ...]
    figures: GateFigures
    ms_per_tile: float
    """How long the gate's tiles took on this path."""


class ScreenFigures(Record):
    """A cascade against its teacher's FP32."""

    tiles: int
    clear_tiles: int
    clear_agreement: float | None
    agreement: float
    cellularity_shift: float | None
    """The largest of any slide's."""
    teacher_share: float


class ScreenRecord(Record):
    """In a student's bundle: how it screens for one teacher."""

    teacher_id: str
    temperatures: tuple[float, float]
    """The student's and the teacher's."""
    judged: tuple[str, ...] = ()
    """`Manifest.evidence` of both, as they ran."""
    student_path: ExecutionPath
    teacher_path: ExecutionPath
    threshold: float | None
    """The gap between its top two probabilities from which the student's answer stands. None if it cannot help."""
    verdict: Verdict
    reasons: tuple[str, ...]
    figures: ScreenFigures
    expected_speedup: float


class Manifest(Record):
    format: int = Field(ge=1)
    model_id: str
    name: str
    given_version: str | None = None
    date: str | None = None
    """The day in UTC on which the bundle was last changed. Format 1 has none."""
    status: Status
    classes: tuple[TileClass, ...] = Field(min_length=2)
    cutoffs: tuple[float, ...] | None = None
    """The highest percentage of each class but the last, if the labels were percentages."""
    limits: tuple[str, ...] = ()
    """What the model was not trained to do, which every result repeats."""
    tiling: Tiling
    graphs: tuple[Graph, ...]
    """In running order."""
    fusion: Fusion
    encoders: tuple[EncoderOrigin, ...]
    probes: InnerPath
    checkpoint: InnerPath | None
    variants: dict[VariantName, Variant]
    engines: tuple[EngineSet, ...] = ()
    gate: tuple[GateRecord, ...] = ()
    is_student: bool = False
    screens: tuple[ScreenRecord, ...] = ()
    files: dict[InnerPath, str]

    @model_validator(mode="after")
    def _parts_connect(self) -> Self:
        widths: dict[str, int] = {}
        for graph in self.graphs:
            if graph.source != TILES and graph.source not in widths:
                raise ValueError(f"graph {graph.name} reads {graph.source}, which does not run before it")
            widths[graph.name] = graph.width
        if self.finds_cells:
            maps, *judges = (widths.get(name, 2) for name in self.fusion.graphs)
            if math.sqrt(maps / CELL_CHANNELS) % 1 or judges != ([1] if self.fusion.doubt else []):
                raise ValueError("cells must come from one graph, which gives maps, and doubt from one logit a tile")
            if self.tiling.whole or len(self.cutoffs or ()) != len(self.classes) - 1:
                raise ValueError("a model that finds cells needs a tile size, and a cut-off between each two classes")
        elif self.fusion.doubt or any(widths.get(name) != len(self.classes) for name in self.fusion.graphs):
            raise ValueError("each fused graph must give one logit a class")
        networks = {graph.name for graph in self.graphs if not graph.on_cpu}
        if any(graph.source not in (networks if graph.on_cpu else {TILES, *networks}) for graph in self.graphs):
            raise ValueError("a graph on the CPU must read a network, and no graph may read it")
        if any(variant.graphs.keys() != widths.keys() for variant in self.variants.values()):
            raise ValueError("each variant must hold every graph")
        if any(engines.graphs.keys() != networks for engines in self.engines):
            raise ValueError("each engine set must hold every network")
        return self

    @property
    def version(self) -> str:
        """Its maker's name for it, or else a hash that changes with its settings and its files."""
        return self.given_version or json_hash([self.settings_hash, self.files])[:12]

    @property
    def finds_cells(self) -> bool:
        return self.fusion.rule == "cell_maps"

    @property
    def has_cellularity(self) -> bool:
        return all(tile_class.cellularity is not None for tile_class in self.classes)

    @property
    def encoder_graphs(self) -> tuple[str, ...]:
        return tuple(graph.name for graph in self.graphs if graph.source == TILES)

    def branch(self, encoder: str) -> tuple[Graph, ...]:
        """An encoder graph and those that follow from it."""
        members: dict[str, Graph] = {}
        for graph in self.graphs:
            if graph.name == encoder or graph.source in members:
                members[graph.name] = graph
        return tuple(members.values())

    @property
    def settings_hash(self) -> str:
        """Of all that decides an answer and is in no file but the manifest."""
        wiring = {"graphs": {"__all__": {"name", "source", "on_cpu"}}}
        deciding: dict[str, Any] = dict.fromkeys(("classes", "cutoffs", "tiling", "fusion"), True) | wiring
        unjudged = {"tiling": {"any_stain"}}
        # Without defaults, so that a field which a later version adds leaves the hash as it is.
        return json_hash(self.model_dump(mode="json", include=deciding, exclude=unjudged, exclude_defaults=True))

    def evidence(self, variant: VariantName, engines: EngineSet | None = None) -> tuple[str, ...]:
        """The hashes of all that decides a variant's answers: the settings, its graphs, and the engines that run."""
        names = self.variants[variant].files if variant in self.variants else ()
        return self.settings_hash, *(
            self.files.get(name, name) for name in (*names, *(engines.graphs.values() if engines else ()))
        )

    def screen_for(self, teacher: "Manifest") -> ScreenRecord | None:
        """The record for a teacher, unless a new temperature has voided it."""
        pair = (teacher.model_id, (self.fusion.temperature, teacher.fusion.temperature))
        return next((record for record in self.screens if (record.teacher_id, record.temperatures) == pair), None)

    def files_in_use(self) -> set[str]:
        used = {self.probes}
        used.update(name for variant in self.variants.values() for name in (*variant.files, *variant.card_files))
        used.update(name for engines in self.engines for name in engines.graphs.values())
        used.update(name for name in self.files if name.startswith(f"{self.checkpoint}/"))
        return used
