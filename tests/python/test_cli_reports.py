"""What export, inspect, bench and zoo print."""

import json
import os
import pty
import re
import resource
from contextlib import closing

import numpy as np
import pytest
import tiny_models
from mock_hub import REPO, MockHub


@pytest.fixture
def relu(tmp_path):
    return tiny_models.unary(tmp_path / "relu.onnx", "Relu", ["N", 4])


def test_export_says_whether_it_verified(netkiln, relu, tmp_path):
    out = tmp_path / "out.onnx"
    printed = netkiln("export", relu, "-o", out).stdout
    assert printed.startswith(f"Wrote {out} ({out.stat().st_size} B)\n")
    assert "x: float32 [N, 4]" in printed
    assert "Verified, with a tolerance of 0.0001." in printed
    assert "Not verified." in netkiln("export", relu, "-o", out, "--no-verify").stdout


def test_export_passes_its_options_on(netkiln, relu, tmp_path):
    result = netkiln("export", relu, f"--output={tmp_path}/out.onnx", "--batch", 3, "--json")
    assert json.loads(result.stdout)["inputs"][0]["shape"] == [3, 4]


def test_outputs_that_differ_exit_with_3(netkiln, relu, tmp_path):
    ones, expected, out = np.ones((1, 4), np.float32), tmp_path / "e.npz", tmp_path / "out.onnx"
    np.savez(expected, x=ones, y=2 * ones)
    assert netkiln("export", relu, "-o", out, "--expect", expected, expect=3).stdout == ""
    assert not out.exists()


def test_a_file_size_limit_is_an_ordinary_error(netkiln, relu, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    result = netkiln("export", relu, "-o", tmp_path / "out.onnx", preexec_fn=limit, expect=1)
    assert "File too large" in result.stderr
    assert list(tmp_path.iterdir()) == [relu]


def test_download_progress_is_drawn_on_a_terminal_only(netkiln, relu, tmp_path):
    with closing(MockHub()) as hub:
        hub.push({"model.onnx": relu.read_bytes()})
        env = {"HF_ENDPOINT": hub.url, "TERM": "xterm", "no_proxy": "*"}
        piped = netkiln("inspect", f"hf:{REPO}", env=env | {"HF_HOME": tmp_path / "a"})
        screen, terminal = pty.openpty()
        netkiln("inspect", f"hf:{REPO}", env=env | {"HF_HOME": tmp_path / "b"}, stderr=terminal)
    os.close(terminal)
    drawn = os.read(screen, 4096).decode()
    os.close(screen)
    assert piped.stderr == ""
    assert re.match(r"\r +\d+% \[[= ]{20}\] \d+ B of \d+ B  model.onnx", drawn)
    assert drawn.endswith("\r\x1b[K")


def test_inspect_shows_layers_on_request(netkiln):
    brief = netkiln("inspect", "zoo:resnet18", "--set", "classes=10", "--shape", "2,3,64,64")
    assert "float32 [2, 3, 64, 64]" in brief.stdout
    assert "float32 [2, 10]" in brief.stdout
    assert "20 Conv" in brief.stdout
    assert "seeded" in brief.stderr
    assert "conv1" not in brief.stdout
    full = netkiln("inspect", "zoo:resnet18", "--layers", "--tensors").stdout
    # 64 x 3 x 7 x 7 weights, each used at 112 x 112 places.
    assert re.search(r"Conv +float32 +\[N, 64, 112, 112\] +9.41 k +236 M\n", full)
    assert re.search(r"fc.weight +float32 +\[1000, 512\]\n", full)


def test_inspect_says_what_stands_in_the_way(netkiln, tmp_path):
    model = tiny_models.unary(tmp_path / "m.onnx", "Imaginary", [2])
    assert "Imaginary" in netkiln("inspect", model).stdout.split("netkiln cannot run this:")[1]
    np.savez(tmp_path / "w.npz", stray=np.zeros((2, 3), np.float32))
    assert re.search(r"stray +float32 +\[2, 3\]", netkiln("inspect", tmp_path / "w.npz").stdout)


def test_bench_reports_what_it_ran(netkiln, relu):
    arguments = ["bench", relu, "--runs", 7, "--threads", 1, "--mode", "exact", "--json"]
    result = json.loads(netkiln(*arguments, env={"KILN_ISA": "generic"}).stdout)
    settings = {"device": "cpu", "isa": "generic", "threads": 1, "mode": "exact", "runs": 7}
    assert {key: result[key] for key in settings} == settings
    assert result["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1, 4]}]
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p90_ms"]
    assert result["first_result_ms"] > 0
    assert result["peak_memory_bytes"] > 2**20
    assert result["profile"] is None


def test_bench_does_not_guess_a_dynamic_size(netkiln, tmp_path):
    model = tiny_models.unary(tmp_path / "m.onnx", "Relu", ["N", "W"])
    assert "--shape x=" in netkiln("bench", model, expect=2).stderr
    assert "[2, 9]" in netkiln("bench", model, "--shape", "x=2,9", "--runs", 1).stdout


def test_profile_has_a_row_for_each_step(netkiln):
    arguments = ["bench", "zoo:mobilenet_v2", "--shape", "1,3,32,32", "--profile", "--runs", 2]
    steps = json.loads(netkiln(*arguments, "--json").stdout)["profile"]["steps"]
    rows = [line for line in netkiln(*arguments).stdout.splitlines() if "%" in line]
    assert [row.split()[0] for row in rows] == [*(step["name"] for step in steps), "total"]
    assert [row.endswith("*") for row in rows[:-1]] == [step["reference"] for step in steps]


def test_zoo_prints_every_network_and_option(netkiln):
    printed = netkiln("zoo").stdout
    families = json.loads(netkiln("zoo", "--json").stdout)["families"]
    names = [row["name"] for family in families for row in family["networks"] + family["options"]]
    assert "resnet18" in names
    assert [name for name in names if f"  {name} " not in printed] == []
