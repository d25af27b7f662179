import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import safetensors.torch
import torch
import transformers
from torch.nn import functional
from torchvision.transforms.v2.functional import normalize

from dbx_edge.models.checkpoint import Checkpoint
from dbx_edge.models.dual_branch import KnowledgeBlock
from dbx_edge.models.encoder_spec import catalogue
from dbx_edge.models.encoders import build_encoder
from dbx_edge.models.hub import resolve_encoder
from dbx_edge.models.weights import load_model
from dbx_edge.runtime.errors import ModelError

TILES = torch.randint(0, 256, (2, 224, 224, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def normalised(spec):
    return normalize(TILES.permute(0, 3, 1, 2) / 255, spec.mean, spec.std)


def virchow2(**options):
    spec = catalogue().find("paige-ai/Virchow2")
    return spec.model_copy(update={"seed": 0, "options": spec.options | options})


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_virchow2_and_the_knowledge_block_have_the_papers_sizes():
    with torch.device("meta"):
        assert count(build_encoder(virchow2(), 224)) == 631_239_424
    block = KnowledgeBlock(2560, 4)
    assert count(block) == 3_152_384
    assert [type(layer).__name__ for layer in list(block)[:4]] == ["Linear", "LeakyReLU", "BatchNorm1d", "Dropout"]


def test_virchow2s_embedding_is_the_class_token_and_the_mean_of_the_patches_without_the_registers():
    spec = virchow2(depth=1, embed_dim=64, mlp_ratio=2, init_values=0.1)
    encoder = build_encoder(spec, 224)
    tokens = encoder.trunk(normalised(spec))
    assert tokens.shape == (2, 261, 64)
    torch.testing.assert_close(
        encoder(TILES), functional.normalize(torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1))
    )


def test_a_local_folder_gives_its_own_scaling_and_licence(tiny_encoders):
    vit, cnn = (resolve_encoder(str(folder), "encoder") for folder in tiny_encoders)
    assert (vit.library, vit.licence, vit.sharing_limit) == ("transformers", "mit", None)
    assert (cnn.library, cnn.mean, cnn.licence) == ("timm", (0.7, 0.5, 0.7), "unknown")
    assert "check its terms" in cnn.sharing_limit


def test_a_classifiers_checkpoint_gives_its_class_token_and_no_random_pooler(tmp_path):
    config = transformers.ViTConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
    classifier = transformers.ViTForImageClassification(config).eval()
    classifier.save_pretrained(tmp_path)
    spec = resolve_encoder(str(tmp_path), "encoder")
    expected = functional.normalize(classifier.vit(normalised(spec)).last_hidden_state[:, 0])
    torch.testing.assert_close(build_encoder(spec, 224, tmp_path)(TILES), expected)


def test_missing_weights_are_refused_not_drawn_at_random(tiny_encoders, tmp_path):
    folder = shutil.copytree(tiny_encoders[0], tmp_path / "vit")
    state = safetensors.torch.load_file(folder / "model.safetensors")
    safetensors.torch.save_file({k: v for k, v in state.items() if "layer.1." not in k}, folder / "model.safetensors")
    with pytest.raises(ModelError, match="weights lack"):
        build_encoder(resolve_encoder(str(folder), "encoder"), 224, folder)


def test_a_checkpoint_still_loads_when_moved_and_names_no_outside_path(
    checkpoint, torch_model, tiny_encoders, tmp_path
):
    moved = Checkpoint.open(shutil.copytree(checkpoint.folder, tmp_path / "moved"))
    assert str(tiny_encoders[0].parent) not in (moved.folder / "checkpoint.json").read_text()
    assert moved.identity() == checkpoint.identity()
    torch.testing.assert_close(load_model(moved)(TILES), torch_model(TILES))


class GatedHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


def test_a_refused_gated_download_says_how_to_get_access(tmp_path):
    with HTTPServer(("127.0.0.1", 0), GatedHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        code = "from dbx_edge.models.hub import resolve_encoder; resolve_encoder('paige-ai/Virchow2', 'encoder')"
        done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
        server.shutdown()
    message = done.stderr.splitlines()[-1]
    assert "is gated, and the download was refused" in message
    assert "https://huggingface.co/paige-ai/Virchow2" in message
    assert "hf auth login" in message
