"""Writes the first inputs of the graph formats' fuzz targets into FOLDER/NAME/.

They are the models of the other tests, cut into one for each output, since a fuzzer does best on
small inputs. netkiln turns the ONNX ones into MindIR and AIR.
"""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import mindir_layers
import mindir_operators
import onnx
import test_air
import test_layers
import test_onnx_operators
from air_support import decode, encode
from onnx_support import Builder

ROOT = Path(__file__).resolve().parents[2]
NETKILN = ROOT / os.environ.get("KILN_BUILD", "build") / "netkiln"
SIDE_MARK = b"\n--side file--\n"  # FUZZ_SIDE_MARK
LARGEST = 24_000  # room for the smallest files that MindSpore wrote
# These make their models inside the tests, so they are run, and what they leave is collected.
HAND_MADE = ["onnx_control", "onnx_files", "mindir", "air", "paddle", "tensor_algebra"]


def keep(folder, target, data):
    path = folder / target / hashlib.sha1(data).hexdigest()
    if len(data) <= LARGEST:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def needed(steps, wanted):
    """Of steps that each are (item, names read, names written), those that `wanted` depends on."""
    wanted, items = set(wanted), []
    for item, reads, writes in reversed(steps):
        if wanted & set(writes):
            wanted |= set(reads)
            items.insert(0, item)
    return items, wanted


def built_models():
    """Gives each model, and whether it is worth converting to the other formats."""
    fills = [
        (family, opset, opset == 18)
        for family in test_onnx_operators.FAMILIES
        for opset in (7, 10, 12, 18, 22)
    ]
    fills += [(*case.values[:2], True) for case in test_layers.CASES]
    families = test_air.windows, test_air.layers, test_air.arithmetic, test_air.movement
    fills += [(family, 20, True) for family in families]
    fills += [
        (lambda b, build=build: build(b, b.input("N", 2, "H", "W")), 19, True)
        for build in mindir_layers.BUILDERS
    ]
    for fill, opset, converts in fills:
        builder = Builder(opset)
        fill(builder)
        yield builder.model(), converts


def onnx_pieces(model):
    graph = model.graph
    if model.functions or any(a.HasField("g") for node in graph.node for a in node.attribute):
        yield model.SerializeToString()
        return
    steps = [(node, node.input, node.output) for node in graph.node]
    for last in graph.node:
        outputs = [port for port in graph.output if port.name in last.output]
        nodes, names = needed(steps, [port.name for port in outputs])
        inputs = [port for port in graph.input if port.name in names]
        weights = [tensor for tensor in graph.initializer if tensor.name in names]
        if outputs:
            piece = onnx.helper.make_graph(nodes, "g", inputs, outputs, weights)
            yield onnx.helper.make_model(
                piece, opset_imports=model.opset_import, ir_version=10
            ).SerializeToString()


def convert(folder, scratch, data):
    (scratch / "source.onnx").write_bytes(data)
    for target in "mindir", "air":
        written = scratch / f"written.{target}"
        command = [NETKILN, "export", scratch / "source.onnx", "-o", written, "--no-verify"]
        if subprocess.run(command, capture_output=True, check=False).returncode == 0:
            keep(folder, target, written.read_bytes())


def paddle_weights(data, names):
    """A .pdiparams cut into its tensors, by name."""
    sizes = {0: 1, 1: 2, 2: 4, 3: 8, 4: 2, 5: 4, 6: 8, 20: 1, 21: 1}
    tensors = {}
    for name in sorted(names):
        start = 20 + int.from_bytes(data[16:20], "little")
        described = decode(data[20:start])
        size = sizes[described[1][0]]
        for dim in described.get(2, []):
            size *= dim
        tensors[name], data = data[: start + size], data[start + size :]
    return tensors


def with_weights(program, tensors, names):
    return program + SIDE_MARK + b"".join(data for name, data in tensors.items() if name in names)


