"""The CUDA back end without a GPU: on a fake driver, and through the real NVRTC and cuDNN."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).resolve().parents[2]
LAYERS = ["conv_fused", "conv_stem", "conv_groups_and_ranks", "inception", "gemm_forms"]


class Machine:
    """Runs the build's programs where the fake stands in for NVIDIA's libraries."""

    def __init__(self, netkiln, build_dir, folder):
        self.netkiln, self.build, self.folder = netkiln, build_dir, folder
        self.fakes = build_dir / "tests" / "cuda"
        self.settings = {
            "LD_LIBRARY_PATH": self.fakes / "driver",
            "KILN_CUDA_PATH": self.fakes / "libraries",
            "KILN_CUDA_CACHE": folder / "cache",
            "KILN_CUDA_AVOID": None,
            "FAKE_CUDA_COUNTS": folder / "counts.json",
        }
        subprocess.run([sys.executable, ROOT / "tests/cuda/operator_cases.py", folder], check=True)

    def case(self, name):
        return self.folder / f"{name}.onnx"

    def cases(self):
        return sorted(self.folder.glob("*.onnx"))

    def call(self, *command, **changes):
        env = self.netkiln.environment(self.settings | changes)
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    def lines(self, *command, **changes):
        result = self.call(*command, **changes)
        assert result.returncode == 0, result.stdout + result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def check(self, precision, mode, sources, **changes):
        """The plans of sources that all agree with the CPU."""
        lines = self.lines(self.build / "check_gpu", precision, mode, *sources, **changes)
        assert [line["ok"] for line in lines] == [True] * len(sources)
        return {Path(line["source"]).stem: line["plan"] for line in lines}

    def bench(self, source, *flags, expect=0, **changes):
        flags = ["--device=cuda", "--runs=1", "--one-shot", *flags]
        return self.netkiln("bench", source, *flags, env=self.settings | changes, expect=expect)

    def counts(self):
        return json.loads(self.settings["FAKE_CUDA_COUNTS"].read_text())


@pytest.fixture(scope="module")
def machine(netkiln, build_dir, tmp_path_factory):
    if not (build_dir / "libnetkiln_cuda.so").exists():
        pytest.skip("the CUDA back end was not built; it needs the CUDA toolkit and cuDNN")
    return Machine(netkiln, build_dir, tmp_path_factory.mktemp("cuda"))


def test_operators_agree_with_the_reference(machine):
    plans = machine.check("fp32", "fast", machine.cases())
    assert plans.pop("cpu_between")["cpu_operators"] == [
        {"node": "s", "op": "CumSum"},
        {"node": "out_top", "op": "TopK"},
    ]
    assert [name for name, plan in plans.items() if plan["cpu_operators"] + plan["fallbacks"]] == []


def test_every_gpu_operator_has_a_case(machine):
    tables = "".join(
        (ROOT / "src/cuda/lower" / n).read_text() for n in ("formulas.c", "lowering.c")
    )
    lowered = {name.replace("_", "") for name in re.findall(r" \[KN_OP_(\w+)\] = [{k]", tables)}
    tested = {n.op_type.upper() for case in machine.cases() for n in onnx.load(case).graph.node}
    assert len(lowered) > 80
    assert lowered - tested == {"BATCHNORM"}
    assert "BATCHNORMALIZATION" in tested


def test_operators_in_half_precision(machine):
    others = ["inverted_residual", "squeeze_excite", "attention", "cpu_between", "control_flow"]
    machine.check("fp16", "fast", [*map(machine.case, LAYERS + others)])


@pytest.mark.parametrize(("precision", "mode"), [("tf32", "tuned"), ("fp32", "eager")])
def test_other_modes(machine, precision, mode):
    machine.check(precision, mode, [machine.case(n) for n in ("conv_fused", "control_flow")])


@pytest.mark.parametrize(
    ("precision", "refused", "way", "unused"),
    [
        ("fp32", "fused", "+ finish", ["cudnn_fused"]),
        ("fp32", "fused,bare,cublas", "cudnn", ["cudnn_fused", "products"]),
        ("fp16", "fused,bare,cublas,fallback", "own kernel", ["cudnn_bare", "products"]),
    ],
)
def test_a_layer_falls_back_and_says_so(machine, precision, refused, way, unused):
    sources = [*map(machine.case, LAYERS)]
    plans = machine.check(precision, "fast", sources, FAKE_CUDA_REFUSE=refused)
    first = plans["conv_fused"]["fallbacks"][0]
    assert (first["node"], first["op"]) == ("c", "Conv")
    assert way in first["reason"].split(",")[0]
    assert [name for name in unused if machine.counts()[name]] == []


@pytest.mark.parametrize("mode", ["fast", "tuned"])
def test_a_run_that_cannot_be_captured_is_launched_step_by_step(machine, mode):
    plans = machine.check("fp32", mode, [machine.case("conv_fused")], FAKE_CUDA_REFUSE="capture")
    [fallback] = plans["conv_fused"]["fallbacks"]
    assert "launched one by one" in fallback["reason"]
    assert machine.counts()["replays"] == 0


def test_weights_go_up_once_and_runs_are_replayed(machine):
    """The checker's seven runs are at batch 2, 2, 2, 1, 2, 3 and 2; growth drops the graph."""
    machine.check("fp32", "fast", [machine.case("conv_fused")])
    counts = machine.counts()
    assert (counts["captures"], counts["replays"], counts["cudnn_bare"]) == (1, 3, 0)
    # Three filters with their biases, and the checker's own input.
    assert counts["uploads"] == 7


