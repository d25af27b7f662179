"""`cuda.bindings.driver` and `pynvml`, with the real modules' enums and errors."""

import functools

import pynvml
from cuda.bindings import driver as real

from tests.stand_in.machine import Step

RESULT = real.CUresult


class Refused(Exception):
    """Makes a driver call return this status."""


def call(needs_context=True, cleans_up=False):
    """Wrap a method in the driver's convention. A clean-up that is told to fail still does its work."""

    def wrap(method):
        @functools.wraps(method)
        def wrapped(self, *arguments):
            self.examples.setdefault(method.__name__, arguments)
            fails = self._machine.enter(method.__name__, needs_context)
            try:
                value = None if fails and not cleans_up else method(self, *arguments)
            except Refused as refusal:
                return (refusal.args[0], None)
            status = RESULT.CUDA_ERROR_UNKNOWN if fails else RESULT.CUDA_SUCCESS
            return (status, *(() if value is None else value if isinstance(value, tuple) else (value,)))

        return wrapped

    return wrap


class Driver:
    CUresult, CUstream_flags, CUevent_flags = RESULT, real.CUstream_flags, real.CUevent_flags

    def __init__(self, machine):
        self._machine, self._started = machine, False
        self.examples = {}

    @call(needs_context=False)
    def cuInit(self, flags):
        self._started = True

    @call(needs_context=False)
    def cuDriverGetVersion(self):
        return self._machine.cuda_version

    @call(needs_context=False)
    def cuDeviceGetCount(self):
        self._machine.require(self._started, "cuInit was not called")
        return len(self._machine.cards)

    @call(needs_context=False)
    def cuDeviceGet(self, ordinal):
        self._machine.require(self._started, "cuInit was not called")
        return real.CUdevice(ordinal)

    @call(needs_context=False)
    def cuDeviceGetPCIBusId(self, length, device):
        return (self._machine.cards[int(device)].bus_id.encode() + b"\0").ljust(length)

    @call(needs_context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        self._machine.retained[int(device)] += 1
        return real.CUcontext(1 + int(device))

    @call(needs_context=False, cleans_up=True)
    def cuDevicePrimaryCtxRelease(self, device):
        self._machine.require(self._machine.retained[int(device)], "a context was released twice")
        self._machine.retained[int(device)] -= 1

    @call(needs_context=False)
    def cuCtxPushCurrent(self, context):
        self._machine.require(self._machine.retained[int(context) - 1], "a released context was made current")
        self._machine.contexts.append(int(context))

    @call(cleans_up=True)
    def cuCtxPopCurrent(self):
        return real.CUcontext(self._machine.contexts.pop())

    @call()
    def cuMemGetInfo(self):
        machine = self._machine
        total = machine.cards[0].memory
        return (machine.spare_bytes - machine.used_bytes if machine.reports_free_memory else total), total

    @call()
    def cuMemAlloc(self, size):
        if size <= 0:
            raise Refused(RESULT.CUDA_ERROR_INVALID_VALUE)
        if self._machine.used_bytes + size > self._machine.spare_bytes:
            raise Refused(RESULT.CUDA_ERROR_OUT_OF_MEMORY)
        return real.CUdeviceptr(self._machine.allocate(self._machine.memory, size))

    @call(cleans_up=True)
    def cuMemFree(self, address):
        self._machine.release(self._machine.memory, address)

    @call()
    def cuMemHostAlloc(self, size, flags):
        return self._machine.allocate(self._machine.pinned, size)

    @call(cleans_up=True)
    def cuMemFreeHost(self, address):
        self._machine.release(self._machine.pinned, address)

    @call()
    def cuStreamCreate(self, flags):
        self._machine.require(flags == real.CUstream_flags.CU_STREAM_NON_BLOCKING, "a stream would block the host's")
        return real.CUstream(self._machine.new_stream())

    @call(cleans_up=True)
    def cuStreamDestroy(self, stream):
        self._machine.require(not self._machine.streams.pop(stream), "a stream was destroyed with work queued")

    @call(cleans_up=True)
    def cuStreamSynchronize(self, stream):
        if self._machine.heeds_wait():
            self._machine.run_until(lambda: not self._machine.streams[stream])

    @call()
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        machine = self._machine
        machine.queue_copy(stream, "upload", (machine.memory, target, size), (machine.pinned, source, size))

    @call()
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        machine = self._machine
        machine.queue_copy(stream, "download", (machine.pinned, target, size), (machine.memory, source, size))

    @call()
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        machine = self._machine
        machine.queue_copy(stream, "copy", (machine.memory, target, size), (machine.memory, source, size))

    @call()
    def cuEventCreate(self, flags):
        self._machine.events[handle := self._machine.new_handle()] = None
        return real.CUevent(handle)

    @call(cleans_up=True)
    def cuEventDestroy(self, event):
        del self._machine.events[int(event)]

    @call()
    def cuEventRecord(self, event, stream):
        self._machine.require(int(event) in self._machine.events, "a destroyed event was recorded")
        self._machine.events[int(event)] = self._machine.queue(stream, Step(label="record"))

    @call()
    def cuStreamWaitEvent(self, stream, event, flags):
        if self._machine.heeds_wait():
            self._machine.queue(stream, Step(after=self._machine.events[int(event)], label="hold"))

    @call()
    def cuEventSynchronize(self, event):
        record = self._machine.events[int(event)]
        if self._machine.heeds_wait():
            self._machine.run_until(lambda: record is None or record.reached_at is not None)

    @call()
    def cuEventElapsedTime(self, start, end):
        first, last = (self._machine.events[int(event)].reached_at for event in (start, end))
        if first is None or last is None:
            raise Refused(RESULT.CUDA_ERROR_NOT_READY)
        return last - first


class Nvml:
    NVMLError = pynvml.NVMLError
    NVML_ERROR_LIBRARY_NOT_FOUND = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
    NVML_ERROR_NOT_SUPPORTED = pynvml.NVML_ERROR_NOT_SUPPORTED

    def __init__(self, machine):
        self._machine = machine

    def nvmlInit(self):
        if not self._machine.cards:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
        if not self._machine.cuda_version:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        self._machine.objects["nvml"] += 1

    def nvmlShutdown(self):
        self._machine.objects["nvml"] -= 1

    def nvmlSystemGetDriverVersion(self):
        return "580.88" if self._machine.cuda_version >= 13_000 else "552.22"

    def nvmlDeviceGetCount(self):
        return len(self._machine.cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        """In another order than CUDA's, as can happen."""
        return self._machine.cards[::-1][index]

    def nvmlDeviceGetHandleByPciBusId(self, pciBusId):
        return next(card for card in self._machine.cards if card.bus_id == pciBusId)

    def nvmlDeviceGetName(self, handle):
        return handle.name

    def nvmlDeviceGetMemoryInfo(self, handle):
        desktop = self._machine.desktop_bytes
        return pynvml.c_nvmlMemory_t(
            total=handle.memory, used=desktop + sum(b.nbytes for b in list(self._machine.memory.values()))
        )

    def nvmlDeviceGetCudaComputeCapability(self, handle):
        return handle.capability

    def nvmlDeviceGetPowerUsage(self, handle):
        if handle.milliwatts is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return handle.milliwatts
