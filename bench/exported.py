"""Times the catalogue's ONNX files, which other tools wrote, beside ONNX Runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import catalogue
import report
from catalogue import DOWNLOAD, DYNAMO, FILES, LEGACY, SAMPLE, File
from processes import netkiln
from report import counted, figure
from rounds import ORACLE, Effort, Measurement, mean_speed_up, measure, rounds_taken

OURS = "netkiln-python"
# Fixed sizes let it fold shape arithmetic, but some of its fusions look for that arithmetic.
PEERS = [ORACLE, f"{ORACLE}:fixed_sizes=true"]
ORIGINS = {LEGACY: "TorchScript", DYNAMO: "torch.export", DOWNLOAD: "Hub", SAMPLE: "Sample"}


class Exported:
    """A file, and inputs of its first shape."""

    def __init__(self, file: File, build: Path) -> None:
        self.name, self.build, self.path = file.name, build, file.path(build)
        self.feeds = catalogue.feeds(file.model, file.model.shapes[0])
        ports = json.loads(netkiln(build, "inspect", str(self.path), "--json"))["inputs"]
        self.sizes = {
            dimension: size
            for port in ports
            for dimension, size in zip(port["shape"], self.feeds[port["name"]].shape, strict=True)
            if isinstance(dimension, str)
        }

    def file_for(self, engine: str) -> Path:
        return self.path


def gather(names: list[str] | None, build: Path, required: bool) -> list[File]:
    """All but the samples, or nothing: a mean of some would pass for the mean of all."""
    files = [FILES[name] for name in dict.fromkeys(names or FILES)]
    if not names:
        files = [file for file in files if file.origin != SAMPLE or file.path(build).exists()]
    missing = [file.name for file in files if not file.path(build).exists()]
    if missing and (python := os.environ.get("TORCH_PYTHON")):
        script = Path(__file__).with_name("make_models.py")
        subprocess.run([python, script, "--build", build, *missing], check=False)
        missing = [name for name in missing if not FILES[name].path(build).exists()]
    if not missing:
        return files
    problem = (
        f"{counted(len(missing), 'exported model')} missing, such as"
        f" {FILES[missing[0]].path(build)}: run make test-interop, or set TORCH_PYTHON,"
        " KILN_MODELS or KILN_SAMPLES"
    )
    if required:
        raise SystemExit(problem)
    print(f"note: only the zoo is timed, with {problem}", file=sys.stderr)
    return []


def speed_table(rows: list[Measurement], threads: list[int]) -> str:
    headings = ["Model", "From", "Input"]
    means = ["**Geometric mean**", "", ""]
    lines: dict[str, list[str]] = {}
    for count in threads:
        headings += [f"netkiln, {counted(count, 'thread')}, ms", "ONNX Runtime", "Speed-up"]
        some = [row for row in rows if row.threads == count]
        means += ["", "", f"**{figure(mean_speed_up(some, PEERS))}**"]
        for row in some:
            file = FILES[row.network]
            shape = "\N{MULTIPLICATION SIGN}".join(map(str, file.model.shapes[0]))
            line = lines.setdefault(file.name, [file.model.title, ORIGINS[file.origin], shape])
            theirs = row.milliseconds(row.fastest(PEERS) or ORACLE)
            line += map(figure, [row.milliseconds(OURS), theirs, row.speed_up(PEERS)])
    return report.table(headings, [*lines.values(), means], text_columns=3)


def faults(rows: list[Measurement]) -> list[str]:
    found = [f"{row.network}: {row.absent[ORACLE]}" for row in rows if ORACLE in row.absent]
    return found + [
        f"{row.network}: {name} differs by {error:.2g} with {counted(row.threads, 'thread')}"
        for row in rows
        for name, error in row.errors.items()
        if not error <= FILES[row.network].model.tolerance
    ]


def describe(rows: list[Measurement], threads: list[int]) -> str:
    worst: dict[str, float] = {}
    for row in rows:
        dtype = FILES[row.network].model.dtype
        worst[dtype] = max(worst.get(dtype, 0), row.errors[OURS])
    errors = ", ".join(f"{error:.1e} in {dtype}" for dtype, error in worst.items())
    notes = [f"Medians of {rounds_taken(rows)}.", f"Largest error against ONNX Runtime: {errors}."]
    refusals = {row.network: row.absent[PEERS[1]] for row in rows if PEERS[1] in row.absent}
    notes += [f"ONNX Runtime cannot fix the sizes of {n}: {why}." for n, why in refusals.items()]
    versions = {name: version for name, version in rows[0].versions.items() if name != PEERS[1]}
    return f"{speed_table(rows, threads)}\n\n{report.conditions('bench', versions, notes)}"


def run(files: list[File], build: Path, threads: list[int], effort: Effort, write: bool) -> None:
    rows = []
    for file in files:
        workload = Exported(file, build)
        engines = [OURS, *PEERS] if workload.sizes else [OURS, ORACLE]
        rows += [measure(workload, count, engines, effort) for count in threads]
    text = describe(rows, threads)
    print(text)
    if found := faults(rows):
        raise SystemExit("\n".join(["Nothing was written, because of:", *found]))
    if write:
        report.write_section("exported", text)