@pytest.mark.parametrize(
    ("precision", "source"),
    [("fp32", "zoo:resnet18@N,3,32,32"), ("fp16", "zoo:mobilenetv2_035@N,3,32,32")],
)
def test_networks_agree_with_the_cpu(machine, precision, source):
    machine.check(precision, "fast", [source])


def test_every_network_is_lowered_and_its_kernels_compile(machine, netkiln):
    program = machine.fakes / "compile_kernels"
    if not program.exists():
        pytest.skip("NVRTC's library was not found")
    families = json.loads(netkiln("zoo", "--json").stdout)["families"]
    networks = [f"zoo:{network['name']}" for family in families for network in family["networks"]]
    *rows, total = machine.lines(program, *networks, *machine.cases(), LD_LIBRARY_PATH=None)
    assert total["kernels"] > total["with_long_indices"] > 50
    assert {Path(row["source"]).stem for row in rows if row["on_host"]} == {"cpu_between"}
    half = {r["source"]: r for r in rows if r["precision"] == "fp16" and r["batch"] == 1}
    # The convolutions and the classifier, the pools, and a conversion at each end. MobileNetV2 has
    # 17 depthwise convolutions, and Inception-v4 19 pools and no copy for a concatenation.
    for network, layers, others in [
        ("resnet50", 54, 2),
        ("mobilenet_v2", 36, 17 + 1),
        ("inception_v4", 150, 19),
    ]:
        row = half[f"zoo:{network}"]
        assert (row["layers"], row["launches"]) == (layers, layers + others + 2)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
def test_the_real_cudnn_has_fused_engines_for_an_h100(machine, precision):
    folder = machine.fakes / "deviceless"
    if not (folder / "libcudnn.so.9").exists():
        pytest.skip("cuDNN's library was not found")
    changes = {"KILN_CUDA_PATH": f"{folder}:{machine.fakes / 'libraries'}", "KILN_CUDA_CACHE": ""}
    changes |= {"FAKE_CUDA_DRY": 1, "KILN_CUDA_AVOID": "cublas"}
    for source in ["zoo:resnet18", machine.case("inception"), machine.case("conv_stem")]:
        flags = [f"--precision={precision}", "--profile", "--json"]
        steps = json.loads(machine.bench(source, *flags, **changes).stdout)["profile"]["steps"]
        kernels = [step["kernel"] for step in steps if step["flops"] and step["name"] != "fc"]
        assert {kernel.split()[0] for kernel in kernels} == {"cudnn"}
        assert [kernel for kernel in kernels if "finish" in kernel] == []


def test_the_plug_in_drives_the_real_nvrtc(machine, tmp_path):
    if not (machine.fakes / "nvrtc").exists():
        pytest.skip("NVRTC's library was not found")
    path = f"{machine.fakes / 'nvrtc'}:{machine.fakes / 'libraries'}"
    changes = {"KILN_CUDA_PATH": path, "KILN_CUDA_CACHE": tmp_path, "FAKE_CUDA_DRY": 1}
    machine.bench(machine.case("inverted_residual"), "--precision=fp16", **changes)
    assert {b"\x7fELF" in file.read_bytes() for file in tmp_path.iterdir()} == {True}
    assert machine.counts()["compiled"] == 0


