"""The command line itself: help, mistakes, and streams that cannot be written."""

import os
import re
import signal
from contextlib import closing

import numpy as np
import pytest
import tiny_models
from mock_hub import REPO, MockHub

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
        ("convert m.pth", "did you mean 'export'?"),
        ("-V", "did you mean '--version'?"),
        ("--json zoo", "the command comes before '--json'"),
        ("export", "SOURCE is missing"),
        ("export m.onnx", "add -o FILE"),
        ("export m.onnx -o", "--output needs a value"),
        ("export m.onnx -o --json", "--output needs a value"),
        ("export m.onnx out.onnx", "unexpected argument 'out.onnx'; the file to write follows -o"),
        ("export m.onnx -o o.ckpt --fp16", "--fp16 does not apply"),
        ("export m.onnx -opset 17", "did you mean '--opset'?"),
        ("run m.onnx -", "does not read standard input"),
        ("run m.onnx a.jpg --mean 0.4 0.5 0.6 --std 1", "--mean takes one word"),
        ("run m.onnx --std 0.4, 0.5, 0.6 a.jpg", "join its numbers with commas"),
        ("run m.onnx a.jpg --size 48 64", "join its numbers with an x"),
        ("inspect m.onnx --shape 1 3 224 224", "--shape takes one word"),
        ("inspect m.onnx --passes --json", "--passes does not go with --json"),
        ("compare a.onnx b.onnx --mean 0", "apply to --input"),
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


@pytest.fixture
def relu(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(5000, np.float32))
    return tiny_models.unary(tmp_path / "m.onnx", "Relu", [5000])


@pytest.mark.parametrize(
    "line",
    [
        "export m.onnx -o out.onnx",
        "run m.onnx x.npy x.npy",
        "run m.onnx x.npy --csv",
        "run m.onnx x.npy --json",
        "compare m.onnx m.onnx",
        "inspect m.onnx --dot",
        "bench m.onnx --runs 1 --threads 1",
    ],
)
def test_every_command_notices_output_that_goes_nowhere(netkiln, relu, line):
    def run(**options):
        return netkiln(*line.split(), cwd=relu.parent, **options).stderr

    with open("/dev/full", "w") as full:
        assert run(stdout=full, expect=1).count("standard output: No space left") == 1
    assert "standard output: Bad file" in run(preexec_fn=lambda: os.close(1), expect=1)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert run(stdout=pipe, expect=-signal.SIGPIPE) == ""
        assert "Broken pipe" in run(stdout=pipe, restore_signals=False, expect=1)


def test_an_empty_argument_is_named(netkiln):
    assert "an argument is empty" in netkiln("inspect", "", expect=2).stderr


def test_the_short_option_may_touch_its_value(netkiln, relu):
    netkiln("export", relu, "-oout.onnx", cwd=relu.parent)
    assert relu.with_name("out.onnx").exists()


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("resnet18", "; for that network with seeded weights, write zoo:resnet18"),
        ("timm/a.in1k", "; for a repository on Hugging Face, write hf:timm/a.in1k"),
        (
            "file:///m.onnx",
            "; download the file first, or name a repository on Hugging Face as hf:OWNER/NAME",
        ),
        ("runs/best.pt", ""),
        ("here/best", ""),
        ("/best", ""),
    ],
)
def test_a_source_without_its_prefix(netkiln, tmp_path, source, advice):
    (tmp_path / "here").mkdir()
    message = netkiln("inspect", source, cwd=tmp_path, expect=1).stderr
    assert message == f"netkiln: error: cannot open {source}: No such file or directory{advice}\n"


def test_export_judges_its_destination_before_any_download(netkiln, relu, tmp_path):
    (tmp_path / "folder.onnx").mkdir()
    with closing(MockHub()) as hub:
        hub.push({"model.onnx": relu.read_bytes()})
        place = {"env": {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "cache"}, "cwd": tmp_path}
        for arguments, status, message in [
            ("out.pt", 1, "the extension chooses the format"),
            ("out.mindir --opset 17", 2, "--opset does not apply"),
            ("no/out.onnx", 1, "No such file"),
            ("m.onnx/out.npz", 1, "Not a directory"),
            ("folder.onnx", 1, "it is a folder"),
        ]:
            result = netkiln(
                "export", f"hf:{REPO}", "-o", *arguments.split(), expect=status, **place
            )
            assert message in result.stderr
        assert not (tmp_path / "cache").exists()
        netkiln("export", f"hf:{REPO}", "-o", "out.onnx", **place)
        assert (tmp_path / "cache").exists()
