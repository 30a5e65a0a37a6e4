"""One small adapter for each engine. To add an engine, write one and list it in ENGINES.

Each gets its best settings for fp32 latency. An adapter imports its engine when it is created,
so that a worker process holds only one.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Job:
    model: Path  # an ONNX file with one float32 input, of a fixed shape
    image: Array
    threads: int
    build: Path


class Engine(Protocol):
    version: str

    def run(self) -> Array:
        """Runs on the job's input, and returns the first output."""


class Netkiln:
    FLOAT32 = 1

    class PlanOptions(ctypes.Structure):
        _fields_ = (
            ("struct_size", ctypes.c_size_t),
            ("device", ctypes.c_char_p),
            ("mode", ctypes.c_int),
            ("threads", ctypes.c_int),
        )

    def __init__(self, job: Job) -> None:
        self.library = library = ctypes.CDLL(str(job.build.resolve() / "libnetkiln.so"))
        for text in (library.kiln_last_error, library.kiln_version, library.kiln_plan_isa):
            text.restype = ctypes.c_char_p
        library.kiln_session_output.restype = ctypes.c_void_p
        library.kiln_tensor_dims.restype = ctypes.POINTER(ctypes.c_int64)
        library.kiln_tensor_data.restype = ctypes.c_void_p
        library.kiln_tensor_count.restype = ctypes.c_size_t

        options = self.PlanOptions(ctypes.sizeof(self.PlanOptions), threads=job.threads)
        model = self.create(library.kiln_model_open, bytes(job.model), None)
        plan = self.create(library.kiln_plan_create, model, ctypes.byref(options))
        library.kiln_model_free(model)
        self.session = self.create(library.kiln_session_create, plan)
        self.image = job.image  # the tensor borrows its memory
        dims, data = job.image.ctypes.shape, job.image.ctypes.data_as(ctypes.c_void_p)
        self.input = self.create(
            library.kiln_tensor_wrap, self.FLOAT32, job.image.ndim, dims, data, None, None
        )
        self.version = f"{library.kiln_version().decode()} ({library.kiln_plan_isa(plan).decode()})"

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.kiln_last_error().decode(errors="replace"))

    def create(self, function: Callable[..., int], *arguments: Any) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.check(function(*arguments, ctypes.byref(handle)))
        return handle

    def run(self) -> Array:
        library, inputs = self.library, ctypes.byref(self.input)
        self.check(library.kiln_session_run(self.session, inputs, ctypes.c_size_t(1)))
        output = ctypes.c_void_p(library.kiln_session_output(self.session, ctypes.c_size_t(0)))
        shape = library.kiln_tensor_dims(output)[: library.kiln_tensor_rank(output)]
        size = 4 * library.kiln_tensor_count(output)
        copy = ctypes.string_at(library.kiln_tensor_data(output), size)
        return np.frombuffer(copy, np.float32).reshape(shape)


class OnnxRuntime:
    def __init__(self, job: Job) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = job.threads
        options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        self.session = onnxruntime.InferenceSession(job.model, options, ["CPUExecutionProvider"])
        self.feeds = {self.session.get_inputs()[0].name: job.image}
        self.version = str(onnxruntime.__version__)

    def run(self) -> Array:
        return np.asarray(self.session.run(None, self.feeds)[0])


class OpenVino:
    def __init__(self, job: Job) -> None:
        # Without its telemetry package, OpenVINO reports no usage.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "NUM_STREAMS": 1,
            "INFERENCE_NUM_THREADS": job.threads,
            # Both defaults would be unfair: bfloat16 where the CPU has it, and fewer threads than
            # were asked for where two CPUs share a core.
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_HYPER_THREADING": job.threads > physical_cores(),
        }
        compiled = openvino.Core().compile_model(job.model, "CPU", settings)
        self.request = compiled.create_infer_request()
        self.request.set_input_tensor(openvino.Tensor(job.image))
        self.version = str(openvino.__version__).split("-")[0]

    def run(self) -> Array:
        return np.asarray(self.request.infer()[0])


def physical_cores() -> int:
    topology = Path("/sys/devices/system/cpu")
    siblings = [topology / f"cpu{n}/topology/thread_siblings_list" for n in os.sched_getaffinity(0)]
    return len({path.read_text() if path.exists() else path for path in siblings})


ENGINES: dict[str, Callable[[Job], Engine]] = {
    "netkiln": Netkiln,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}
