"""Builds a frozen encoder from its `EncoderSpec`."""

import inspect
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from dbx_edge.models import hub
from dbx_edge.models.checkpoint import ENCODER_WEIGHTS
from dbx_edge.models.encoder_spec import EncoderSpec
from dbx_edge.models.nomic import NomicVision
from dbx_edge.runtime.errors import ModelError


class Encoder(nn.Module):
    """Maps uint8 RGB tiles [N,H,W,3] to L2-normalised float32 embeddings.

    Only `trunk` may be lowered to FP16: pooling and the L2 norm overflow there.
    """

    offset: Tensor
    gain: Tensor

    def __init__(self, spec: EncoderSpec, trunk: nn.Module) -> None:
        super().__init__()
        self.spec = spec
        self.trunk = trunk.eval().requires_grad_(False)
        self.register_buffer("offset", torch.tensor(spec.mean).view(3, 1, 1) * 255, persistent=False)
        self.register_buffer("gain", 1 / (torch.tensor(spec.std).view(3, 1, 1) * 255), persistent=False)

    def forward(self, tiles: Tensor) -> Tensor:
        return self.embed(self.normalised(tiles))

    def normalised(self, tiles: Tensor) -> Tensor:
        # TensorRT accepts a uint8 input only if a cast is the first thing to touch it.
        return (tiles.float().permute(0, 3, 1, 2) - self.offset) * self.gain

    def embed(self, images: Tensor) -> Tensor:
        """The same for images [N,3,H,W] that are already normalised."""
        if (self.spec.shrink or 1) > 1:
            images = functional.avg_pool2d(images, self.spec.shrink or 1)
        return functional.normalize(self._pool(images.to(next(self.trunk.parameters()).dtype)), dim=1)

    def _pool(self, images: Tensor) -> Tensor:
        features, prefix = self._features(images)
        features = features.float()
        if features.ndim == 3 and self.spec.pooling == "class+mean":
            return torch.cat([features[:, 0], features[:, prefix:].mean(dim=1)], dim=1)
        return features[:, 0] if features.ndim == 3 else features.flatten(1)

    def _features(self, images: Tensor) -> tuple[Tensor, int]:
        """Tokens or a summary vector, and how many tokens come before the patches'."""
        trunk: Any = self.trunk
        if self.spec.library != "transformers":
            return trunk(images), getattr(trunk, "num_prefix_tokens", 1)
        output = trunk(pixel_values=images, **_any_size(trunk))
        pooled = getattr(output, "pooler_output", None) if self.spec.pooling == "pooled" else None
        prefix = 1 + getattr(trunk.config, "num_register_tokens", 0)
        return (output.last_hidden_state if pooled is None else pooled), prefix


def _any_size(trunk: Any) -> dict[str, bool]:
    flag = "interpolate_pos_encoding"
    return {flag: True} if flag in inspect.signature(trunk.forward).parameters else {}


def build_encoder(spec: EncoderSpec, input_px: int, folder: Path | None = None) -> Encoder:
    """Load the weights from `folder`, or else from the hub, or draw them from the spec's seed."""
    try:
        with torch.random.fork_rng(devices=[]), hub.downloading(spec.name):
            torch.manual_seed(spec.seed or 0)
            return Encoder(spec, _TRUNKS[spec.library](spec, input_px // (spec.shrink or 1), folder)).eval()
    except (RuntimeError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise ModelError(
            f"{spec.name} cannot be loaded as a {spec.library} image encoder: {str(error)[:400]}. "
            "Check its files, or choose another encoder."
        ) from error


def _timm(spec: EncoderSpec, input_px: int, folder: Path | None) -> nn.Module:
    import timm

    options: dict[str, Any] = {"num_classes": 0, **spec.options}
    if "mlp_layer" in options:
        options["mlp_layer"] = getattr(timm.layers, options["mlp_layer"])
    if spec.seed is not None:
        name = spec.architecture
    else:
        name = f"local-dir:{folder}" if folder else f"hf-hub:{spec.name}@{spec.revision}"
    trunk: Any = timm.create_model(name, pretrained=spec.seed is None, **options)
    if type(trunk).__name__ == "VGG":
        # Its convolutional base, pooled. The dense layers that follow hold nine tenths of its weights.
        trunk.pre_logits = nn.Identity()
    if hasattr(trunk, "set_input_size"):
        trunk.set_input_size(img_size=(input_px, input_px))
    module: nn.Module = trunk
    return module


def _transformers(spec: EncoderSpec, input_px: int, folder: Path | None) -> nn.Module:
    import transformers

    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
    trunk: Any
    trunk, report = transformers.AutoModel.from_pretrained(
        folder or spec.name,
        revision=None if folder else spec.revision,
        dtype=torch.float32,
        trust_remote_code=False,
        output_loading_info=True,
    )
    # transformers fills missing weights at random. A classifier's checkpoint lacks the pooler: do without it.
    missing = [key for key in report["missing_keys"] if not key.startswith("pooler.")]
    if missing:
        raise ValueError(f"its weights lack {missing[0]}")
    if report["missing_keys"]:
        trunk.pooler = None
    module: nn.Module = getattr(trunk, "vision_model", trunk)
    return module


def _nomic(spec: EncoderSpec, input_px: int, folder: Path | None) -> nn.Module:
    options: dict[str, Any] = spec.options
    trunk = NomicVision(**options)
    if spec.seed is None:
        weights = folder / ENCODER_WEIGHTS if folder else hub.fetch(spec.name, spec.revision, ENCODER_WEIGHTS)
        trunk.load_state_dict(safetensors.torch.load_file(weights), strict=True)
    return trunk


_TRUNKS = {"timm": _timm, "transformers": _transformers, "nomic": _nomic}