def test_nvrtc_finds_its_builtins_off_the_loaders_path(machine, tmp_path):
    if not (machine.fakes / "nvrtc").exists():
        pytest.skip("NVRTC's library was not found")
    for library in (machine.fakes / "nvrtc").iterdir():
        (tmp_path / library.name).symlink_to(library)
    changes = {"KILN_CUDA_PATH": f"{tmp_path}:{machine.fakes / 'libraries'}", "LD_DEBUG": "libs"}
    result = machine.bench(machine.case("empty"), KILN_CUDA_CACHE="", FAKE_CUDA_DRY=1, **changes)
    [loaded] = re.findall(r"calling init: (.*)/libnvrtc-builtins", result.stderr)
    assert loaded == str(tmp_path)


def test_the_real_libraries_have_every_function(machine, tmp_path):
    """Functions are looked up before any is called, and these two cannot start without a driver."""
    links = list((machine.fakes / "nvrtc").glob("libnvrtc.so.*"))
    folder = links[0].resolve().parent if links else tmp_path
    if not (folder / "stubs/libcuda.so").exists() or not (folder / "libcublasLt.so").exists():
        pytest.skip("the toolkit's stub of the driver, or cuBLASLt, was not found")
    (tmp_path / "libcuda.so.1").symlink_to(folder / "stubs/libcuda.so")
    stub = machine.bench(machine.case("empty"), expect=1, LD_LIBRARY_PATH=tmp_path)
    assert "is the toolkit's stub" in stub.stderr
    changes = {"KILN_CUDA_PATH": f"{folder}:{machine.fakes / 'libraries'}"}
    assert (
        "cublasLtCreate failed" in machine.bench(machine.case("empty"), expect=1, **changes).stderr
    )


def test_kernels_are_cached_on_disk(machine, tmp_path):
    def compiled(*flags):
        machine.bench(
            machine.case("long_chain"), *flags, KILN_CUDA_CACHE=tmp_path / "new" / "cache"
        )
        return machine.counts()["compiled"]

    first = compiled("--batch=2")
    assert first > 0
    assert compiled("--batch=9") == compiled("--batch=1") == 0
    for path in (tmp_path / "new" / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert compiled("--batch=2") == first


@pytest.mark.parametrize(
    ("flags", "changes", "message"),
    [
        ([], {"FAKE_CUDA_DEVICES": 0}, "finds no GPU"),
        ([], {"FAKE_CUDA_VERSION": 12080}, "driver is for CUDA 12.8"),
        (["--device=cuda:2"], {"FAKE_CUDA_DEVICES": 2}, "there is no GPU 2: this machine has 2"),
        (["--device=cuda:2"], {"FAKE_CUDA_DEVICES": 3}, "capability 7.0, and CUDA 13 needs"),
        (["--device=cuda:-1"], {}, "as in 'cuda:0'"),
        (["--device=cuda:"], {}, "as in 'cuda:0'"),
        (["--mode=exact"], {}, "only on the CPU"),
        (["--mode=reference"], {}, "only on the CPU"),
        ([], {"KILN_CUDA_AVOID": "graphs,speed"}, "has 'speed'"),
        ([], {"FAKE_CUDA_MEMORY": 1000}, "MB for the weights"),
        (["--batch=1000"], {"FAKE_CUDA_MEMORY": 10**6}, "try a smaller batch"),
        ([], {"FAKE_CUDA_REFUSE": "compile", "KILN_CUDA_CACHE": ""}, "sm_90: netkiln.cu(1)"),
    ],
)
def test_errors_name_their_cause(machine, flags, changes, message):
    result = machine.bench(machine.case("conv_fused"), *flags, expect=None, **changes)
    assert result.returncode in (1, 2)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("stem", "message"),
    [
        ("cudnn", "cuDNN"),
        ("cublas", "cuBLASLt"),
        ("nvrtc", "NVRTC"),
        ("cudnn_graph", "a part of cuDNN"),
        ("engines", "a part of cuDNN"),
        ("builtins", "a part of NVRTC"),
    ],
)
def test_a_missing_library_is_named(machine, tmp_path, stem, message):
    for link in (machine.fakes / "libraries").iterdir():
        if stem not in link.name:
            (tmp_path / link.name).symlink_to(link.resolve())
        else:
            (tmp_path / link.name).touch()  # it hides a real one
    changes = {"KILN_CUDA_PATH": tmp_path, "LD_LIBRARY_PATH": f"{machine.fakes}/driver:{tmp_path}"}
    stderr = machine.bench(machine.case("empty"), expect=1, **changes).stderr
    assert f"{message} " in stderr
    assert "cannot be loaded" in stderr


