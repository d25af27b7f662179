"""A model as a scanner gets it: the manifest, its files, and the built-in one.
`permission` is the one answer to "may this precision run here, and on what evidence?"."""

from dbx_edge.runtime.bundle.folder import BUILT_IN, Bundle, anchored, is_bundle
from dbx_edge.runtime.bundle.manifest import (
    BUNDLE_FORMAT,
    FITTED_TILES,
    TILES,
    BackendName,
    EncoderOrigin,
    EngineSet,
    ExecutionPath,
    Flavour,
    Fusion,
    FusionRule,
    GateFigures,
    GateRecord,
    Graph,
    Manifest,
    Origin,
    OriginalOutput,
    Output,
    Precision,
    Variant,
    VariantName,
    Verdict,
    branches_of,
)
from dbx_edge.runtime.bundle.migration import as_its_files_have_it, read_manifest, unflattened
from dbx_edge.runtime.bundle.permission import (
    HALF_ARITHMETIC,
    GateStatus,
    Permission,
    gate_statuses,
    permission,
    with_records,
)
from dbx_edge.runtime.bundle.schema import (
    PAPER_CLASSES,
    Doubt,
    InnerPath,
    Record,
    Status,
    TileClass,
    Tiling,
    json_hash,
    read_record,
)
