"""The CUDA module alone, with no TensorRT: on the stand-in, and with `-m gpu` on a real card with each binding."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

from dbx_edge.runtime import BackendError, extras
from dbx_edge.runtime.errors import GpuMemoryError
from dbx_edge.runtime.gpu import cuda, nvml

SIZE = 1 << 20


@pytest.fixture(
    params=["stand-in", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda-bindings", "pycuda"))]
)
def binding(request, monkeypatch):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")()
    elif request.param == "pycuda" and not extras.is_installed("pycuda"):
        pytest.skip("pycuda is not installed")
    else:
        monkeypatch.setenv("DBX_EDGE_CUDA", request.param)
    return cuda.binding()


@pytest.fixture
def device(binding):
    with closing(binding.open_device(0)) as opened, opened.current():
        yield opened


def test_bytes_cross_two_streams_and_come_back(device):
    with ExitStack() as held:

        def made(create, destroy, *arguments):
            held.callback(destroy, thing := create(*arguments))
            return thing

        first, second = (made(device.create_stream, device.destroy_stream) for _ in range(2))
        start, uploaded, end = (made(device.create_event, device.destroy_event) for _ in range(3))
        sent, received = (made(device.allocate_pinned, device.free_pinned, SIZE) for _ in range(2))
        near, far = (made(device.allocate, device.free, SIZE) for _ in range(2))
        sent[:], received[:] = np.random.default_rng(0).integers(1, 256, SIZE), 0
        device.record(start, first)
        device.upload(near, sent, first)
        device.record(uploaded, first)
        device.hold_stream(second, uploaded)
        device.copy(far, near, SIZE, second)
        device.download(received[:1000], far, second)
        device.record(end, second)
        device.finish_event(end)
        assert np.array_equal(received[:1000], sent[:1000])
        assert not received[1000:].any()
        assert device.elapsed_ms(start, end) > 0
        device.download(received, far, second)
        device.finish_stream(second)
        assert np.array_equal(received, sent)


def test_too_much_memory_is_its_own_error_and_the_card_goes_on(device):
    with pytest.raises(GpuMemoryError):
        device.allocate(1 << 45)
    device.free(device.allocate(SIZE))
    assert device.free_bytes() > SIZE


def test_any_other_failure_is_raised(device):
    with pytest.raises(BackendError, match=r"(?i)invalid"):
        device.allocate(0)


def test_nvml_knows_each_card_by_its_pci_address(binding):
    assert binding.driver_version() >= 12_000
    assert nvml.card_at(binding.bus_ids()[0]) in nvml.list_cards()


@pytest.mark.gpu
def test_a_hosts_own_cuda_code_keeps_working(device):
    import torch

    with closing(cuda.binding().open_device(0)) as ours:
        held = torch.arange(1000, device="cuda")
        with ours.current():
            ours.free(ours.allocate(SIZE))
    assert int(held.sum()) == 499_500
