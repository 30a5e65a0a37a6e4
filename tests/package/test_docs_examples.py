"""Runs the examples of the README and docs/ as they are printed, on the installed product.

A file that an example names comes from stand_ins.py. What cannot run here is skipped with the
reason: by NEEDS, or by a comment `<!-- not run: REASON -->` on the line before the block.
"""

import json
import re
import sys
from pathlib import Path

import pytest
from installed import ROOT, run
from pages import blocks
from stand_ins import CHECKPOINT, StandIns

NOTE = "netkiln: note: "
NEEDS = {
    r"^(sudo )?(make|apt|apt-get|git)\b|^cmake -S \.|^pip install": "builds or installs netkiln",
    r"tests/|^(build\S*/|scripts/|python3? bench/)(?!netkiln)": "a tool for netkiln's developers",
    r"--device cuda|gpu-bundle": "needs a GPU",
    r"^atc ": "needs Huawei's compiler",
    r"^dot |\| dot ": "needs Graphviz",
    r"\btorch\.": "needs PyTorch",
    r"\bmindspore\.": "needs MindSpore",
    r"netkiln\.ray|embed_images": "needs Ray",
}

# What a page's fragments take for given. Each follows the text that tells a fragment that needs it.
PYTHON_CONTEXTS = {
    "netkiln.": "import netkiln",
    "session.run(": """
import numpy, onnxruntime
session = onnxruntime.InferenceSession("stateful.onnx")
x = numpy.ones(1, "float32")
""",
}
# These are compiled, as a function's parameters, but there is no GPU to run them on.
C_PARAMETERS = {
    "kiln_session_enqueue": "kiln_session *session, void *x, size_t x_bytes, void *y, "
    "size_t y_bytes, void *stream",
}


def need_of(text):
    return next((need for pattern, need in NEEDS.items() if re.search(pattern, text)), None)


def case(block, *values, need=None, suffix=""):
    need = block.mark or need
    marks = [pytest.mark.skip(reason=f"{block}: {need}")] if need else []
    return pytest.param(*values, id=f"{block}{suffix}", marks=marks)


def examples(language):
    chosen = [block for block in blocks() if block.language == language]
    return [case(block, block.text, need=need_of(block.text)) for block in chosen]


def commands_of(block):
    """Each command, with the lines that are shown as its output, or None where none can be."""
    text = block.text.replace("\\\n", "")
    if block.language == "sh":
        return [(line, None) for line in text.splitlines() if line and line[0] != "#"]
    parts = (part.rstrip("\n").split("\n") for part in re.split(r"^\$ ", text, flags=re.M)[1:])
    return [(command, shown) for command, *shown in parts]


def sessions():
    for block in blocks():
        if block.language in ("sh", "console"):
            commands = commands_of(block)
            if runnable := [entry for entry in commands if not need_of(entry[0])]:
                yield case(block, runnable)
            for need in sorted({need_of(command) for command, _ in commands} - {None}):
                yield case(block, [], need=need, suffix=f" ({need})")


def pattern_of(line, is_seeded):
    """`...` is any number of lines. Times, errors and last digits vary between machines."""
    if line.strip() == "...":
        return r"(?:.*\n)*?"
    if is_seeded and re.match(r" *[\d.]+%", line):
        return r" *[\d.]+%  .+\n"
    varying = r"(\d(?:\.\d+)?e-\d+|[\d.]+(?= (?:s|ms|µs)\b)|(?<=\.\d)\d(?=%))"
    parts = re.split(varying, line.rstrip())
    return "".join(r"[\d.e-]+" if i % 2 else re.escape(p) for i, p in enumerate(parts)) + r" *\n"


def matches(shown, output, is_seeded=False):
    """Notes go to standard error, so an example may leave them out. Stand-ins may have others."""
    if is_seeded or not any(line.startswith(NOTE) for line in shown):
        shown = [line for line in shown if not line.startswith(NOTE)]
        output = re.sub(rf"^{NOTE}.*\n", "", output, flags=re.M)
    return re.fullmatch("".join(pattern_of(line, is_seeded) for line in shown), output)


