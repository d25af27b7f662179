"""Describes a bundle to the person who has just made it."""

from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.results import DEMONSTRATION

_STATUS = {"demonstration": DEMONSTRATION, "untrained": "Random weights: for dbx-bench only."}


def describe(bundle: Bundle) -> str:
    manifest = bundle.manifest
    size_mb = sum((bundle.folder / name).stat().st_size for name in manifest.files) / 1e6
    lines = [f"{bundle.folder}: model {manifest.name}, {', '.join(manifest.variants)}, {size_mb:,.0f} MB"]
    if manifest.status in _STATUS:
        lines.append(_STATUS[manifest.status])
    tiling = manifest.tiling
    takes = "Whole images" if tiling.whole else f"Tiles of {tiling.size_um:g} µm"
    classes = ", ".join(tile_class.name for tile_class in manifest.classes)
    margin = f", of which {tiling.margin_px} on each side are margin" if tiling.margin_px else ""
    calls = f" Classes: {classes}" if manifest.has_classes else ""
    lines.append(f"{takes}, resized to {tiling.input_px} px ({tiling.resize}){margin}.{calls}")
    for encoder in manifest.encoders:
        terms = "random weights" if manifest.status == "untrained" else f"licence {encoder.licence}"
        lines.append(f"Encoder {encoder.name}: {encoder.parameters:,} parameters, {terms}")
    lines += [
        f"DO NOT PASS THIS BUNDLE ON. It holds the weights of {encoder.name}: {encoder.restriction}."
        for encoder in manifest.encoders
        if encoder.restriction
    ]
    for record in manifest.gate:
        reasons = f" ({'; '.join(record.reasons)})" if record.reasons else ""
        lines.append(f"Gate for {record.path}: {record.verdict}{reasons}")
    lines += [
        f"Engines in {engines.variant} for {' and '.join(engines.devices)}, by {engines.flavour} {engines.version}"
        for engines in manifest.engines
    ]
    return "\n".join(lines)
