"""Real Ray, on loopback."""

import contextlib
import ipaddress
import os
import subprocess
import sys
from collections import Counter

import psutil
import pytest

from tests.runtime.cohorts import PATIENCE_S, Child, contents, save_cohort
from tests.runtime.test_cli import invoke, main

TWO_NODES = """
import sys
from dbx_edge.runtime.cohort.ray_pool import load_ray, without_dashboard
load_ray(local=True)
from ray.cluster_utils import Cluster
node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
with without_dashboard():
    cluster = Cluster(initialize_head=True, head_node_args=node)
    cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def ask(processes, question):
    """Each process with its answer, less those that have ended meanwhile."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            yield process, getattr(process, question)()


@pytest.fixture(autouse=True)
def _own_home(tmp_path_factory, monkeypatch):
    """Ray keeps its token there."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="module")
def local(tmp_path_factory, calibrated):
    """A cohort, and the files of a run without Ray."""
    folder = tmp_path_factory.mktemp("ray")
    slides = save_cohort(folder / "in", 6, repeats=(6, 6))
    (slides / "bad.svs").touch()
    assert invoke(main, slides, "--model", calibrated, "-o", folder / "out", "--mpp", 0.3).exit_code == 1
    return slides, contents(folder / "out")


def test_without_an_address_ray_starts_on_loopback_and_gives_the_same_files(local, calibrated, tmp_path):
    slides, expected = local
    with Child(slides.name, "--model", calibrated, "-o", tmp_path, "--ray", "--mpp", 0.3, cwd=slides.parent) as child:
        child.until("slide")
        processes = [psutil.Process(child.process.pid), *child.descendants()]
        sockets = [socket for _, found in ask(processes, "net_connections") for socket in found]
        commands = [" ".join(words) for _, words in ask(processes, "cmdline")]
        child.until("finished")
        assert child.process.wait(PATIENCE_S) == 1
    addresses = {address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address}
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses), addresses
    assert not [command for command in commands if "dashboard.py" in command]
    assert contents(tmp_path) == expected
    assert [event["code"] for event in child.of("notice")].count("mpp-ignored") == 6
    assert not psutil.wait_procs(processes, timeout=30)[1]


@pytest.mark.slow
def test_on_two_nodes_with_a_worker_killed_every_slide_is_done_once(local, calibrated, tmp_path):
    slides, expected = local
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        with Child(slides, "--model", calibrated, "-o", tmp_path, "--ray", address, "--mpp", 0.3, env=env) as child:
            child.until("slide")
            busy = []
            while not busy and child.process.poll() is None:
                titles = ask(psutil.Process(cluster.pid).children(recursive=True), "cmdline")
                busy = [process for process, words in titles if "_Remote.process" in " ".join(words)]
            busy[0].kill()
            child.until("finished")
    notices = " ".join(event["message"] for event in child.of("notice"))
    assert "2 node(s): starting 2 worker(s)" in notices
    assert "worker died" in notices
    assert Counter(event["slide"] for event in child.of("slide")) == dict.fromkeys(map(str, slides.iterdir()), 1)
    assert contents(tmp_path) == expected


def test_a_slide_taken_for_the_address_is_a_wrong_call(calibrated, tmp_path):
    done = invoke(main, "--ray", "slides", "--model", calibrated, "-o", tmp_path)
    assert (done.exit_code, "after the slides" in done.stderr) == (2, True)
