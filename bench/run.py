"""Times netkiln beside other engines on the same networks, and prints Markdown tables.

A machine's speed drifts, so the engines take short turns in shuffled rounds, and a ratio compares
turns of the same round.
"""

import argparse
import os
import random
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from statistics import geometric_mean, median

import report
from chart import bar_chart
from engines import ENGINES
from models import Network
from processes import Unavailable, new_parser, positive, prepare_environment
from report import counted, figure, title
from worker import TOLERANCE, Worker, parse_engine, relative_error

NETWORKS = [
    *("mobilenet_v1", "mobilenet_v2", "resnet18", "resnet50", "resnext50_32x4d"),
    *("vgg16", "alexnet", "inception_v4", "iresnet50"),
]
RIVALS = ["openvino", "onnxruntime", "ncnn"]  # the headline is against the fastest of these
ORACLE = "onnxruntime"
# Waking threads and refilling caches is lost in a run as long as this, so its turns skip warming.
LONG_RUN_MS = 100
# A peer's rounding is its own affair. Beyond this it is not running the same network in fp32.
PEER_TOLERANCE = 5e-4


@dataclass
class Measurement:
    network: str
    threads: int
    turns: dict[str, list[float]] = field(default_factory=dict)  # milliseconds in each round
    versions: dict[str, str] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # with the reason

    def milliseconds(self, engine: str) -> float | None:
        return median(self.turns[engine]) if engine in self.turns else None

    def fastest(self, engines: Iterable[str]) -> str | None:
        present = [engine for engine in engines if engine in self.turns]
        return min(present, key=lambda engine: median(self.turns[engine]), default=None)

    def speed_up(self, peers: Iterable[str]) -> float | None:
        """Of the first engine, against the fastest of `peers`."""
        peer = self.fastest(peers)
        if peer is None:
            return None
        pairs = zip(next(iter(self.turns.values())), self.turns[peer], strict=True)
        return median(theirs / ours for ours, theirs in pairs)


def engine_name(text: str) -> str:
    parse_engine(text)
    return text


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", default=NETWORKS, metavar="NAME", help="from `netkiln zoo`")
    add(
        "--engines",
        nargs="+",
        type=engine_name,
        metavar="NAME[:KEY=VALUE,...]",
        help=f"of {', '.join(ENGINES)}, with any settings to try; speed-ups are of the first",
    )
    add("--threads", nargs="+", type=positive, metavar="N", help="default: 1 2; for a batch, 2")
    add("--batch", default=1, type=positive, metavar="N", help="images in one run")
    add("--avx2", action="store_true", help="only netkiln and OpenVINO, both capped to AVX2")
    add("--seconds", default=10, type=float, help="for each network and thread count (default: 10)")
    add("--rounds", type=positive, metavar="N", help="exactly so many, however long they take")
    arguments = parser.parse_args()
    cappable = ["netkiln", "openvino"]
    engines = arguments.engines or (cappable if arguments.avx2 else ENGINES)
    arguments.engines = list(dict.fromkeys(engines))
    arguments.threads = sorted(set(arguments.threads or ([1, 2] if arguments.batch == 1 else [2])))
    if arguments.avx2 and any(parse_engine(name)[0] not in cappable for name in engines):
        parser.error("--avx2 can cap only netkiln and openvino")
    if arguments.write and arguments.engines[0] != "netkiln":
        parser.error("--write needs netkiln as the first engine")
    if arguments.write and arguments.avx2 and arguments.batch > 1:
        parser.error("the page has no section for --avx2 with --batch")
    return arguments


def take_rounds(workers: dict[str, Worker], row: Measurement, given: argparse.Namespace) -> None:
    """Every turn's output is checked, since a kernel can be right once and then wrong."""
    expected = workers.get(ORACLE, next(iter(workers.values()))).output
    row.errors = {name: relative_error(worker.output, expected) for name, worker in workers.items()}
    row.turns = {name: [] for name in workers}
    fewest = given.rounds or (5 if given.batch == 1 else 3)
    deadline = time.monotonic() + (0 if given.rounds else given.seconds)
    rounds, warm_up = 0, given.batch == 1
    while rounds < fewest or time.monotonic() < deadline:
        for name in random.sample(list(workers), len(workers)):
            try:
                row.turns[name].append(workers[name].take_turn(warm_up))
            except Unavailable as reason:
                raise SystemExit(f"{name} failed on {row.network}: {reason}") from None
            row.errors[name] = max(row.errors[name], relative_error(workers[name].output, expected))
        warm_up = min(times[-1] for times in row.turns.values()) < LONG_RUN_MS
        rounds += 1


def measure(network: Network, threads: int, arguments: argparse.Namespace) -> Measurement:
    row = Measurement(network.name, threads)
    with ExitStack() as stack:
        workers: dict[str, Worker] = {}
        for name in arguments.engines:
            try:
                workers[name] = stack.enter_context(closing(Worker(name, network, threads)))
                row.versions[name] = workers[name].start.version
            except Unavailable as reason:
                if not workers:
                    raise SystemExit(f"{name} failed on {network.name}: {reason}") from None
                row.absent[name] = str(reason)
        os.sync()  # or new files would be written back during the turns
        take_rounds(workers, row, arguments)
    times = ", ".join(f"{name} {figure(row.milliseconds(name))}" for name in arguments.engines)
    print(f"{network.name}, {counted(threads, 'thread')}, ms: {times}", file=sys.stderr)
    return row


