"""The GPU bundle's timing, rehearsed on the fake driver and PyTorch for the CPU."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

torch = pytest.importorskip("torch")
flop_counter = pytest.importorskip("torch.utils.flop_counter")
torchvision = pytest.importorskip("torchvision")

ROOT = Path(__file__).resolve().parents[2]
CUDA = ROOT / "tests" / "cuda"


@pytest.mark.parametrize("network", ["resnet50", "mobilenet_v2", "inception_v4"])
def test_both_sides_time_the_same_layers(netkiln, network):
    models = vars(torchvision.models) | runpy.run_path(CUDA / "bundle" / "inception_v4.py")
    side = 299 if network == "inception_v4" else 224
    with torch.device("meta"), flop_counter.FlopCounterMode(display=False) as counter:
        module = models[network]().eval()
        assert module(torch.empty(1, 3, side, side)).shape == (1, 1000)
    ours = json.loads(netkiln("inspect", f"zoo:{network}", "--json").stdout)
    filters = [tuple(tensor["shape"]) for tensor in ours["tensors"] if len(tensor["shape"]) == 4]
    assert sorted(filters) == sorted(tuple(p.shape) for p in module.parameters() if p.dim() == 4)
    assert ours["flops"] == counter.get_total_flops()


def test_the_timing_runs(netkiln, build_dir, tmp_path):
    fakes = build_dir / "tests" / "cuda"
    if not (fakes / "libfake_cuda.so").exists() or not (build_dir / "check_gpu").exists():
        pytest.skip("the fake driver was not built; `make test` builds it where CUDA is installed")
    for name in ("netkiln", "check_gpu", "libnetkiln.so", "libnetkiln_cuda.so"):
        (tmp_path / name).symlink_to(build_dir / name)
    subprocess.run([ROOT / "scripts/gpu-bundle.sh", tmp_path, sys.executable], check=True)
    bundle = tmp_path / "gpu-bundle"
    (bundle / "timing.py").rename(bundle / "real_timing.py")
    shutil.copy(CUDA / "timing_on_cpu.py", bundle / "timing.py")
    build = runpy.run_path(CUDA / "operator_cases.py")["build"]
    small = "x:N,3,4,4 w~4,3,3,3 u~16,1000", "c = Conv(x, w) f = Flatten(c) out = Gemm(f, u)"
    onnx.save(build(*small), bundle / "small.onnx")

    settings = {"LD_LIBRARY_PATH": fakes / "driver", "KILN_CUDA_PATH": fakes / "libraries"}
    command = [sys.executable, bundle / "run.py", "speed", "--networks=resnet50"]
    subprocess.run(command, env=netkiln.environment(settings), cwd=tmp_path, check=True)
    rows = json.loads((tmp_path / "gpu-report.json").read_text())["speed"]
    expected = [(precision, batch) for precision in ("fp16", "tf32", "fp32") for batch in (1, 64)]
    assert [(row["precision"], row["batch"]) for row in rows] == expected
    assert all(row["agrees"] and row["netkiln_ms"] > 0 for row in rows)
    assert [k for row in rows for k in row["kernels"] if "profiler failed" in k["name"]] == []
