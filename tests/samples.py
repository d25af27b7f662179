"""Small encoders, slides and edits of bundles that the tests share."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image, ImageDraw

from dbx_edge.calibration.graphs.bundle_edit import write_manifest
from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.bundle.folder import Bundle
from dbx_edge.runtime.kinds import Answers, cellularity
from dbx_edge.runtime.progress import Reporter
from dbx_edge.runtime.scoring import Pictures
from dbx_edge.runtime.slides.tissue import TileState

ROOT = Path(__file__).parent.parent
PUBLIC_DATA = ROOT.parent / "shared" / "data"
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="the public sample data is not present")

SECTION = Phantom(seed=5, size_um=(1300.0, 1000.0))


class Notes(Reporter):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


def run_without(modules, command, *arguments):
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({modules.split()}));"
        f"from dbx_edge.{command}.cli import main; main()"
    )
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def invoke(command, *arguments):
    """Run a command in this process. An exception that is not an expected failure escapes."""
    return CliRunner().invoke(command, [str(argument) for argument in arguments], catch_exceptions=False)


def save_tiny_vit(folder):
    """A random three-block ViT as transformers saves one. Its position table needs resizing, as DINOv2's does."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=64, num_hidden_layers=3, num_attention_heads=2, patch_size=32, image_size=96, initializer_range=0.08
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    return folder


def save_tiny_cnn(folder):
    """A random narrow ResNet as timm saves one, with no licence."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    options = {"channels": [16, 16, 32, 32], "zero_init_last": False}
    model = timm.create_model("resnet10t", num_classes=0, **options)
    folder.mkdir(parents=True)
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    scaling = {"mean": [0.7, 0.5, 0.7], "std": [0.2, 0.25, 0.15]}
    config = {"architecture": "resnet10t", "num_classes": 0, "model_args": options, "pretrained_cfg": scaling}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def save_masked_images(folder, count=3):
    """Images whose left half is tumour and right half is not, with their masks."""
    folder.mkdir(parents=True)
    for index in range(count):
        halves = [Phantom(index, even_cellularity=share).render((0, 0), (512, 512), 0.5) for share in (100, 0)]
        Image.fromarray(np.hstack(halves)).save(folder / f"case{index}.png")
        Image.fromarray(np.tile(np.arange(1024) < 512, (512, 1))).save(folder / f"case{index}_mask.png")
    return folder


def save_tiff(path, pixels, mpp=(0.5, 0.5), levels=(1,), **options):
    """A lossless tiled TIFF that states its pixel size in its resolution tags."""
    if mpp:
        options |= {"resolution": (1e4 / mpp[0], 1e4 / mpp[1]), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as tiff:
        for factor in levels:
            level = np.asarray(Image.fromarray(pixels).reduce(factor))
            tiff.write(level, tile=(256, 256), compression="zlib", subfiletype=int(factor > 1), **options)
    return path


def change_manifest(folder, **changes):
    return write_manifest(folder, Bundle.open(folder).manifest.model_copy(update=changes))


def edit_manifest(folder, change):
    """As a person would, in an editor."""
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def set_verdict(folder, variant, verdict):
    manifest = Bundle.open(folder).manifest
    change = {"verdict": verdict, "reasons": ("set by a test",), "data": "real"}
    gate = [r.model_copy(update=change) if r.path.variant == variant else r for r in manifest.gate]
    return change_manifest(folder, gate=tuple(gate))


def change_weights(folder, variant, graph, node_name, change):
    """Apply `change` to the largest constant of the first node whose name holds `node_name`, and rehash the files."""
    import onnx_ir as ir

    from dbx_edge.calibration.graphs.onnx_files import save_graph

    bundle = Bundle.open(folder)
    file = bundle.graph_files(variant)[graph]
    model = ir.load(file)
    ir.external_data.load_to_model(model)
    node = next(node for node in model.graph if node_name in node.name)
    value = max((v for v in node.inputs if v.const_value is not None), key=lambda v: v.const_value.size)
    weights = value.const_value.numpy()
    value.const_value = ir.tensor(change(weights.copy()).astype(weights.dtype), name=value.name)
    save_graph(model, file)
    changed = bundle.manifest.variants[variant].files
    files = {name: digest for name, digest in bundle.manifest.files.items() if name not in changed}
    # With its verdicts, as if the fault showed only on this machine.
    records = [record for record in bundle.manifest.gate if record.path.variant == variant]
    return write_manifest(folder, bundle.manifest.model_copy(update={"files": files}), records)


def scramble(weights):
    return np.random.default_rng(0).permutation(weights.ravel()).reshape(weights.shape)


def sedeen(graphics, size_px=None):
    """A Sedeen session of graphics, each given as its type, description and points."""
    size = "<dimensions>{},{}</dimensions>".format(*size_px) if size_px else ""
    drawn = "".join(
        f'<graphic type="{kind}" name="Region {number}" description="{label}"><point-list>'
        + "".join(f"<point>{x},{y}</point>" for x, y in points)
        + "</point-list></graphic>"
        for number, (kind, label, points) in enumerate(graphics)
    )
    return f"<session><image>{size}<overlays>{drawn}</overlays></image></session>"


def corners(x, y, width, height):
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def save_patches(folder, patients=8, each=6, size_px=(96, 64)):
    """Small images, half without tumour and half full of it, with `labels.csv`."""
    folder.mkdir(parents=True)
    rows = ["file,label,patient"]
    for number in range(patients * each):
        pixels = Phantom(number, even_cellularity=95 * (number % 2)).render((0, 0), size_px, 1.0)
        Image.fromarray(pixels).save(folder / f"image{number}.png")
        rows.append(f"image{number}.png,{('benign', 'malignant')[number % 2]},person{number // each}")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")
    return folder


NUCLEI = {1: (5, (40, 20, 90)), 2: (11, (120, 60, 160)), 3: (6, (150, 40, 70))}
"""The radius and colour of each of BRCA-M2C's classes in `dotted_image`."""


