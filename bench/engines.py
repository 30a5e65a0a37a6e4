"""One small adapter for each engine. To add an engine, write one and list it in ENGINES.

Each gets its best settings for fp32 latency. Creating an adapter loads its library, so that a
worker process holds only one; `open` then loads the model.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from catalogue import ROOT, Feeds
from numpy.typing import NDArray

Array = NDArray[Any]
Outputs = Sequence[Array]


@dataclass(frozen=True)
class Job:
    model: Path  # in the engine's format
    feeds: Feeds
    threads: int
    build: Path
    settings: dict[str, Any] = field(default_factory=dict)  # these replace the adapter's own
    sizes: dict[str, int] = field(default_factory=dict)  # of the inputs' named dimensions

    @property
    def image(self) -> Array:
        """For the adapters that run only zoo networks: one float32 input, of a fixed shape."""
        (image,) = self.feeds.values()
        return image


class Engine(Protocol):
    version: str

    def open(self) -> None:
        """Loads the job's model."""

    def run(self) -> Outputs:
        """Runs on the job's input. The outputs are valid until the next run."""


class Netkiln:
    FLOAT32 = 1

    class PlanOptions(ctypes.Structure):
        _fields_ = (
            ("struct_size", ctypes.c_size_t),
            ("device", ctypes.c_char_p),
            ("mode", ctypes.c_int),
            ("threads", ctypes.c_int),
            ("expected_runs", ctypes.c_int64),
        )

    def __init__(self, job: Job) -> None:
        self.job = job
        self.library = library = ctypes.CDLL(str(job.build.resolve() / "libnetkiln.so"))
        for text in (library.kiln_last_error, library.kiln_version, library.kiln_plan_isa):
            text.restype = ctypes.c_char_p
        library.kiln_session_output.restype = ctypes.c_void_p
        library.kiln_tensor_dims.restype = ctypes.POINTER(ctypes.c_int64)
        library.kiln_tensor_data.restype = ctypes.c_void_p
        library.kiln_tensor_count.restype = ctypes.c_size_t
        self.version = str(library.kiln_version().decode())

    def open(self) -> None:
        job, library = self.job, self.library
        options = self.PlanOptions(ctypes.sizeof(self.PlanOptions), threads=job.threads)
        configure(options, job.settings)
        model = self.create(library.kiln_model_open, bytes(job.model), None)
        plan = self.create(library.kiln_plan_create, model, ctypes.byref(options))
        library.kiln_model_free(model)
        self.session = self.create(library.kiln_session_create, plan)
        dims, data = job.image.ctypes.shape, job.image.ctypes.data_as(ctypes.c_void_p)
        self.input = self.create(
            library.kiln_tensor_wrap, self.FLOAT32, job.image.ndim, dims, data, None, None
        )
        self.version += f" ({library.kiln_plan_isa(plan).decode()})"

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.kiln_last_error().decode(errors="replace"))

    def create(self, function: Callable[..., int], *arguments: Any) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.check(function(*arguments, ctypes.byref(handle)))
        return handle

    def run(self) -> Outputs:
        library, inputs = self.library, ctypes.byref(self.input)
        self.check(library.kiln_session_run(self.session, inputs, ctypes.c_size_t(1)))
        output = ctypes.c_void_p(library.kiln_session_output(self.session, ctypes.c_size_t(0)))
        shape = library.kiln_tensor_dims(output)[: library.kiln_tensor_rank(output)]
        size = 4 * library.kiln_tensor_count(output)
        copy = ctypes.string_at(library.kiln_tensor_data(output), size)
        return [np.frombuffer(copy, np.float32).reshape(shape)]


class NetkilnPackage:
    """Any inputs and outputs, through the Python package, which offers fewer plan options."""

    def __init__(self, job: Job) -> None:
        os.environ["KILN_BUILD"] = str(job.build.resolve())
        sys.path.insert(0, str(ROOT / "python"))
        import netkiln

        self.job, self.library = job, netkiln
        self.version = str(netkiln.__version__)

    def open(self) -> None:
        job = self.job
        self.model = self.library.load(job.model, threads=job.threads, **job.settings)
        self.inputs = [job.feeds[port.name] for port in self.model.inputs]

    def run(self) -> Outputs:
        outputs = self.model(*self.inputs)
        return outputs if isinstance(outputs, tuple) else [outputs]


