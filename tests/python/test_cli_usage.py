"""The command line itself: help, mistakes, and what reaches the terminal."""

import json
import re

import numpy as np
import pytest
import tiny_models

COMMANDS = ["export", "run", "compare", "inspect", "bench", "zoo"]


def test_version(netkiln):
    assert re.fullmatch(r"netkiln \d+\.\d+\.\d+\n", netkiln("--version").stdout)


def test_help_lists_every_command(netkiln):
    assert re.findall(r"^  (\w+)  ", netkiln("--help").stdout, re.MULTILINE) == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help(netkiln, command, pytestconfig):
    result = netkiln(command, "--help")
    assert result.stdout.startswith(f"usage: netkiln {command} ")
    assert result.stdout == netkiln("help", command).stdout == netkiln(command, "-h").stdout
    assert result.stderr == ""
    assert max(map(len, result.stdout.splitlines())) <= 80
    manual = (pytestconfig.rootpath / "docs/cli.md").read_text()
    assert [name for name in re.findall(r"--[a-z-]+", result.stdout) if name not in manual] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a command is missing"),
        ("exprot", "did you mean 'export'?"),
        ("train", "unknown command 'train'; see"),
        ("--json zoo", "the command comes before '--json'"),
        ("export", "SOURCE is missing"),
        ("export m.onnx", "add -o FILE"),
        ("export m.onnx -o", "--output needs a value"),
        ("export m.onnx -o --json", "--output needs a value"),
        ("export m.onnx out.onnx", "unexpected argument 'out.onnx'"),
        ("export m.onnx -o o.onnx --expect e.npz --no-verify", "--no-verify would skip"),
        ("run m.onnx", "INPUT is missing"),
        ("run m.onnx x.npy -o out.txt", "as .npz"),
        ("run m.onnx x.npy --opset 17", "--opset does not apply to 'run'"),
        ("bench m.onnx --thraeds 2", "did you mean '--threads'?"),
        ("bench m.onnx -threads 2", "did you mean '--threads'?"),
        ("bench m.onnx --prof", "did you mean '--profile'?"),
        ("bench m.onnx --threads 0", "not '0'"),
        ("bench m.onnx --threads -1", "not '-1'"),
        ("bench m.onnx --threads=2x", "not '2x'"),
        ("bench m.onnx --batch 4294967297", "not '4294967297'"),
        ("bench m.onnx --mode turbo", "fast, exact, eager or reference"),
        ("bench m.onnx --mode eager --profile", "compiled mode"),
        ("zoo --json=yes", "--json takes no value"),
        ("zoo --threads 1", "--threads does not apply to 'zoo'"),
        ("bench zoo:resnet18 --set classes", "classes"),
    ],
)
def test_bad_usage(netkiln, line, message):
    result = netkiln(*line.split(), expect=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_double_dash_ends_the_options(netkiln, tmp_path):
    tiny_models.unary(tmp_path / "--json", "Relu", [2])
    assert netkiln("inspect", "--", "--json", cwd=tmp_path).stdout.startswith("--json\n")


@pytest.mark.parametrize("arguments", [["--version"], ["zoo"], ["zoo", "--json"]])
def test_a_failed_write_to_standard_output_is_an_error(netkiln, arguments):
    with open("/dev/full", "w") as full:
        result = netkiln(*arguments, stdout=full, expect=1)
    assert "standard output: No space left" in result.stderr


def test_text_from_files_never_reaches_the_terminal_raw(netkiln, tmp_path):
    name = "猫\x1b[2J\x07\x7f\x9b\u202e\r\nend"
    model = tiny_models.unary(tmp_path / "m.onnx", "Relu", [2], output=name)
    array = tmp_path / "bad\x1b\udcff.npy"
    np.save(array, np.ones(2, np.float32))
    shown = "猫\\x1b[2J\\x07\\x7f\\xc2\\x9b\\xe2\\x80\\xae\\x0d\\x0aend"
    assert shown in netkiln("inspect", model, "--layers").stdout
    assert shown in netkiln("export", model, "-o", tmp_path / "out.onnx").stdout
    printed = netkiln("run", model, array).stdout
    assert shown in printed
    assert "bad\\x1b\ufffd.npy" in printed
    assert "gone\\x1b\\xff" in netkiln("inspect", "gone\x1b\udcff", expect=1).stderr

    line = netkiln("run", model, array, "--json").stdout.removesuffix("\n")
    assert line.isascii() and line.isprintable()
    assert json.loads(line)["outputs"][0]["name"] == name
    assert json.loads(line)["input"].endswith("bad\x1b\ufffd.npy")
