"""The product as a scanner gets it: installed outside the checkout, with `[cpu]` alone."""

import json
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from tests.samples import ROOT
from tests.test_layout import MAY_IMPORT

# Loaded by the interpreter at start-up, in child processes too.
WATCH_SOCKETS = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "urllib.Request"):
        with open(os.environ["CONNECTIONS"], "a") as log:
            log.write(event + "\\n")
        raise OSError("no connection may be attempted")
sys.addaudithook(watch)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def fresh_install(tmp_path):
    """Installs into a new environment, and gives its scripts folder and the names of its packages."""
    environment = tmp_path / "env"

    def install(requirement):
        scripts = environment / ("Scripts" if os.name == "nt" else "bin")
        run(sys.executable, "-m", "venv", "--without-pip", environment)
        pip = (sys.executable, "-m", "pip", "--python", scripts / "python")
        run(*pip, "install", "--quiet", "--no-compile", requirement, cwd=tmp_path)
        packages = json.loads(run(*pip, "list", "--format=json", cwd=tmp_path))
        return scripts, {package["name"].lower() for package in packages}

    yield install
    shutil.rmtree(environment, ignore_errors=True)


def checksums(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {file.filename: file.CRC for file in archive.infolist()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository with the working tree's files, free of earlier builds."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "-c", "core.compression=0", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "test", cwd=folder)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", folder, source)
    yield next(folder.glob("*.whl"))
    shutil.rmtree(folder)


def test_the_wheel_holds_every_source_and_data_file_and_nothing_else(source, wheel):
    expected = {f"dbx_edge/{name}" for name in run("git", "ls-files", *MAY_IMPORT, cwd=source).splitlines()}
    assert {name for name in checksums(wheel) if ".dist-info/" not in name} == expected
    assert wheel.name.endswith("py3-none-any.whl")
    assert wheel.stat().st_size < 40e6


@pytest.mark.slow
def test_pip_builds_the_same_wheel_from_git(source, wheel, tmp_path):
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--no-cache-dir",
        f"git+{source.as_uri()}",
        cwd=tmp_path,
    )
    from_git = tmp_path / wheel.name
    assert checksums(from_git) == checksums(wheel)
    from_git.unlink()


def test_a_cpu_install_scores_a_slide_without_torch_or_a_connection(wheel, fresh_install, slide, tmp_path):
    scripts, installed = fresh_install(f"{wheel}[cpu]")
    assert "openvino" in installed
    assert not installed & {"torch", "onnx", "onnxruntime"}

    (tmp_path / "watch").mkdir()
    (tmp_path / "watch" / "sitecustomize.py").write_text(WATCH_SOCKETS)
    (tmp_path / "home").mkdir()
    log = tmp_path / "connections.log"
    # OpenVINO's telemetry keeps quiet by itself under CI, and this process has already opted out.
    env = {key: value for key, value in os.environ.items() if key != "CI" and "TELEMETRY" not in key}
    env |= {"PYTHONPATH": str(tmp_path / "watch"), "CONNECTIONS": str(log), "HOME": str(tmp_path / "home")}
    run(scripts / "dbx-run", slide, "-o", "out", cwd=tmp_path, env=env)
    summary = json.loads((tmp_path / "out" / slide.name / "summary.json").read_text())
    assert (summary["status"], summary["backend"], summary["precision"]) == ("complete", "openvino", "int8")
    assert not log.exists()

    with socket.create_server(("127.0.0.1", 0)) as own:
        control = f"import socket; socket.socket().connect({own.getsockname()})"
        subprocess.run([scripts / "python", "-c", control], env=env, capture_output=True)
    assert log.exists(), "the watch on connections does not work"


def test_with_only_rtx_installed_engines_are_added(wheel, fresh_install, bundle, tmp_path):
    scripts, installed = fresh_install(f"{wheel}[rtx]")
    assert not installed & {"torch", "onnx", "openvino"}
    run(scripts / "dbx-export", bundle, "--device", "3060", cwd=tmp_path)
    assert len(list(bundle.rglob("*.engine"))) == 3


@pytest.mark.slow
def test_the_deployment_guides_wheelhouse_holds_all_that_windows_needs(wheel, tmp_path):
    # pip evaluates markers for this machine, not the target, so it would miss colorama.
    target = ("--platform", "win_amd64", "--python-version", "3.11", "--only-binary=:all:")
    run(sys.executable, "-m", "pip", "download", "--quiet", *target, "-d", tmp_path, f"{wheel}[rtx,cpu]", "colorama")
    held = {parse_wheel_filename(file.name)[0]: file for file in tmp_path.glob("*.whl")}
    assert held.keys() >= {"tensorrt-rtx-cu13-libs", "tensorrt-rtx-cu13-bindings", "cuda-bindings", "openvino"}
    windows = {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "platform_machine": "AMD64"}
    for file in held.values():
        (metadata,) = (part for part in zipfile.Path(file).iterdir() if part.name.endswith(".dist-info"))
        for needed in map(Requirement, PathDistribution(metadata).requires or ()):
            if needed.marker is None or needed.marker.evaluate(windows | {"extra": ""}):
                assert canonicalize_name(needed.name) in held, f"{file.name} needs {needed}"
