"""The share of peak, the Chrome trace and the one-shot plan of `netkiln bench`."""

import json
import os
import re
import resource
import subprocess
from itertools import accumulate

import pytest
import tiny_models

SMALL = ["bench", "zoo:mobilenet_v2", "--shape", "1,3,32,32", "--runs", 2]


@pytest.fixture
def relu(tmp_path):
    return tiny_models.unary(tmp_path / "relu.onnx", "Relu", ["N", 4])


def test_the_share_of_peak_follows_from_the_printed_figures(netkiln):
    printed = netkiln(*SMALL, "--profile").stdout
    peak = float(re.search(r"peak is ([\d.]+) GFLOP/s", printed)[1])
    rows = re.findall(r"% +([\d.]+) +(\d+)%", printed)
    assert len(rows) > 10
    for gflops, share in rows:  # each of the three figures was rounded
        low, high = (float(gflops) - 0.05) / (peak + 0.05), (float(gflops) + 0.05) / (peak - 0.05)
        assert 100 * low - 0.5 <= int(share) <= 100 * high + 0.5


def test_a_trace_lays_the_profile_end_to_end(netkiln, tmp_path):
    path = tmp_path / "trace.json"
    profile = json.loads(netkiln(*SMALL, "--trace", path, "--json").stdout)["profile"]
    heading, *events = json.loads(path.read_text())["traceEvents"]
    assert (heading["ph"], heading["args"]) == ("M", {"name": "zoo:mobilenet_v2"})
    starts = accumulate((1e3 * step["ms"] for step in profile["steps"][:-1]), initial=0)
    for event, step, start in zip(events, profile["steps"], starts, strict=True):
        assert (event["ph"], event["name"], event["cat"]) == ("X", step["name"], step["kernel"])
        assert (event["ts"], event["dur"]) == pytest.approx((start, 1e3 * step["ms"]), rel=1e-5)
    index, first = next((i, step) for i, step in enumerate(profile["steps"]) if step["flops"])
    share = first["flops"] / (first["ms"] / 1e3) / (profile["peak_gflops"] * 1e9)
    assert events[index]["args"]["share_of_peak"] == pytest.approx(share, rel=1e-5)
    assert not list(tmp_path.glob(".netkiln-*"))


def test_a_trace_that_cannot_be_written_is_refused(netkiln, relu, tmp_path):
    before = relu.read_bytes()
    assert ".json" in netkiln("bench", relu, "--trace", relu, expect=2).stderr
    assert relu.read_bytes() == before
    missing = tmp_path / "missing/trace.json"
    assert "No such file" in netkiln("bench", relu, "--trace", missing, expect=1).stderr
    pipe = tmp_path / "pipe.json"
    os.mkfifo(pipe)
    assert "regular file" in netkiln("bench", relu, "--trace", pipe, expect=1).stderr
    eager = ["--trace", tmp_path / "trace.json", "--mode=eager"]
    assert "--trace needs a compiled mode" in netkiln("bench", relu, *eager, expect=2).stderr


def test_a_failed_write_keeps_the_old_trace(netkiln, relu, tmp_path):
    path = tmp_path / "trace.json"
    path.write_text("old")
    done = subprocess.run(
        [netkiln.path, "bench", relu, "--runs=1", "--trace", path],
        env=netkiln.environment(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "File too large" in done.stderr
    assert path.read_text() == "old"
    assert not list(tmp_path.glob(".netkiln-*"))


def test_a_one_shot_plan_is_reported(netkiln, relu):
    arguments = ["bench", relu, "--runs", 1]
    assert json.loads(netkiln(*arguments, "--json").stdout)["one_shot"] is False
    assert json.loads(netkiln(*arguments, "--json", "--one-shot").stdout)["one_shot"] is True
    assert "one-shot plan" in netkiln(*arguments, "--one-shot").stdout