def dotted_image(seed, side=256):
    """Discs on pink, and their rows of y, x and class. The more the seed, the more are tumour."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(np.clip(rng.normal((235, 180, 210), 6, (side, side, 3)), 0, 255).astype(np.uint8))
    rows = []
    for y, x in np.mgrid[16:side:32, 16:side:32].reshape(2, -1).T + rng.integers(-4, 5, ((side // 32) ** 2, 2)):
        kind = 2 if rng.random() < 0.1 + 0.15 * (seed % 6) else int(rng.choice([1, 3]))
        ImageDraw.Draw(image).circle((x + 0.5, y + 0.5), *NUCLEI[kind])
        rows.append((int(y), int(x), kind))
    return image, rows


def save_m2c(folder, patients=6):
    """A data set laid out as BRCA-M2C is."""
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for number in range(patients):
        (image, rows), stem = dotted_image(number), f"TCGA-ZZ-{number:04}-01Z-00-DX1_1_1_1000_1000_0.98"
        image.save(folder / "images" / f"{stem}.png")
        (folder / "labels" / f"{stem}_gt_class_coords.txt").write_text("".join(f"{y} {x} {k}\n" for y, x, k in rows))
    return folder


def rescored(result, grid, probabilities, overview=None):
    """A result of another grid, whose first tiles have these probabilities and whose others are glass."""
    is_tissue = np.arange(len(grid)) < len(probabilities)
    return dataclasses.replace(
        result,
        grid=grid,
        states=np.where(is_tissue, TileState.TISSUE, TileState.GLASS).astype(np.uint8),
        tissue_shares=is_tissue.astype(np.float32),
        section_shares=None,
        links=None,
        answers=Answers(probabilities, cellularity(result.manifest.classes, probabilities)),
        pictures=Pictures(result.pictures.overview if overview is None else overview, {}),
        audit=None,
    )
