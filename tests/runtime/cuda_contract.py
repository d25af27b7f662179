"""What each implementation of the CUDA module must do, on a device whose context is current.

Run as a script with the stand-in driver library, it checks the binding that `DBX_EDGE_CUDA` names.
"""

import ctypes
from contextlib import ExitStack, closing

import numpy as np
import pytest

from dbx_edge.runtime.errors import BackendError, GpuMemoryError
from dbx_edge.runtime.execution.gpu import cuda

SIZE = 1 << 20


def bytes_cross_two_streams_and_come_back(device):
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


def too_much_memory_is_its_own_error_and_the_card_goes_on(device):
    with pytest.raises(GpuMemoryError):
        device.allocate(1 << 45)
    device.free(device.allocate(SIZE))
    assert device.free_bytes() > SIZE


def any_other_failure_is_raised(device):
    with pytest.raises(BackendError, match=r"(?i)invalid"):
        device.allocate(0)


CLAUSES = (
    bytes_cross_two_streams_and_come_back,
    too_much_memory_is_its_own_error_and_the_card_goes_on,
    any_other_failure_is_raised,
)

if __name__ == "__main__":
    assert (cuda.binding().driver_version(), cuda.binding().bus_ids()) == (13_000, ["0000:01:00.0"])
    with closing(cuda.binding().open_device(0)) as opened, opened.current():
        for clause in CLAUSES:
            # The backend enters the context again while it is current.
            with opened.current():
                clause(opened)
    del opened
    library = ctypes.CDLL("libcuda.so.1")
    held, depth, retained = (ctypes.c_int.in_dll(library, name).value for name in ("held", "depth", "retained"))
    assert (held, depth, retained) == (0, 0, int(cuda.binding_name() == "pycuda"))