def test_a_missing_driver_is_named(machine, tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # it hides a real one
    result = machine.bench(machine.case("empty"), expect=1, LD_LIBRARY_PATH=tmp_path)
    assert "no NVIDIA driver" in result.stderr


def test_the_second_gpu(machine):
    result = machine.bench(machine.case("empty"), "--device=cuda:1", "--json", FAKE_CUDA_DEVICES=2)
    report = json.loads(result.stdout)
    assert (report["device"], report["isa"]) == ("cuda", "sm_80")


def test_an_index_out_of_range_fails_the_run(machine, netkiln, tmp_path):
    text = "g (float[3,2] x, int64[2] i) => (float[2,2] y) { y = Gather(x, i) }"
    onnx.save(onnx.helper.make_model(onnx.parser.parse_graph(text)), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.ones((3, 2), np.float32), i=np.array([0, 3]))
    command = ["run", tmp_path / "m.onnx", tmp_path / "in.npz", "--device=cuda"]
    assert "index is out of range" in netkiln(*command, env=machine.settings, expect=1).stderr


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--device=ascend", "exports for Ascend and does not run on it"),
        ("--precision=fp16", "cuda"),
    ],
)
def test_the_cpu_stands_in_for_nothing(netkiln, flag, message):
    result = netkiln("bench", "zoo:lenet5", flag, expect=None)
    assert result.returncode in (1, 2)
    assert message in result.stderr


def test_the_command_alone_has_no_back_end(netkiln, tmp_path):
    alone = tmp_path / "netkiln"
    alone.write_bytes(netkiln.path.read_bytes())
    alone.chmod(0o755)
    command = [alone, "bench", "zoo:lenet5", "--device=cuda"]
    result = subprocess.run(
        command, env=netkiln.environment(), capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert f"no CUDA back end, since there is no '{tmp_path}/libnetkiln_cuda.so'" in result.stderr


@pytest.fixture(scope="module")
def bundle(machine, tmp_path_factory):
    """The start of a command that runs a bundle, which has one case."""
    folder = tmp_path_factory.mktemp("bundle")
    for name in ("netkiln", "check_gpu", "libnetkiln.so", "libnetkiln_cuda.so"):
        (folder / name).symlink_to(machine.build / name)
    assert machine.call(ROOT / "scripts/gpu-bundle.sh", folder, sys.executable).returncode == 0
    for case in (folder / "gpu-bundle" / "cases").iterdir():
        if case.stem != "conv_fused":
            case.unlink()
    return [sys.executable, folder / "gpu-bundle/run.py", "--jobs=2", f"--report={folder}/report"]


def test_the_bundle_checks_a_network(machine, bundle):
    result = machine.call(*bundle, "zoo", "--networks=lenet5")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "zoo: 4 of 4 passed" in result.stdout


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        ('shift 3; exec "$@"', 0, "memcheck in fp16, after 1 of 1 cases: clean"),
        ("echo ========= Invalid __global__ read; exit 9", 1, "Invalid __global__ read"),
        ("echo ========= Error: Device not supported.; exit 9", 0, "sanitizer: skipped"),
    ],
)
def test_the_bundle_reads_the_sanitizer(machine, bundle, tmp_path, script, status, message):
    stand_in = tmp_path / "compute-sanitizer"
    stand_in.write_text(f"#!/bin/sh\necho ========= COMPUTE-SANITIZER\n{script}\n")
    stand_in.chmod(0o755)
    result = machine.call(*bundle, "sanitizer", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert (result.returncode, message in result.stdout) == (status, True), result.stdout


def test_the_bundle_says_what_to_mend(machine, bundle):
    command = [*bundle, "operators"]
    good = machine.call(*command)
    assert good.returncode == 0, good.stdout + good.stderr
    assert "6 of 6 passed" in good.stdout
    bad = machine.call(*command, FAKE_CUDA_REFUSE="relu")
    assert bad.returncode == 1
    assert "output 'out'" in bad.stdout
    assert "passes with KILN_CUDA_AVOID=tuning,graphs,fusion, so" in bad.stdout