class OnnxRuntime:
    def __init__(self, job: Job) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self.job, self.library = job, onnxruntime
        self.version = str(onnxruntime.__version__)

    def open(self) -> None:
        job, library = self.job, self.library
        options = library.SessionOptions()
        options.intra_op_num_threads = job.threads
        options.inter_op_num_threads = 1
        options.graph_optimization_level = library.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.log_severity_level = 3
        settings = {"session.set_denormal_as_zero": 1, **job.settings}
        if settings.pop("fixed_sizes", False):
            for name, size in job.sizes.items():
                options.add_free_dimension_override_by_name(name, size)
        for key, value in settings.items():
            options.add_session_config_entry(key, str(value))
        self.session = library.InferenceSession(job.model, options, ["CPUExecutionProvider"])
        self.names = [output.name for output in self.session.get_outputs()]

    def run(self) -> Outputs:
        outputs: Outputs = self.session.run(self.names, self.job.feeds)
        return outputs


class OpenVino:
    def __init__(self, job: Job) -> None:
        # Without its telemetry package, OpenVINO reports no usage.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        self.job, self.library, self.core = job, openvino, openvino.Core()
        self.core.get_versions("CPU")  # loads the plug-in, which is not part of opening a model
        self.version = str(openvino.__version__).split("-")[0]

    def open(self) -> None:
        job = self.job
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "NUM_STREAMS": 1,
            "INFERENCE_NUM_THREADS": job.threads,
            # Both defaults would be unfair: bfloat16 where the CPU has it, and fewer threads than
            # were asked for where two CPUs share a core.
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_HYPER_THREADING": job.threads > physical_cores(),
            "ENABLE_CPU_PINNING": True,
            **job.settings,
        }
        self.request = self.core.compile_model(job.model, "CPU", settings).create_infer_request()
        self.request.set_input_tensor(self.library.Tensor(job.image, shared_memory=True))

    def run(self) -> Outputs:
        return [np.asarray(self.request.infer(share_outputs=True)[0])]


class Ncnn:
    """Takes a batch one image at a time, which is faster than its own batches."""

    def __init__(self, job: Job) -> None:
        import ncnn

        self.job, self.library = job, ncnn
        self.version = str(ncnn.__version__)

    def open(self) -> None:
        job = self.job
        self.net = net = self.library.Net()
        halves = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage")
        configure(net.opt, {f"use_{name}": False for name in halves})
        wanted = ("winograd_convolution", "sgemm_convolution", "packing_layout")
        configure(net.opt, {f"use_{name}": True for name in wanted})
        configure(net.opt, {"use_vulkan_compute": False, "num_threads": job.threads})
        configure(net.opt, job.settings)
        if net.load_param(str(job.model)) or net.load_model(str(job.model.with_suffix(".bin"))):
            raise RuntimeError("it cannot load what pnnx wrote")
        self.inputs = [self.library.Mat(image).clone() for image in job.image]
        self.names = net.input_names()[0], net.output_names()[0]

    def run(self) -> Outputs:
        rows = []
        for image in self.inputs:
            with self.net.create_extractor() as extractor:
                extractor.input(self.names[0], image)
                status, output = extractor.extract(self.names[1])
                if status != 0:
                    raise RuntimeError(f"extract returned {status}")
                rows.append(np.array(output).ravel())
        return [np.array(rows)]


class Mnn:
    HIGH = 1

    def __init__(self, job: Job) -> None:
        import MNN  # never MNN.tools, which reports usage as it is imported

        self.job, self.library = job, MNN
        self.version = str(MNN.version())

    def open(self) -> None:
        job, library = self.job, self.library
        settings = {"backend": "CPU", "numThread": job.threads}
        settings |= {"precision": self.HIGH, "memory": self.HIGH, **job.settings}
        self.interpreter = library.Interpreter(str(job.model))
        self.session = self.interpreter.createSession(settings)
        self.input = self.interpreter.getSessionInput(self.session)
        self.output = self.interpreter.getSessionOutput(self.session)
        kind, order = library.Halide_Type_Float, library.Tensor_DimensionType_Caffe
        self.image = library.Tensor(job.image.shape, kind, job.image, order)
        shape = self.output.getShape()
        self.result = library.Tensor(shape, kind, np.zeros(shape, np.float32), order)

    def run(self) -> Outputs:
        self.input.copyFrom(self.image)  # into its own layout, as every engine must
        self.interpreter.runSession(self.session)
        self.output.copyToHostTensor(self.result)
        return [np.asarray(self.result.getNumpyData())]


def configure(options: Any, settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        if not hasattr(options, key):
            raise ValueError(f"there is no setting {key}")
        setattr(options, key, value)


def physical_cores() -> int:
    topology = Path("/sys/devices/system/cpu")
    siblings = [topology / f"cpu{n}/topology/thread_siblings_list" for n in os.sched_getaffinity(0)]
    return len({path.read_text() if path.exists() else path for path in siblings})


ENGINES: dict[str, Callable[[Job], Engine]] = {
    "netkiln": Netkiln,
    "openvino": OpenVino,
    "onnxruntime": OnnxRuntime,
    "ncnn": Ncnn,
    "mnn": Mnn,
    "netkiln-python": NetkilnPackage,
}
