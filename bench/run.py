"""Times netkiln beside other engines on the same networks, and prints Markdown tables."""

import argparse
import os
from contextlib import closing

import exported
import report
from catalogue import FILES
from chart import bar_chart
from engines import ENGINES
from models import Network
from processes import new_parser, positive, prepare_environment
from report import counted, figure, title
from rounds import ORACLE, Effort, Measurement, mean_speed_up, measure, rounds_taken
from worker import TOLERANCE, parse_engine

NETWORKS = [
    *("mobilenet_v1", "mobilenet_v2", "resnet18", "resnet50", "resnext50_32x4d"),
    *("vgg16", "alexnet", "inception_v4", "iresnet50"),
]
RIVALS = ["openvino", "onnxruntime", "ncnn"]  # the headline is against the fastest of these
ZOO, EXPORTED = "zoo", "exported"
# A peer's rounding is its own affair. Beyond this it is not running the same network in fp32.
PEER_TOLERANCE = 5e-4


def engine_name(text: str) -> str:
    parse_engine(text)
    return text


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--set", choices=[ZOO, EXPORTED], help="netkiln's networks, or other tools' ONNX files")
    add("--networks", nargs="+", metavar="NAME", help="from `netkiln zoo`, or of --set exported")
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
    add(
        "--seconds", type=float, help="for each network and thread count (default: 10; exported, 2)"
    )
    add("--rounds", type=positive, metavar="N", help="exactly so many, however long they take")
    arguments = parser.parse_args()
    needs_zoo = arguments.engines or arguments.avx2 or arguments.batch > 1
    if arguments.set == EXPORTED:
        if needs_zoo:
            parser.error("--engines, --avx2 and --batch are only for --set zoo")
        if unknown := [name for name in arguments.networks or [] if name not in FILES]:
            parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(FILES)}")
    elif needs_zoo or arguments.networks:
        arguments.set = ZOO
    cappable = ["netkiln", "openvino"]
    engines = arguments.engines or (cappable if arguments.avx2 else ["netkiln", *RIVALS, "mnn"])
    arguments.engines = list(dict.fromkeys(engines))
    arguments.threads = sorted(set(arguments.threads or ([1, 2] if arguments.batch == 1 else [2])))
    if arguments.avx2 and any(parse_engine(name)[0] not in cappable for name in engines):
        parser.error("--avx2 can cap only netkiln and openvino")
    if arguments.write and arguments.engines[0] != "netkiln":
        parser.error("--write needs netkiln as the first engine")
    if arguments.write and arguments.avx2 and arguments.batch > 1:
        parser.error("the page has no section for --avx2 with --batch")
    return arguments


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
    notes = [f"fp32, batch {arguments.batch}, seeded weights, medians of {rounds_taken(rows)}."]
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


def effort_for(arguments: argparse.Namespace, rounds: int, seconds: float) -> Effort:
    """The options replace a set's own `rounds` and `seconds`."""
    seconds = 0 if arguments.rounds else seconds if arguments.seconds is None else arguments.seconds
    return Effort(arguments.rounds or rounds, seconds, warm_up=arguments.batch == 1)


def run_zoo(arguments: argparse.Namespace) -> None:
    if arguments.avx2:
        os.environ |= {"KILN_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    rows, effort = [], effort_for(arguments, 5 if arguments.batch == 1 else 3, 10)
    for name in dict.fromkeys(arguments.networks or NETWORKS):
        with closing(Network(name, arguments.batch, arguments.build)) as network:
            rows += [measure(network, n, arguments.engines, effort) for n in arguments.threads]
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


def main() -> None:
    arguments = parse_arguments()
    files = []
    if arguments.set != ZOO:  # first, since making them needs the network
        files = exported.gather(arguments.networks, arguments.build, arguments.set == EXPORTED)
    prepare_environment()
    if arguments.set != EXPORTED:
        run_zoo(arguments)
    if files:
        effort = effort_for(arguments, 3, 2)
        exported.run(files, arguments.build, arguments.threads, effort, arguments.write)


if __name__ == "__main__":
    main()