def mean_speed_up(rows: list[Measurement], peers: list[str]) -> float | None:
    """None unless every network has one: a mean of some would pass for the mean of all."""
    ratios = [ratio for row in rows if (ratio := row.speed_up(peers))]
    return geometric_mean(ratios) if len(ratios) == len(rows) else None


def speed_table(rows: list[Measurement], engines: list[str]) -> str:
    rivals = [name for name in engines[1:] if name in RIVALS]
    columns = {title(name): [name] for name in engines[1:] if name not in RIVALS}
    if rivals:
        columns = {"the fastest" if len(rivals) > 1 else title(rivals[0]): rivals, **columns}
    headings = [f"{counted(rows[0].threads, 'thread')}, ms", *map(title, engines)]
    headings += [f"Speed-up over {name}" for name in columns]
    lines = []
    for row in rows:
        times = [figure(row.milliseconds(name)) for name in engines]
        if len(rivals) > 1 and (fastest := row.fastest(rivals)):
            times[engines.index(fastest)] = f"*{times[engines.index(fastest)]}*"
        ratios = [figure(row.speed_up(peers)) for peers in columns.values()]
        lines.append([title(row.network), *times, *ratios])
    if columns:
        means = [f"**{figure(mean_speed_up(rows, peers))}**" for peers in columns.values()]
        lines.append(["**Geometric mean**", *[""] * len(engines), *means])
    return report.table(headings, lines)


def absences(rows: list[Measurement]) -> list[str]:
    networks: dict[tuple[str, str], dict[str, None]] = {}
    for row in rows:
        for cause in row.absent.items():
            networks.setdefault(cause, {})[title(row.network)] = None
    return [
        f"{title(engine)} was not measured on {', '.join(names)}: {reason}."
        for (engine, reason), names in networks.items()
    ]


def is_wrong(engine: str, error: float) -> bool:
    return not error <= (TOLERANCE if parse_engine(engine)[0] == "netkiln" else PEER_TOLERANCE)


def has_wrong_output(rows: list[Measurement]) -> bool:
    return any(is_wrong(name, error) for row in rows for name, error in row.errors.items())


def disagreements(rows: list[Measurement]) -> list[str]:
    return [
        f"{title(name)} differs by {error:.2g} on {title(row.network)}"
        f" with {counted(row.threads, 'thread')}, which is"
        + (" over the limit." if is_wrong(name, error) else " more than netkiln is allowed.")
        for row in rows
        for name, error in row.errors.items()
        if not error <= TOLERANCE
    ]


def describe(rows: list[Measurement], arguments: argparse.Namespace) -> str:
    engines = arguments.engines
    parts = [speed_table([r for r in rows if r.threads == n], engines) for n in arguments.threads]
    rounds = sorted({len(times) for row in rows for times in row.turns.values()})
    span = f"{rounds[0]} to " * (len(rounds) > 1) + counted(rounds[-1], "shuffled round")
    notes = [f"fp32, batch {arguments.batch}, seeded weights, medians of {span}."]
    rivals = [title(name) for name in engines[1:] if name in RIVALS]
    if len(rivals) > 1:
        notes.append(f"The fastest of {', '.join(rivals[:-1])} and {rivals[-1]} is in italics.")
    versions = {name: version for row in rows for name, version in row.versions.items()}
    if len(versions) > 1:
        oracle = ORACLE if ORACLE in versions else engines[0]
        worst = {name: max(row.errors.get(name, 0) for row in rows) for name in versions}
        errors = ", ".join(f"{title(n)} {error:.1e}" for n, error in worst.items() if n != oracle)
        notes.append(f"Largest error against {title(oracle)}: {errors}.")
    notes += absences(rows) + disagreements(rows)
    return "\n\n".join([*parts, report.conditions("bench", versions, notes)])


def draw(rows: list[Measurement], threads: list[int]) -> str:
    groups: dict[str, list[float | None]] = {}
    for row in rows:
        groups.setdefault(title(row.network), []).append(row.speed_up(RIVALS))
    by_threads = [[row for row in rows if row.threads == count] for count in threads]
    groups["Geometric mean"] = [mean_speed_up(some, RIVALS) for some in by_threads]
    rivals = ", ".join(title(name) for name in RIVALS if any(name in row.turns for row in rows))
    heading = f"netkiln's speed-up over the fastest of {rivals} (fp32, batch 1)"
    return bar_chart(heading, [counted(count, "thread") for count in threads], groups)


def write(text: str, rows: list[Measurement], arguments: argparse.Namespace) -> None:
    if arguments.avx2 or arguments.batch > 1:
        report.write_section("avx2" if arguments.avx2 else "batch", text)
    else:
        chart = report.PAGE.with_suffix(".svg")
        report.write_section("latency", f"![Speed-up for each network]({chart.name})\n\n{text}")
        report.replace_file(chart, draw(rows, arguments.threads))


def main() -> None:
    arguments = parse_arguments()
    prepare_environment()
    if arguments.avx2:
        os.environ |= {"KILN_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    rows = []
    for name in dict.fromkeys(arguments.networks):
        with closing(Network(name, arguments.batch, arguments.build)) as network:
            rows += [measure(network, threads, arguments) for threads in arguments.threads]
    text = describe(rows, arguments)
    print(text)
    # A peer's miss is written, and named: dropping its time would flatter netkiln.
    if arguments.write and all(row.errors["netkiln"] <= TOLERANCE for row in rows):
        write(text, rows, arguments)
    if has_wrong_output(rows):
        raise SystemExit(
            f"An output is wrong: the limit is {TOLERANCE:g} for netkiln"
            f" and {PEER_TOLERANCE:g} for a peer. See above."
        )


if __name__ == "__main__":
    main()
