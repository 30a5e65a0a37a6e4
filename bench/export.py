"""Times whole processes that export a ResNet-50 checkpoint to ONNX, and weighs the library."""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import report
from processes import Unavailable, last_line, netkiln, new_parser, positive, prepare_environment
from report import counted, figure

OURS = "`netkiln export`, verified"
HEADINGS = [
    "Exporter",
    "Time, s",
    "Peak memory, MB",
    "netkiln's share of the time",
    "of the memory",
]

Samples = dict[str, list[tuple[float, int]]]  # seconds and peak bytes in each round


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--torch-python", help="a Python with torch, torchvision, safetensors, onnx and onnxscript")
    add("--rounds", default=3, type=positive, metavar="N", help="processes for each (default: 3)")
    return parser.parse_args()


def run_process(command: list[str], output: Path) -> tuple[float, int]:
    """A child's peak memory starts from its parent's, so this script imports nothing large."""
    output.unlink(missing_ok=True)
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = code = os.waitstatus_to_exitcode(status)
        if code != 0 or not output.exists():
            log.seek(0)
            raise Unavailable(
                last_line(subprocess.CompletedProcess(command, code, log.read(), b""))
            )
    return seconds, usage.ru_maxrss * 1024


def torch_version(python: str | None) -> str:
    if not python:
        raise Unavailable("name a Python that has it in TORCH_PYTHON, or with --torch-python")
    if not shutil.which(python):
        raise Unavailable("--torch-python does not name a program")
    command = [python, "-c", "import torch; print(torch.__version__)"]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode != 0:
        raise Unavailable(last_line(done))
    return done.stdout.decode().strip()


def measure(commands: dict[str, list[str]], output: Path, rounds: int, notes: list[str]) -> Samples:
    samples: Samples = {}
    for name, command in commands.items():
        try:
            run_process(command, output)  # fills the page cache and Python's bytecode cache
            samples[name] = []
        except Unavailable as reason:
            if name == OURS:
                raise
            notes.append(f"{name} was not measured: {reason}.")
    for _ in range(rounds):
        for name in random.sample(list(samples), len(samples)):
            samples[name].append(run_process(commands[name], output))
    return samples


def table_row(name: str, samples: Samples) -> list[str]:
    seconds, peak = (median(column) for column in zip(*samples[name], strict=True))
    pairs = list(zip(samples[OURS], samples[name], strict=True))
    shares = [f"{median(ours[i] / theirs[i] for ours, theirs in pairs):.3f}" for i in (0, 1)]
    return [name, figure(seconds), figure(peak / 1e6), *(["", ""] if name == OURS else shares)]


def library_size(build: Path, folder: Path) -> str:
    if not shutil.which("strip"):
        return "The library was not weighed: `strip` is not installed."
    stripped = folder / "stripped.so"
    subprocess.run(["strip", "-o", stripped, build / "libnetkiln.so"], check=True)
    return f"Stripped, `libnetkiln.so` is {figure(stripped.stat().st_size / 1e6)} MB."


def compare(arguments: argparse.Namespace, folder: Path) -> str:
    build, python = arguments.build.resolve(), arguments.torch_python
    checkpoint, output = str(folder / "resnet50.safetensors"), folder / "resnet50.onnx"
    netkiln(build, "export", "zoo:resnet50", "-o", checkpoint)
    commands = {OURS: [str(build / "netkiln"), "export", checkpoint, "-o", str(output)]}
    versions = {"netkiln": netkiln(build, "--version").split()[1]}
    notes = [f"Seeded weights, warm page cache, medians of {counted(arguments.rounds, 'round')}."]
    try:
        versions["torch"] = torch_version(python)
        script = [python, str(Path(__file__).with_name("torch_export.py")), checkpoint, str(output)]
        commands["`torch.onnx.export`"] = [*script, "dynamo"]
        commands["`torch.onnx.export(dynamo=False)`"] = [*script, "torchscript"]
    except Unavailable as reason:
        notes.append(f"torch was not measured: {reason}.")
    samples = measure(commands, output, arguments.rounds, notes)
    table = report.table(HEADINGS, [table_row(name, samples) for name in samples])
    conditions = report.conditions("bench-export", versions, notes)
    return "\n\n".join([table, library_size(build, folder), conditions])


def main() -> None:
    arguments = parse_arguments()
    prepare_environment()
    with tempfile.TemporaryDirectory(prefix="netkiln-bench-") as folder:
        try:
            text = compare(arguments, Path(folder))
        except Unavailable as reason:
            raise SystemExit(f"an export failed: {reason}") from None
    print(text)
    if arguments.write:
        report.write_section("export", text)


if __name__ == "__main__":
    main()
