"""Times netkiln beside other engines on the same ONNX files, and prints a Markdown table.

A machine's speed drifts, so the engines take short turns in shuffled rounds, and a ratio compares
turns of the same round.
"""

import argparse
import json
import os
import platform
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from engines import ENGINES, Array, Job
from worker import Worker

NETWORKS = ["resnet18", "resnet50", "mobilenet_v2"]
TOLERANCE = 1e-4


@dataclass
class Measurement:
    network: str
    threads: int
    turns: dict[str, list[float]]  # for each engine, the median milliseconds of each round
    versions: dict[str, str]
    error: float


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--networks", nargs="+", default=NETWORKS, metavar="NAME", help="from `netkiln zoo`")
    add("--engines", nargs="+", default=list(ENGINES), choices=ENGINES, help="ratios use the first")
    add("--threads", nargs="+", default=[1, 2], type=positive, metavar="N", help="thread counts")
    add("--batch", default=1, type=positive, help="images in one run")
    add("--rounds", default=15, type=positive, help="turns for each engine")
    add("--pause", default=0.2, type=float, help="seconds for idle threads to stop spinning")
    add("--build", default=Path(__file__).parents[1] / "build", type=Path, help="build folder")
    return parser.parse_args()


def export(network: str, batch: int, build: Path, path: Path) -> Array:
    """Writes the network with a fixed batch, which suits every engine, and returns an input."""
    command = [str(build / "netkiln"), "export", f"zoo:{network}", f"--batch={batch}", "--json"]
    result = subprocess.run([*command, "-o", path], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    shape = json.loads(result.stdout)["inputs"][0]["shape"]
    return np.random.default_rng(0).standard_normal(tuple(shape), dtype=np.float32)


def check_outputs(network: str, outputs: dict[str, Array]) -> float:
    """The largest error against the first engine. A wrong answer has no speed worth reporting."""
    first, expected = next(iter(outputs.items()))
    worst = 0.0
    for name, output in outputs.items():
        if output.shape != expected.shape:
            raise SystemExit(f"{network}: {name} gives {output.shape}, {first} {expected.shape}")
        error = float(np.abs(output - expected).max() / np.abs(expected).max())
        if not error <= TOLERANCE:
            raise SystemExit(f"{network}: {name} differs from {first} by {error:.2g}")
        worst = max(worst, error)
    return worst


def measure(network: str, job: Job, arguments: argparse.Namespace) -> Measurement:
    with ExitStack() as stack:
        names = dict.fromkeys(arguments.engines)
        workers = [stack.enter_context(closing(Worker(name, job))) for name in names]
        error = check_outputs(network, {worker.name: worker.output for worker in workers})
        turns: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(arguments.rounds):
            for worker in random.sample(workers, len(workers)):
                time.sleep(arguments.pause)
                turns[worker.name].append(median(worker.take_turn()))
        versions = {worker.name: worker.version for worker in workers}
        return Measurement(network, job.threads, turns, versions, error)


def cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def print_report(measurements: list[Measurement], batch: int, rounds: int) -> None:
    versions = measurements[0].versions
    first, *peers = versions
    headings = ["Network", "Threads", *(f"{name}, ms" for name in versions)]
    headings += [f"{first} / {peer}" for peer in peers]
    print(f"| {' | '.join(headings)} |")
    print("|---|" + "--:|" * (len(headings) - 1))
    for row in measurements:
        cells = [row.network, str(row.threads)]
        cells += [f"{median(times):.2f}" for times in row.turns.values()]
        for peer in peers:
            pairs = zip(row.turns[first], row.turns[peer], strict=True)
            cells.append(f"{median(ours / theirs for ours, theirs in pairs):.2f}")
        print(f"| {' | '.join(cells)} |")
    print(f"\n{cpu_name()}, {len(os.sched_getaffinity(0))} CPUs.")
    print(", ".join(f"{name} {version}" for name, version in versions.items()) + ".")
    print(f"fp32, batch {batch}, seeded weights, medians of {rounds} shuffled rounds.")
    if peers:
        print(f"A ratio is the median of each round's ratio; below 1, {first} is faster.")
        print(f"Outputs agree within {max(row.error for row in measurements):.1e}.")


def main() -> None:
    arguments = parse_arguments()
    # The workers inherit this. NumPy's own pool would otherwise spin beside the engines.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    measurements = []
    with tempfile.TemporaryDirectory(prefix="netkiln-bench-") as folder:
        for network in arguments.networks:
            model = Path(folder) / f"{network}.onnx"
            image = export(network, arguments.batch, arguments.build, model)
            for threads in arguments.threads:
                print(f"timing {network}, threads: {threads}", file=sys.stderr)
                job = Job(model, image, threads, arguments.build)
                measurements.append(measure(network, job, arguments))
            model.unlink()
    print_report(measurements, arguments.batch, arguments.rounds)


if __name__ == "__main__":
    main()