@pytest.fixture(scope="module")
def stand_ins(installation, build_dir, netkiln, tmp_path_factory):
    env = netkiln.environment() | {
        "PATH": f"{installation.prefix}/bin:{Path(sys.executable).parent}:"
        + installation.environment["PATH"],
        "PKG_CONFIG_PATH": installation.environment["PKG_CONFIG_PATH"],
        "CMAKE_PREFIX_PATH": str(installation.prefix),
        "LD_LIBRARY_PATH": str(installation.lib),
        "PYTHONPATH": str(ROOT / "python"),
        "KILN_BUILD": str(build_dir),
    }
    return StandIns(tmp_path_factory.mktemp("stand-ins"), installation, env)


@pytest.fixture
def attempt(stand_ins, tmp_path):
    """Runs a command in a folder that holds what the example names."""
    (tmp_path / "build").symlink_to(stand_ins.installation.prefix / "bin")

    def attempt(example, *command):
        stand_ins.provide(example, tmp_path)
        return run(*command, cwd=tmp_path, env=stand_ins.env)

    return attempt


@pytest.mark.parametrize("commands", list(sessions()))
def test_commands(attempt, stand_ins, commands):
    for command, shown in commands:
        output = attempt(command, "bash", "-o", "pipefail", "-c", command)
        if shown is not None:
            is_seeded = not stand_ins.has_real_weights
            assert matches(shown, output, is_seeded), f"$ {command}\n{output}"


def test_the_classes_shown_were_compared(stand_ins):
    if not stand_ins.has_real_weights:
        pytest.skip(f"seeded weights stood in for {CHECKPOINT}; `make demo` fetches the real ones")
    example = ("netkiln", "run", CHECKPOINT, ROOT / "examples/cat.jpg")
    assert "Egyptian cat" in stand_ins.run(*example)


@pytest.mark.parametrize("code", examples("python"))
def test_python(attempt, tmp_path, code):
    """From a file, since a cell's control flow is read from its source."""
    code = "\n".join([*(text for sign, text in PYTHON_CONTEXTS.items() if sign in code), code])
    (tmp_path / "example.py").write_text(code)
    attempt(code, sys.executable, "example.py")


def is_excerpt(code):
    """Of a program in examples/, which test_install.py runs."""
    programs = (path.read_text().split() for path in ROOT.glob("examples/*.c"))
    statements = [" ".join(statement.split()) for statement in code.split(";")]
    return any(all(each in " ".join(words) for each in statements) for words in programs)


@pytest.mark.parametrize("code", examples("c"))
def test_c(attempt, installation, tmp_path, code):
    if is_excerpt(code):
        return
    parameters = next((text for sign, text in C_PARAMETERS.items() if sign in code), None)
    if "int main(" not in code:
        start = f"void example({parameters})" if parameters else "int main(void)"
        code = f"#include <netkiln/netkiln.h>\n#include <stdio.h>\n{start} {{\n{code}}}\n"
    (tmp_path / "example.c").write_text(code)
    compile_it = ("cc", "-std=c11", "-Wall", "-Wno-unused-variable", "-Werror", "example.c")
    if parameters:
        attempt("", *compile_it, "-c", *installation.flags("--cflags", "netkiln"))
        pytest.skip("compiled, but needs a GPU")
    attempt("", *compile_it, *installation.flags("--cflags", "--libs", "netkiln"))
    attempt(code, "sh", "-c", "./a.out 2>errors")
    assert (tmp_path / "errors").read_text() == ""


@pytest.mark.parametrize("code", examples("cmake"))
def test_cmake(attempt, tmp_path, code):
    start = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\n"
    (tmp_path / "CMakeLists.txt").write_text(start + code)
    attempt(code, "sh", "-c", "cmake -G Ninja -S . -B out && cmake --build out && out/app")


@pytest.mark.parametrize("text", examples("json"))
def test_json(text):
    assert json.loads(text)


def test_no_block_is_in_a_language_that_is_not_run():
    known = ("", "text", "sh", "console", "python", "c", "cmake", "json")
    assert [
        str(block) for block in blocks() if block.language not in known and not block.mark
    ] == []


def test_shown_output_is_compared():
    shown = ["Wrote a (4.5 MB)", "  ...", "error 1.2e-06", "  95.84%  cat (285)"]
    output = "Wrote a (4.5 MB)\nx\ny\nerror 3e-07\n  95.85%  cat (285)\n"
    assert matches(shown, output)
    for old, new in (("4.5", "4.6"), ("cat", "dog"), ("95.85", "91.85"), ("(285)\n", "(285)\nz\n")):
        assert not matches(shown, output.replace(old, new))
    assert matches(shown, output.replace("cat", "dog"), is_seeded=True)
