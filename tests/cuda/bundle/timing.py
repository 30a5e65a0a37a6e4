"""Usage: timing.py NETWORK PRECISION BATCH...

Times one network in netkiln and in PyTorch, in turns, and prints a line of JSON for each batch.
Both start from an input on the GPU and leave the result there. PyTorch gets its input already
channels-last and in its own precision; netkiln's time includes converting from float32 NCHW.
"""

import ctypes
import json
import statistics
import sys
import time
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch
import torchvision
from inception_v4 import inception_v4

HERE = Path(__file__).resolve().parent
FLOAT32 = 1
NETWORKS = {
    "resnet50": (torchvision.models.resnet50, 224),
    "mobilenet_v2": (torchvision.models.mobilenet_v2, 224),
    "inception_v4": (inception_v4, 299),
}
library = ctypes.CDLL(str(HERE / "libnetkiln.so"))
library.kiln_last_error.restype = c_char_p
library.kiln_session_output.restype = library.kiln_tensor_data.restype = c_void_p


class PlanOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_char_p),
        ("mode", c_int),
        ("threads", c_int),
        ("expected_runs", c_int64),
        ("precision", c_int),
    )


class DeviceArray(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("size", c_size_t),
        ("dtype", c_int),
        ("rank", c_int),
        ("dims", c_int64 * 8),
    )


def require(status):
    if status:
        raise RuntimeError(library.kiln_last_error().decode(errors="replace"))


def make(function, *arguments):
    handle = c_void_p()
    require(function(*arguments, byref(handle)))
    return handle


def open_session(model, device, precision="fp32"):
    options = PlanOptions(ctypes.sizeof(PlanOptions), device.encode())
    options.precision = ["fp32", "tf32", "fp16"].index(precision)
    return make(library.kiln_session_create, make(library.kiln_plan_create, model, byref(options)))


def array_of(tensor):
    dims = (c_int64 * 8)(*tensor.shape)
    return DeviceArray(tensor.data_ptr(), tensor.nbytes, FLOAT32, tensor.dim(), dims)


def run_on_cpu(session, x):
    dims = (c_int64 * 4)(*x.shape)
    tensor = make(library.kiln_tensor_wrap, FLOAT32, 4, dims, c_void_p(x.data_ptr()), None, None)
    require(library.kiln_session_run(session, byref(tensor), c_size_t(1)))
    data = library.kiln_tensor_data(c_void_p(library.kiln_session_output(session, c_size_t(0))))
    values = (ctypes.c_float * (len(x) * 1000)).from_address(data)
    return torch.tensor(values[:]).reshape(len(x), 1000)


def netkiln_runner(session, x, y):
    given, result, one = array_of(x), array_of(y), c_size_t(1)
    stream = c_void_p(torch.cuda.current_stream().cuda_stream)
    arguments = session, byref(given), one, byref(result), one, stream
    return lambda: require(library.kiln_session_enqueue(*arguments))


def graph_runner(module, x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        module(x)
    return graph.replay


def median_times(runners):
    """Of single runs, each waited for. They take turns, so that a drifting clock hits all alike."""
    times = {name: [] for name in runners}
    for turn in range(6):
        for name, run in runners.items():
            end = time.perf_counter() + 0.1
            while (start := time.perf_counter()) < end:
                run()
                torch.cuda.synchronize()
                if turn:
                    times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def kernel_times(run):
    """Where a run's time goes, by the kernel's name. Generated kernels are all named netkiln."""
    try:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            run()
            torch.cuda.synchronize()
        events = profile.key_averages()
        rows = [{"name": e.key, "count": e.count, "ms": e.device_time_total / 1e3} for e in events]
    except (RuntimeError, AttributeError) as error:
        rows = [{"name": f"the profiler failed: {error}", "count": 0, "ms": 0}]
    return sorted(rows, key=lambda row: -row["ms"])[:20]


def calibrated(module, side):
    """Fresh batch norms would let the values die out, and a GPU runs faster on zeros."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    module.train()(torch.randn(4, 3, side, side))
    return module.eval()


def measure(network, precision, batches):
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "fp16" else torch.float32
    build, side = NETWORKS[network]
    module = calibrated(build(), side).to("cuda", dtype, memory_format=torch.channels_last)
    model = make(library.kiln_model_open, f"zoo:{network}".encode(), None)
    gpu, cpu = open_session(model, "cuda", precision), open_session(model, "cpu")
    rows = []
    for batch in map(int, batches):
        x, y = torch.randn(batch, 3, side, side).cuda(), torch.zeros(batch, 1000).cuda()
        theirs = x.to(dtype, memory_format=torch.channels_last)
        ours = netkiln_runner(gpu, x, y)
        for _ in range(3):
            ours()
            module(theirs)
        torch.cuda.synchronize()
        times = median_times(
            {
                "netkiln_ms": ours,
                "torch_graph_ms": graph_runner(module, theirs),
                "torch_eager_ms": lambda theirs=theirs: module(theirs),
            }
        )
        expected = run_on_cpu(cpu, x[[0, -1]].cpu().contiguous())
        error = float((y[[0, -1]].cpu() - expected).abs().max() / expected.abs().max())
        row = {"network": network, "precision": precision, "batch": batch, **times, "error": error}
        row["agrees"] = error <= (1e-4 if precision == "fp32" else 1e-2)
        rows.append((row | {"torch": torch.__version__}, ours, x, y))
        print(json.dumps(rows[-1][0]), flush=True)
    # Last, because the profiler slows every launch that follows it.
    for row, ours, *_ in rows:
        print(json.dumps({"profile_of": row["batch"], "kernels": kernel_times(ours)}), flush=True)


def main(network, precision, *batches):
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        measure(network, precision, batches)


if __name__ == "__main__":
    main(*sys.argv[1:])
