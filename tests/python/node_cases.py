"""Runs ONNX's own node tests, which its Python package carries, in every mode.

    python tests/python/node_cases.py [PATTERN] [--form FORM] [--opset N] [--record]

Build the target test_onnx_nodes first. KILN_BUILD names another build folder.
"""

import argparse
import collections
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[2]
CASES = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
# It lists the cases that need not pass, since those are far fewer.
REFUSED = ROOT / "tests" / "data" / "onnx_nodes_refused.txt"
# One stored result of each of these is float32 rounding noise, 2e-7 where the answer is 0, which is
# outside the tolerance. They are judged by a float64 result instead, and never counted as passing.
NOISY = ["test_dft_inverse", "test_dft_inverse_opset19"]


class Verdict(NamedTuple):
    kind: str  # pass, refused, wrong (as a crash is), or noisy
    why: str = ""


def names(pattern=""):
    return sorted(path.name for path in CASES.iterdir() if re.search(pattern, path.name))


def recorded_refusals():
    return {line for line in REFUSED.read_text().splitlines() if not line.startswith("#")}


def data_of(name):
    return CASES / name / "test_data_set_0"


def recomputed_data(name, folder):
    """The data of one of the NOISY cases, which are inverse transforms along axis 1."""
    target = shutil.copytree(data_of(name), folder / name, dirs_exist_ok=True)
    pairs = numpy_helper.to_array(onnx.load_tensor(target / "input_0.pb")).astype(np.float64)
    result = np.fft.ifft(pairs[..., 0] + 1j * pairs[..., 1], axis=1)
    pairs = np.stack([result.real, result.imag], -1).astype(np.float32)
    onnx.save_tensor(numpy_helper.from_array(pairs), target / "output_0.pb")
    return target


def with_constants(name, graph):
    """All inputs but the first become weights, as axes and sizes are in real models."""
    for index, port in list(enumerate(graph.input))[:0:-1]:
        if not port.type.HasField("tensor_type"):
            return
        tensor = onnx.load_tensor(data_of(name) / f"input_{index}.pb")
        tensor.name = port.name
        graph.initializer.append(tensor)
        del graph.input[index]


def with_named_dimensions(name, graph):
    """As with_constants, and the first input's sizes are known only when it runs."""
    with_constants(name, graph)
    for port in graph.input[:1]:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            dim.dim_param = f"d{axis}"


FORMS = {"plain": None, "constants": with_constants, "dynamic": with_named_dimensions}


def model_of(name, form, folder):
    if not FORMS[form]:
        return CASES / name / "model.onnx"
    model = onnx.load(CASES / name / "model.onnx")
    FORMS[form](name, model.graph)
    onnx.save(model, folder / f"{name}.{form}.onnx")
    return folder / f"{name}.{form}.onnx"


def ask_judge(build_dir, lines):
    """One process takes all the lines, and another the rest after a crash."""
    verdicts = []
    while len(verdicts) < len(lines):
        result = subprocess.run(
            [build_dir / "tests" / "test_onnx_nodes", "--cases"],
            input="".join(lines[len(verdicts) :]),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=900,
            check=False,
        )
        verdicts += [Verdict(*line.split("\t", 1)) for line in result.stdout.splitlines()]
        if len(verdicts) < len(lines):
            verdicts.append(Verdict("wrong", f"exit {result.returncode}: {result.stderr[:2000]}"))
        elif result.returncode:
            raise RuntimeError(f"the judge failed at its end: {result.stderr}")
    return verdicts


def check_elsewhere(name, path):
    """Has ONNX check an exported file, and ONNX Runtime run it if it can run the original."""
    from onnx_support import run_ort

    def arrays(kind, ports):
        paths = [data_of(name) / f"{kind}_{i}.pb" for i in range(len(ports))]
        tensors = [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]
        return {port.name: tensor for port, tensor in zip(ports, tensors, strict=True)}

    def trouble_with(source):
        graph = onnx.load(source).graph
        try:
            actual = run_ort(source, arrays("input", graph.input))
            for port, expected in arrays("output", graph.output).items():
                np.testing.assert_allclose(actual[port], expected, 1e-3, 1e-6, strict=True)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            return " ".join(str(error).split())[:300]
        return None

    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return Verdict("wrong", f"onnx.checker: {' '.join(str(error).split())}")
    trouble = trouble_with(path)
    if not trouble:
        return Verdict("pass")
    # It lacks kernels for many element types, and some operators at some opsets.
    if "NOT_IMPLEMENTED" in trouble or trouble_with(CASES / name / "model.onnx"):
        return Verdict("pass", "not run by ONNX Runtime")
    return Verdict("wrong", f"ONNX Runtime: {trouble}")


def run(build_dir, cases, folder, form="plain", opset=None):
    """A verdict for each case. With an opset, it is on what netkiln exports."""
    lines = []
    for name in cases:
        data = recomputed_data(name, folder) if name in NOISY else data_of(name)
        fields = [model_of(name, form, folder), data]
        fields += [opset, folder / f"{name}.onnx"] if opset else []
        lines.append("\t".join(map(str, fields)) + "\n")
    verdicts = dict(zip(cases, ask_judge(build_dir, lines), strict=True))
    for name, verdict in verdicts.items():
        if name in NOISY and verdict.kind == "pass":
            verdicts[name] = Verdict("noisy", "it agrees with float64, not with the stored result")
        elif opset and verdict.kind == "pass":
            verdicts[name] = check_elsewhere(name, folder / f"{name}.onnx")
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="of the cases' names")
    parser.add_argument("--form", choices=FORMS, default="plain", help="change the models first")
    parser.add_argument("--opset", type=int, help="export, and check that file")
    parser.add_argument("--record", action="store_true", help=f"rewrite {REFUSED.name}")
    options = parser.parse_args()
    if options.record and (options.pattern or options.opset or options.form != "plain"):
        parser.error("--record goes alone")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    build_dir = ROOT / os.environ.get("KILN_BUILD", "build")
    with tempfile.TemporaryDirectory() as folder:
        verdicts = run(build_dir, names(options.pattern), Path(folder), options.form, options.opset)
    for name, verdict in verdicts.items():
        if verdict.kind != "pass":
            print(verdict.kind, name, re.sub(r"^\S+\.onnx'?: ", "", verdict.why), sep="\t")
    counts = collections.Counter(
        ": ".join(verdict) if verdict.kind == "pass" and verdict.why else verdict.kind
        for verdict in verdicts.values()
    )
    print(", ".join(f"{count} {kind}" for kind, count in sorted(counts.items())))
    if options.record:
        refused = [name for name, verdict in verdicts.items() if verdict.kind == "refused"]
        header = "# ONNX's node tests that netkiln refuses; `node_cases.py --record` writes this."
        REFUSED.write_text("\n".join([header, *refused, ""]))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
