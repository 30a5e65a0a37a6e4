"""The arithmetic and the guards of the scripts in bench/. Nothing here is timed."""

import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from xml.etree import ElementTree

import exported
import numpy as np
import pytest
import report
import run
from worker import relative_error

BENCH = Path(run.__file__).parent


def measured(network, **turns):
    versions, errors = dict.fromkeys(turns, "1"), dict.fromkeys(turns, 0.0)
    return run.Measurement(network, 1, turns, versions, errors)


@pytest.fixture
def rows():
    first = measured("vgg16", netkiln=[1, 2, 4], openvino=[9, 9, 9], ncnn=[2, 8, 8], mnn=[1, 1, 2])
    second = measured("alexnet", netkiln=[1, 1, 1], openvino=[8, 8, 8], ncnn=[9, 9, 9])
    second.absent["mnn"] = "it cannot convert"
    return [first, second]


def test_speed_ups_pair_the_rounds_and_absent_peers_are_named(rows):
    engines = ["netkiln", "openvino", "ncnn", "mnn"]
    text = run.describe(rows, Namespace(engines=engines, threads=[1], batch=1))
    assert "| VGG-16 | 2.00 | 9.00 | *8.00* | 1.00 | 2.00 | 0.50 |" in text
    assert "| AlexNet | 1.00 | *8.00* | 9.00 | - | 8.00 | - |" in text
    assert "| **4.00** | **-** |" in text
    assert "MNN was not measured on AlexNet: it cannot convert." in text


def test_an_exported_model_is_held_against_the_faster_setting_and_its_own_tolerance():
    engines = [exported.OURS, *exported.PEERS]
    first = measured("vit-legacy", **dict(zip(engines, [[2], [8], [4]], strict=True)))
    second = measured("squeezenet_fp16", **dict(zip(engines, [[1], [8]], strict=False)))
    text = exported.describe([first, second], [1])
    assert "| 2.00 | 4.00 | 2.00 |" in text
    assert "| **4.00** |" in text
    first.errors[exported.OURS] = second.errors[exported.OURS] = 2e-4
    assert [line.split(":")[0] for line in exported.faults([first, second])] == ["vit-legacy"]


def test_part_of_the_exported_set_is_never_timed_as_the_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_MODELS", str(tmp_path))
    monkeypatch.delenv("TORCH_PYTHON", raising=False)
    (tmp_path / "minilm.onnx").touch()
    assert [file.name for file in exported.gather(["minilm"], tmp_path, True)] == ["minilm"]
    assert exported.gather(None, tmp_path, required=False) == []
    with pytest.raises(SystemExit, match="TORCH_PYTHON"):
        exported.gather(None, tmp_path, required=True)


def test_the_chart_draws_bars_in_proportion(rows):
    boxes = ElementTree.fromstring(run.draw(rows, [1])).findall("{*}rect[@fill='#1f6fb2']")
    _legend, *widths = (float(box.get("width")) for box in boxes)
    assert [width / widths[0] for width in widths] == pytest.approx([1, 4, 2], rel=1e-2)


@pytest.mark.parametrize("output", [[1, 2.001], [1, np.nan], [[1, 2]]])
def test_a_wrong_output_is_a_disagreement(rows, output):
    assert run.disagreements(rows) == []
    rows[0].errors["ncnn"] = relative_error(np.float32(output), np.float32([1, 2]))
    assert [line.split()[0] for line in run.disagreements(rows)] == ["ncnn"]


@pytest.mark.parametrize(
    ("engine", "error", "fails"),
    [("mnn", 1.1e-4, False), ("mnn", 1e-3, True), ("mnn", np.nan, True), ("netkiln", 1.1e-4, True)],
)
def test_a_peer_may_round_more_than_netkiln_but_is_named(rows, engine, error, fails):
    rows[0].errors[engine] = error
    assert run.has_wrong_output(rows) == fails
    (line,) = run.disagreements(rows)
    assert line.endswith("over the limit.") == fails


@pytest.mark.parametrize("name", ["latency", "exported", "batch", "avx2", "startup", "export"])
def test_writing_a_section_leaves_the_rest_of_the_page(tmp_path, name):
    page, original = tmp_path / "page.md", report.PAGE.read_text()
    page.write_text(original)
    report.write_section(name, "old figures", page)
    report.write_section(name, "new figures", page)
    before, after = page.read_text().split("\n\nnew figures\n\n")
    assert original.startswith(before)
    assert original.endswith(after)
    assert before.endswith(f"<!-- begin {name} -->")
    assert after.startswith(f"<!-- end {name} -->")


def test_a_page_without_the_markers_is_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- begin latency -->\nprose")
    with pytest.raises(SystemExit, match="lacks"):
        report.write_section("latency", "figures", page)
    assert page.read_text().endswith("prose")


def test_a_benchmark_cannot_create_a_network_socket():
    program = (
        "import offline, socket\n"
        "if offline.refuse_sockets(): socket.socketpair(); print('local'); socket.socket()"
    )
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=BENCH, capture_output=True, text=True, check=False)
    if (done.returncode, done.stdout) == (0, ""):
        pytest.skip("this system has no seccomp")
    assert done.stdout == "local\n"
    assert "PermissionError" in done.stderr
