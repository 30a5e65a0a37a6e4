"""Measures how CPU time and peak memory grow with a graph's nodes and a checkpoint's size."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import report
import scale_files
from processes import ROOT, last_line, netkiln, new_parser, positive, prepare_environment
from report import figure

PAGE = ROOT / "docs/reliability.md"
GROWTH = 10  # the large case over the small one
FORMS = {
    "chain": "A chain",
    "wide": "Half alive at once",
    "weights": "A weight each",
    "readers": "One value read by all",
    "ports": "An input and output each",
    "branches": "Ifs",
}
MODES = ["fast", "exact", "eager", "reference"]
FORMATS = {"onnx": "ONNX", "mindir": "MindIR", "air": "AIR"}
PARTS = [*FORMS, "checkpoint", "tensors"]


class Cost(NamedTuple):
    seconds: float  # of the CPU, the kernel's included
    peak: int  # resident bytes, mapped files included


Costs = dict[str, Cost]  # by step


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", default=PARTS, choices=PARTS, metavar="PART", help=", ".join(PARTS))
    add("--nodes", default=100_000, type=positive, metavar="N", help="or tensors (default: 100000)")
    add("--megabytes", default=5000, type=positive, metavar="N", help="default: 5000")
    return parser.parse_args()


def write_apart(writer: Callable[..., None], *arguments: object) -> None:
    """A child's peak memory starts from its parent's, so this process must stay small."""
    process = get_context("spawn").Process(target=writer, args=arguments)
    process.start()
    process.join()
    if process.exitcode != 0:
        raise SystemExit("a file could not be written")


def cost_of(build: Path, *arguments: str | Path) -> Cost:
    command = [str(each) for each in [build / "netkiln", *arguments]]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = code = os.waitstatus_to_exitcode(status)
        if code != 0:
            log.seek(0)
            reason = last_line(subprocess.CompletedProcess(command, code, b"", log.read()))
            raise SystemExit(f"{' '.join(command[1:])} failed: {reason}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def graph_steps(form: str, model: Path, inputs: Path) -> Iterator[tuple[str, list[str | Path]]]:
    alone = ["--threads", "1"]  # idle threads spin, which would count
    yield "`inspect`", ["inspect", model]
    for mode in MODES:
        yield f"`run`, {mode}", ["run", model, inputs, "--mode", mode, *alone]
    yield "`compare`", ["compare", model, model, *alone]
    for extension, name in FORMATS.items():
        if (form, extension) != ("branches", "air"):  # AIR has no control flow
            written = model.with_name(f"written.{extension}")
            yield f"`export` to {name}", ["export", model, "-o", written, *alone]
            yield f"`inspect` that {name}", ["inspect", written]


def measure_graph(build: Path, form: str, nodes: int) -> Costs:
    print(f"{form}, {nodes} nodes", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="netkiln-bench-") as folder:
        model, inputs = Path(folder, "model.onnx"), Path(folder, "inputs.npz")
        write_apart(scale_files.write_graph, form, nodes, model, inputs)
        return {step: cost_of(build, *words) for step, words in graph_steps(form, model, inputs)}


def measure_checkpoint(build: Path, tensors: int, size: int, targets: list[str]) -> Costs:
    print(f"{tensors} tensors, {size} bytes", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="netkiln-bench-") as folder:
        if shutil.disk_usage(folder).free < 2.2 * size:
            raise SystemExit(f"{2.2 * size / 1e9:.0f} GB must be free in {folder}; set TMPDIR")
        source = Path(folder, "source.safetensors")
        write_apart(scale_files.write_checkpoint, source, tensors, size)
        costs = {"`inspect`": cost_of(build, "inspect", source)}
        for extension in targets:
            written = source.with_name(f"written.{extension}")
            costs[f"`export` to .{extension}"] = cost_of(build, "export", source, "-o", written)
            costs[f"`inspect` that .{extension}"] = cost_of(build, "inspect", written)
            written.unlink()
        return costs


def grown(small: float, large: float, unit: float) -> str:
    return f"{figure(large / unit)} ({large / max(small, 1e-3):.1f}x)"


def seconds_cell(small: Cost, large: Cost) -> str:
    return grown(small.seconds, large.seconds, 1)


def memory_cell(small: Cost, large: Cost) -> str:
    return grown(small.peak, large.peak, 1e6)


def graph_tables(arguments: argparse.Namespace, build: Path) -> list[str]:
    forms = [form for form in FORMS if form in arguments.parts]
    sizes = [max(arguments.nodes // GROWTH, 1), arguments.nodes]
    with ThreadPoolExecutor(min(2, len(os.sched_getaffinity(0)))) as pool:
        measured = list(pool.map(lambda f: [measure_graph(build, f, n) for n in sizes], forms))
    tables = []
    for what, cell in [("CPU seconds", seconds_cell), ("Peak memory in MB", memory_cell)]:
        if not measured:
            break
        rows = [
            [step, *(cell(a[step], b[step]) if step in b else "-" for a, b in measured)]
            for step in measured[0][1]
        ]
        tables.append(f"{what} for {sizes[1]:,} nodes, and the multiple of that for {sizes[0]:,}:")
        tables.append(report.table(["Command", *(FORMS[form] for form in forms)], rows))
    return tables


def checkpoint_tables(arguments: argparse.Namespace, build: Path) -> list[str]:
    size, many = arguments.megabytes * 10**6, arguments.nodes
    cases = {
        "checkpoint": (f"{size / 1e9:g} GB in 500 tensors", 500, size, ["ckpt"]),
        "tensors": (f"{many:,} small tensors", many, many * 64, ["ckpt", "pdparams", "npz"]),
    }
    rows = []
    for part, (name, tensors, total, targets) in cases.items():
        if part not in arguments.parts:
            continue
        small = measure_checkpoint(build, max(tensors // GROWTH, 1), total // GROWTH, targets)
        for step, large in measure_checkpoint(build, tensors, total, targets).items():
            pair = small[step], large
            rows.append([name, step, seconds_cell(*pair), memory_cell(*pair)])
    table = report.table(["Safetensors file", "Command", "CPU seconds", "Peak memory, MB"], rows, 2)
    return ["Checkpoints, and the multiple of the cost of a tenth:", table] if rows else []


def main() -> None:
    arguments = parse_arguments()
    prepare_environment()
    build = arguments.build.resolve()
    versions = {"netkiln": netkiln(build, "--version").split()[1]}
    notes = [
        "One process for each figure, with a warm page cache; graphs run on one thread, two at a "
        "time. Every export is verified. Linear growth is 10x, less the fixed cost of a process."
    ]
    tables = graph_tables(arguments, build) + checkpoint_tables(arguments, build)
    text = "\n\n".join([*tables, report.conditions("bench-scale", versions, notes)])
    print(text)
    if arguments.write:
        report.write_section("scale", text, PAGE)


if __name__ == "__main__":
    main()
