"""Runs a bundle's graphs: devices, backends, choosing one, and the self-test.
It takes pixels and gives the graphs' outputs, and knows nothing of what they mean."""

from dbx_edge.runtime.execution.backends.catalogue import cpu_backends, cpu_paths, gpu_backends, gpu_paths, open_on_cpu
from dbx_edge.runtime.execution.backends.contract import Backend, Pending
from dbx_edge.runtime.execution.backends.gpu import GpuBackend, batch_sizes
from dbx_edge.runtime.execution.backends.in_turns import InTurns
from dbx_edge.runtime.execution.backends.openvino_cache import read_static
from dbx_edge.runtime.execution.backends.openvino_half import half_values
from dbx_edge.runtime.execution.gpu import cuda, nvml, trt
from dbx_edge.runtime.execution.gpu.building import MAX_BATCH, Target, compile_graph, on_card
from dbx_edge.runtime.execution.gpu.devices import (
    MIN_DRIVER,
    Gpu,
    NoSuchCardError,
    check_device_name,
    find_gpu,
    list_gpus,
)
from dbx_edge.runtime.execution.gpu.profiles import PaperFigures, Profile, profiles
from dbx_edge.runtime.execution.gpu.trt import TensorRt, installed_flavours, load
from dbx_edge.runtime.execution.parity import CENTRED_ERROR_LIMIT, centred_error, centred_errors, graph_faults
from dbx_edge.runtime.execution.pipeline import Key, SecondLook, infer, infer_twice, read_ahead, run_graphs
from dbx_edge.runtime.execution.selection import (
    Provenance,
    Request,
    allowed_paths,
    engines_for,
    load_fastest,
    machine_paths,
    open_backend,
    permission_here,
    reference_request,
    settings_for,
    tuning_for,
)
from dbx_edge.runtime.execution.selftest import probe_faults, self_test
from dbx_edge.runtime.execution.tuning import BackendSettings, Tuning, forget, remember
