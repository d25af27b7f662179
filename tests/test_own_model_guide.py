"""Runs the commands of `docs/own-model.md` as they stand."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

from dbx_edge.benchmarks.cli import main as bench
from dbx_edge.calibration.cli import main as calibrate
from dbx_edge.export.cli import main as export
from dbx_edge.runtime.cli.run import main as run
from tests.benchmarks.workers import InProcess
from tests.export.test_foreign_maps import PIXELS, Network, two_classes
from tests.samples import invoke, save_tiff

GUIDE = Path(__file__).parents[1] / "docs/own-model.md"
COMMANDS = {"dbx-export": export, "dbx-calibrate": calibrate, "dbx-run": run, "dbx-bench": bench}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_guides_commands_take_a_model_to_its_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dbx_edge.benchmarks.bench.Isolated", InProcess)
    monkeypatch.setattr("dbx_edge.benchmarks.timing.rounds.ROUND_SECONDS", 0)
    example = (torch.zeros(1, 3, 256, 256),)
    torch.onnx.export(Network(two_classes), example, "unet.onnx", dynamo=False, output_names=["tissue"])
    torch.export.save(torch.export.export(Network(lambda dark: (two_classes(dark), dark - 50)), example), "net.pt2")
    Path("slides").mkdir()
    save_tiff(tmp_path / "slides/a.tif", np.tile(PIXELS, (2, 2, 1))[:1344, :1344])
    script = "".join(re.findall(r"```sh\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL))
    for line in script.replace("\\\n", "").splitlines():
        program, *words = shlex.split(line)
        done = invoke(COMMANDS[program], *words)
        assert done.exit_code == 0, f"{line}\n{done.output}"
    assert set(tifffile.imread("results/a.tif/tissue.ome.tif").flat) >= {0, 1}
    assert Path("both/a.tif/models/two/tissue.ome.tif").is_file()
