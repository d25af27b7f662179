"""Segments one slide with TIAToolbox. `figures.segmentor` runs it with the Python that has TIAToolbox.

Its arguments are the slide, the TorchScript file, the output folder, the tile's side, the margin, and µm per pixel.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from tiatoolbox.models.engine.io_config import IOSegmentorConfig
from tiatoolbox.models.engine.semantic_segmentor import SemanticSegmentor
from tiatoolbox.models.models_abc import ModelABC

_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None] * 255
_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None] * 255


class Scripted(ModelABC):  # type: ignore[misc]
    """As TIAToolbox's own U-Net does it, for a network with ImageNet's normalisation."""

    def __init__(self, file: str, margin_px: int) -> None:
        super().__init__()
        self.network = torch.jit.load(file).eval()
        self.kept = slice(margin_px, -margin_px or None)

    def forward(self, images: torch.Tensor) -> Any:
        return self.network((images - _MEAN) / _STD)[..., self.kept, self.kept]

    @staticmethod
    def infer_batch(model: torch.nn.Module, batch_data: torch.Tensor, *, device: str) -> Any:
        with torch.inference_mode():
            logits = model(batch_data.to(device, torch.float32).permute(0, 3, 1, 2))
            return logits.softmax(1).permute(0, 2, 3, 1).numpy()

    def postproc(self, image: Any) -> Any:
        return image.argmax(axis=-1)


def main(slide: str, weights: str, out: str, side: str, margin: str, mpp: str) -> None:
    kept_px = int(side) - 2 * int(margin)
    resolution = {"units": "mpp", "resolution": float(mpp)}
    sizes = IOSegmentorConfig(
        input_resolutions=[resolution],
        output_resolutions=[resolution],
        save_resolution=resolution,
        patch_input_shape=[int(side)] * 2,
        patch_output_shape=[kept_px] * 2,
        stride_shape=[kept_px] * 2,
    )
    segmentor = SemanticSegmentor(Scripted(weights, int(margin)), verbose=False)
    segmentor.run([Path(slide)], ioconfig=sizes, patch_mode=False, save_dir=Path(out), output_type="zarr")


if __name__ == "__main__":
    main(*sys.argv[1:])