def pdmodel_pieces(program, weights):
    """Each operator with all that it depends on; and alone, with its operands as inputs."""
    block = decode(decode(program)[1][0])
    variables = {decode(data)[1][0]: data for data in block[3]}
    saved = [name for name, data in variables.items() if decode(data).get(3) == [1]]
    tensors = paddle_weights(weights, set(saved) - {b"feed", b"fetch"})

    def slots(op, number):
        return [name for slot in decode(op).get(number, []) for name in decode(slot).get(2, [])]

    def port(kind, number, name):
        return encode((number, encode((1, "X"), (2, name))), (3, kind))

    steps = [(op, slots(op, 1), slots(op, 2)) for op in block[4]]
    steps = [step for step in steps if decode(step[0])[3][0] not in (b"feed", b"fetch")]
    read = {name for op in block[4] for name in slots(op, 1)}
    for end, (_, _, writes) in enumerate(steps, 1):
        for start in {0, end - 1}:
            outputs = [name for name in writes if name in read]
            ops, names = needed(steps[start:end], outputs)
            made = {name for op in ops for name in slots(op, 2)}
            feeds = [port("feed", 2, name) for name in sorted(names - made - set(tensors))]
            fetches = [port("fetch", 1, name) for name in outputs]
            fields = [(3, data) for name, data in variables.items() if name in names | made]
            fields += [(4, op) for op in feeds + ops + fetches]
            piece = encode((1, encode((1, 0), (2, -1), *fields)), (4, encode((1, 0))))
            yield with_weights(piece, tensors, names)


def json_pieces(program, weights):
    """Each operator with the constants and lists that it reads; its other operands are inputs."""
    document = json.loads(program)
    block = document["program"]["regions"][0]["blocks"][0]
    ops = block["ops"]
    saved = {op["O"]["%"]: op["A"][3] for op in ops if op["#"] == "p" and op["OA"][0]}
    tensors = paddle_weights(weights, set(saved.values()))

    def results(op):
        return [op["O"]] if op["#"] == "p" else op["O"]

    def port(kind, value, operands):
        name = {"AT": {"#": "0.a_str", "D": f"{kind}{value['%']}"}, "N": "name"}
        return {"#": f"1.{kind}", "A": [name], "I": operands, "O": [value]}

    def step(op):
        op = op if op["#"] == "p" else op | {"OA": []}
        return op, [value["%"] for value in op.get("I", [])], [value["%"] for value in results(op)]

    sources = []
    for op in ops:
        if op["#"] in ("1.fetch", "0.split"):
            continue
        tensor_results = [v for v in results(op) if v.get("TT", {}).get("#") == "0.t_dtensor"]
        if op.get("I") and tensor_results:
            value = tensor_results[0]
            piece, names = needed([*sources, step(op)], [value["%"]])
            block["ops"] = [*piece, port("fetch", value | {"%": 9999}, [{"%": value["%"]}])]
            text = json.dumps(document, separators=(",", ":")).encode()
            yield with_weights(text, tensors, {saved.get(name) for name in names})
            sources += [step(port("data", value, [])) for value in tensor_results]
        else:
            sources.append(step(op))


def collect(folder, source):
    for path in source.rglob("*"):
        if not path.is_file() or path.stat().st_size > 100_000:
            continue
        data, beside = path.read_bytes(), path.with_suffix(".pdiparams")
        weights = beside.read_bytes() if beside.is_file() else b""
        if path.suffix in (".onnx", ".mindir", ".air"):
            keep(folder, path.suffix[1:], data)
        elif path.suffix == ".pdmodel" or (path.suffix == ".json" and b'"pir"' in data):
            is_json = path.suffix == ".json"
            target = "paddle_json" if is_json else "paddle"
            keep(folder, target, data + SIDE_MARK + weights)
            # Some tests leave damaged files, which cannot be cut.
            with contextlib.suppress(LookupError, ValueError, TypeError):
                for piece in (json_pieces if is_json else pdmodel_pieces)(data, weights):
                    keep(folder, target, piece)


def main(folder, scratch):
    for model, converts in built_models():
        for piece in onnx_pieces(model):
            keep(folder, "onnx", piece)
            if converts and len(piece) <= LARGEST:
                convert(folder, scratch, piece)
    for data in mindir_operators.files():
        keep(folder, "mindir", data)
    tests = [ROOT / "tests" / "python" / f"test_{name}.py" for name in HAND_MADE]
    pytest = [sys.executable, "-m", "pytest", "-q", "-rfE", "-m", "not library"]
    # The sample files are other people's, so the tests that use them are made to skip.
    env = os.environ | {"KILN_SAMPLES": str(scratch / "none")}
    command = [*pytest, f"--basetemp={scratch / 'tests'}", *tests]
    subprocess.run(command, cwd=ROOT, env=env, check=False)
    for path in (scratch / "tests").glob("*/model.onnx"):
        if path.stat().st_size <= LARGEST:
            convert(folder, scratch, path.read_bytes())
    for archive in (ROOT / "tests" / "data" / "paddle").glob("*.zip"):
        with zipfile.ZipFile(archive) as files:
            files.extractall(scratch / archive.stem)
    collect(folder, scratch)
    collect(folder, ROOT / "tests" / "data")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
