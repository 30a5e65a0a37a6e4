"""Measures the time to the first result, peak memory and steady latency, in fresh processes."""

import argparse
import random
import sys
from contextlib import closing
from statistics import median

import report
from engines import Outputs
from models import Network
from processes import Unavailable, new_parser, positive, prepare_environment
from report import counted, figure, title
from worker import TOLERANCE, Start, Worker, largest_error

NETWORKS = ["mobilenet_v2", "resnet18", "resnet50", "vgg16"]
BASELINE = "onnxruntime"
ENGINES = [BASELINE, "openvino", "netkiln:expected_runs=1", "netkiln"]
HEADINGS = ["Network", "Engine", "First result, ms", "Peak memory, MB", "Later runs, ms"]
HEADINGS += [f"Times sooner than {title(BASELINE)}", "Share of its memory"]

Samples = dict[str, list[tuple[Start, float]]]  # each process's start and steady milliseconds


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", default=NETWORKS, metavar="NAME", help="from `netkiln zoo`")
    add("--threads", default=2, type=positive, metavar="N", help="default: 2")
    add("--rounds", default=7, type=positive, metavar="N", help="processes for each (default: 7)")
    return parser.parse_args()


def measure(network: Network, threads: int, rounds: int) -> Samples:
    samples: Samples = {name: [] for name in ENGINES}
    for _ in range(rounds + 1):
        outputs: dict[str, Outputs] = {}
        for name in random.sample(ENGINES, len(ENGINES)):
            try:
                with closing(Worker(name, network, threads)) as worker:
                    outputs[name] = worker.output
                    samples[name].append((worker.start, worker.take_turn()))
            except Unavailable as reason:
                raise SystemExit(f"{title(name)} failed on {network.name}: {reason}") from None
        for name, output in outputs.items():
            if not (error := largest_error(output, outputs[BASELINE])) <= TOLERANCE:
                raise SystemExit(f"{title(name)} differs by {error:.2g} on {network.name}")
    # The first round only brings the libraries and the model into the page cache.
    return {name: taken[1:] for name, taken in samples.items()}


def table_rows(network: str, samples: Samples) -> list[list[str]]:
    rows = []
    for name, taken in samples.items():
        pairs = [(a, b) for (a, _), (b, _) in zip(taken, samples[BASELINE], strict=True)]
        columns = [
            [start.first_result_ms for start, _ in taken],
            [start.peak_bytes / 1e6 for start, _ in taken],
            [steady for _, steady in taken],
            [base.first_result_ms / start.first_result_ms for start, base in pairs],
            [start.peak_bytes / base.peak_bytes for start, base in pairs],
        ]
        engine = "netkiln, steady" if name == "netkiln" else title(name)
        rows.append([title(network), engine, *(figure(median(column)) for column in columns)])
    return rows


def main() -> None:
    arguments = parse_arguments()
    prepare_environment()
    rows, versions = [], {}
    for name in arguments.networks:
        print(f"starting {name}", file=sys.stderr)
        with closing(Network(name, 1, arguments.build)) as network:
            samples = measure(network, arguments.threads, arguments.rounds)
        rows += table_rows(name, samples)
        versions = {n: taken[0][0].version for n, taken in samples.items() if ":" not in n}
    threads, rounds = counted(arguments.threads, "thread"), counted(arguments.rounds, "round")
    notes = [f"fp32, batch 1, {threads}, warm page cache, medians of {rounds}."]
    text = f"{report.table(HEADINGS, rows, 2)}\n\n"
    text += report.conditions("bench-startup", versions, notes)
    print(text)
    if arguments.write:
        report.write_section("startup", text)


if __name__ == "__main__":
    main()
