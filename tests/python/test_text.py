"""Text from files stays text: on the terminal, and in JSON, CSV, DOT and traces."""

import csv
import io
import json
import re
import shutil
import subprocess
import unicodedata
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import tiny_models
from onnx import helper, numpy_helper
from safetensors.numpy import save_file
from tiny_models import port

# The last characters stand for bytes that are not UTF-8, which no writer would accept.
NAME = '猫"\\N&lt;%s%n\x1b[2J\x07\x7f\x9b\u202e\u200f\u061c\u2066\r\nnetkiln: ok~~~'
BROKEN = b"\xff\xed\xa0"
IN_JSON = NAME.replace("~", "\ufffd")
ESCAPED = (
    '猫"\\N&lt;%s%n\\x1b[2J\\x07\\x7f\\xc2\\x9b\\xe2\\x80\\xae\\xe2\\x80\\x8f\\xd8\\x9c'
    "\\xe2\\x81\\xa6\\x0d\\x0anetkiln: ok"
)
FILE_NAME = NAME.replace("~", "\udcff")


def write_model(path, op):
    """Every name in it is NAME after one letter."""
    nodes = [
        helper.make_node("Mul", ["x" + NAME, "w" + NAME], ["v" + NAME], name="m" + NAME),
        helper.make_node(op, ["v" + NAME], ["y" + NAME], name="n" + NAME),
    ]
    ports = [[port(letter + NAME, ["d" + NAME, 3])] for letter in "xy"]
    weight = numpy_helper.from_array(np.float32([1, -2, 3]), "w" + NAME)
    graph = helper.make_graph(nodes, "g" + NAME, *ports, [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    labels = json.dumps([NAME.rstrip("~")] * 3)
    helper.set_model_props(
        model, {"netkiln.labels": labels, "netkiln.preprocess": NAME, NAME: NAME}
    )
    path.write_bytes(model.SerializeToString().replace(b"~~~", BROKEN))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text") / FILE_NAME
    (folder / "checkpoint").mkdir(parents=True)
    for name, op in {"relu": "Relu", "abs": "Abs", "lacking": "o" + NAME}.items():
        write_model(folder / f"{name}.onnx", op)
    np.save(folder / "x.npy", np.float32([[1, 2, 3]]))
    np.save(folder / "wide.npy", np.float32([[1, 2, 3, 4]]))
    np.savez(folder / "other.npz", **{"a" + NAME: np.ones(1)})
    plain = tmp_path_factory.mktemp("plain") / "w"
    save_file({NAME + ".conv1.weight": np.ones(2, np.float32), NAME + ".b": np.ones(1)}, plain)
    for name in ("w.safetensors", "checkpoint/model.safetensors"):
        shutil.copy(plain, folder / name)
    (folder / "checkpoint/config.json").write_text(json.dumps({"architecture": NAME}))
    (folder / "a.index.json").write_text(json.dumps({"weight_map": {NAME: NAME}}))
    return folder


def call(netkiln, folder, line, **options):
    """Words with a dot, and 'checkpoint', are files in the folder."""
    words = [folder / w if "." in w or w == "checkpoint" else w for w in line.split()]
    return netkiln(*words, encoding=None, errors=None, **options)


def assert_harmless(data, allowed="\n"):
    text = data.decode("utf-8")
    kinds = ("Cc", "Cf", "Zl", "Zp")
    assert {c for c in text if unicodedata.category(c) in kinds} <= set(allowed)
    return text


def strings_of(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_of(item)
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize(
    ("line", "status", "letters"),
    [
        ("inspect relu.onnx --layers --tensors", 0, "xymnwd"),
        ("inspect lacking.onnx", 0, "xyonwd"),
        ("inspect w.safetensors", 0, ""),
        ("inspect checkpoint", 0, ""),
        ("inspect a.index.json", 1, ""),
        ("inspect gone.onnx", 1, ""),
        ("export relu.onnx -o out.onnx", 0, "xyd"),
        ("export relu.onnx -o half.onnx --fp16", 0, "xyd"),
        ("export relu.onnx -o out.mindir", None, ""),
        ("export relu.onnx -o out.air", None, ""),
        ("export w.safetensors -o out.npz", 0, ""),
        ("export lacking.onnx -o never.onnx", 1, ""),
        ("export relu.onnx -o never.onnx --expect other.npz", 1, ""),
        ("run relu.onnx x.npy", 0, "y"),
        ("run relu.onnx x.npy x.npy --similarity", 0, "y"),
        ("run relu.onnx wide.npy other.npz gone.npy x.npy", 1, "y"),
        ("compare relu.onnx abs.onnx --input x.npy", 3, "xyn"),
        ("bench relu.onnx --runs 1 --threads 1 --profile", 0, "x"),
    ],
)
def test_every_command_on_the_terminal_and_in_json(netkiln, folder, line, status, letters):
    result = call(netkiln, folder, line, expect=status)
    assert result.returncode in (0, 1, 3)
    printed, messages = assert_harmless(result.stdout), assert_harmless(result.stderr)
    assert ESCAPED[:30] in printed + messages
    assert not re.search(r"^netkiln: ok", printed + messages, re.MULTILINE)

    result = call(netkiln, folder, line + " --json", expect=result.returncode)
    assert_harmless(result.stderr)
    lines = assert_harmless(result.stdout).splitlines()
    assert result.stdout.isascii()
    has_report = result.returncode == 0 or line.startswith("compare")
    assert len(lines) == (line.count(".np") if line.startswith("run") else has_report)
    found = set(strings_of([json.loads(line) for line in lines]))
    assert {letter + IN_JSON for letter in letters} <= found


def test_the_escapes_on_the_terminal(netkiln, folder):
    assert f"  output      y{ESCAPED}" in call(netkiln, folder, "inspect relu.onnx").stdout.decode()
    assert f"%  {ESCAPED} (2)\n" in call(netkiln, folder, "run relu.onnx x.npy").stdout.decode()
    assert "gone\\x1b\\xff" in netkiln("inspect", "gone\x1b\udcff", expect=1).stderr
    for words in (["\x1b"], ["zoo", "--\x1b"], ["run", "--mode=\x1b"]):
        assert "\\x1b'" in netkiln(*words, expect=2).stderr


def test_scripts_that_need_joiners_or_run_right_to_left_are_left_alone(netkiln, tmp_path):
    name = "قطة می\u200cرود 🐈\u200d⬛"
    model = tiny_models.unary(tmp_path / "m.onnx", "Relu", [2], output=name)
    assert name in netkiln("inspect", model).stdout


def test_the_printed_graph_has_one_line_for_each_node(netkiln, folder):
    lines = assert_harmless(call(netkiln, folder, "inspect relu.onnx --graph").stdout).splitlines()
    quoted = ESCAPED.replace('"\\N', '\\"\\\\N') + "\\xff\\xed\\xa0"
    assert len(lines) == 4
    assert lines[-1] == f'  return %"y{quoted}"'


def test_a_trace_is_json(netkiln, folder):
    call(netkiln, folder, "bench relu.onnx --runs 1 --threads 1 --trace t.json")
    events = json.loads(assert_harmless((folder / "t.json").read_bytes()))["traceEvents"]
    assert events[0]["args"]["name"].endswith(IN_JSON + "/relu.onnx")
    assert events[1]["name"] in ("m" + IN_JSON, "n" + IN_JSON)


def read_csv(result):
    text = assert_harmless(result.stdout, allowed="\t\r\n")
    return list(csv.DictReader(io.StringIO(text, newline=""), strict=True))


def test_csv_gives_each_label_back(netkiln, tmp_path):
    kept = ['say "hi"', "a,b;c", "two\nlines", "two\r\nlines", "a\tb", "猫", "a=1", "a\\", " ", ""]
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r\n=1", "\uff1d1", '=","']
    escaped = {"a\rb": "a\\x0db", "\x1b[2J": "\\x1b[2J", "\u202eb": "\\xe2\\x80\\xaeb"}
    labels = [*kept, *formulas, *escaped]
    (tmp_path / "l.json").write_text(json.dumps(labels))
    np.save(tmp_path / "=x.npy", -np.arange(len(labels), dtype=np.float32))
    tiny_models.unary(tmp_path / "m.onnx", "Identity", [len(labels)], output="@y")
    line = ["run", "m.onnx", "=x.npy", "--labels=l.json", "--top=99", "--csv"]
    rows = read_csv(netkiln(*line, cwd=tmp_path, encoding=None, errors=None))
    expected = [*kept, *("'" + formula for formula in formulas), *escaped.values()]
    assert [row["label"] for row in rows] == expected
    assert {(row["input"], row["output"]) for row in rows} == {("'=x.npy", "'@y")}


def test_csv_keeps_its_columns_whatever_the_paths_and_errors(netkiln, folder):
    rows = read_csv(call(netkiln, folder, "run relu.onnx other.npz x.npy --csv", expect=1))
    assert [(row["index"], bool(row["error"]), len(row)) for row in rows] == [
        ("", True, 6),
        *((index, False, 6) for index in "201"),
    ]


DRAWN = f"n{ESCAPED}\\xff\\xed\\xa0"


def test_a_drawing_keeps_names_inside_their_quotes(netkiln, folder):
    text = assert_harmless(call(netkiln, folder, "inspect relu.onnx --dot").stdout)
    string = r'"((?:[^"\\\n]|\\.)*)"'
    assert not re.search('["猫]', re.sub(string, "", text))
    spelled = DRAWN.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    assert f"Relu\\n{spelled}" in re.findall(string, text)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_the_names(netkiln, folder, tmp_path):
    def drawn(model):
        text = netkiln("inspect", model, "--dot").stdout.encode()
        result = subprocess.run(["dot", "-Tsvg"], input=text, capture_output=True, check=True)
        assert not re.search(rb"^(Warning|Error)", result.stderr, re.MULTILINE)
        return [node.text for node in ElementTree.fromstring(result.stdout).iterfind(".//{*}text")]

    assert DRAWN in drawn(folder / "relu.onnx")
    long = tiny_models.unary(tmp_path / "m.onnx", "Relu", [2], output="\uffff" + "猫" * 50000)
    assert "\\xef\\xbf\\xbf" + "猫" * 253 + "..." in drawn(long)


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_tables_line_up_around_wide_and_combining_characters(netkiln, tmp_path, locale):
    names = ["plain", "卷积层一", "cafe\u0301", "\uff76\uff80", "🐈", "\x1b"]
    save_file({name: np.ones(1, np.float32) for name in names}, tmp_path / "w.safetensors")
    printed = netkiln("inspect", tmp_path / "w.safetensors", env={"LC_ALL": locale}).stdout
    starts = re.findall(r"^(.*)float32  \[1\]$", printed, re.MULTILINE)

    def width(c):
        return 0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")

    assert [sum(map(width, start)) for start in starts] == [10] * len(names)


@pytest.mark.parametrize("lead", ["", "a", "ab"])
def test_a_long_name_is_cut_between_characters_and_visibly(netkiln, tmp_path, lead):
    model = tiny_models.unary(tmp_path / "m.onnx", "Relu", [lead + "猫" * 400, 2])
    assert re.search(rf"x: float32 \[{lead}猫+\.{{3,}}\n", netkiln("inspect", model).stdout)


def test_a_zero_byte_does_not_merge_two_names(netkiln, tmp_path):
    nodes = [helper.make_node("Sub", ["x\0a", "x\0b"], ["y"])]
    inputs = [port("x\0a", [1]), port("x\0b", [1])]
    model = tiny_models.save(tmp_path / "m.onnx", nodes, inputs, [port("y", [1])])
    assert len({value.name for value in onnx.load(model).graph.input}) == 2
    assert_harmless(netkiln("export", model, "-o", tmp_path / "o.onnx", expect=1).stderr.encode())
