"""Times several engines on one network.

A machine's speed drifts, so the engines take short turns in shuffled rounds, and a ratio compares
turns of the same round.
"""

import os
import random
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from statistics import geometric_mean, median

from models import Workload
from processes import Unavailable
from report import counted, figure
from worker import Worker, largest_error

ORACLE = "onnxruntime"
# Waking threads and refilling caches is lost in a run as long as this, so its turns skip warming.
LONG_RUN_MS = 100


@dataclass(frozen=True)
class Effort:
    rounds: int  # at least
    seconds: float  # at least
    warm_up: bool = True  # in the first round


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


def take_rounds(workers: dict[str, Worker], row: Measurement, effort: Effort) -> None:
    """Every turn's output is checked, since a kernel can be right once and then wrong."""
    expected = workers.get(ORACLE, next(iter(workers.values()))).output
    row.errors = {name: largest_error(worker.output, expected) for name, worker in workers.items()}
    row.turns = {name: [] for name in workers}
    deadline = time.monotonic() + effort.seconds
    rounds, warm_up = 0, effort.warm_up
    while rounds < effort.rounds or time.monotonic() < deadline:
        for name in random.sample(list(workers), len(workers)):
            try:
                row.turns[name].append(workers[name].take_turn(warm_up))
            except Unavailable as reason:
                raise SystemExit(f"{name} failed on {row.network}: {reason}") from None
            row.errors[name] = max(row.errors[name], largest_error(workers[name].output, expected))
        warm_up = min(times[-1] for times in row.turns.values()) < LONG_RUN_MS
        rounds += 1


def measure(network: Workload, threads: int, engines: list[str], effort: Effort) -> Measurement:
    row = Measurement(network.name, threads)
    with ExitStack() as stack:
        workers: dict[str, Worker] = {}
        for name in engines:
            try:
                workers[name] = stack.enter_context(closing(Worker(name, network, threads)))
                row.versions[name] = workers[name].start.version
            except Unavailable as reason:
                if not workers:
                    raise SystemExit(f"{name} failed on {network.name}: {reason}") from None
                row.absent[name] = str(reason)
        os.sync()  # or new files would be written back during the turns
        take_rounds(workers, row, effort)
    times = ", ".join(f"{name} {figure(row.milliseconds(name))}" for name in engines)
    print(f"{network.name}, {counted(threads, 'thread')}, ms: {times}", file=sys.stderr)
    return row


def mean_speed_up(rows: list[Measurement], peers: list[str]) -> float | None:
    """None unless every network has one: a mean of some would pass for the mean of all."""
    ratios = [ratio for row in rows if (ratio := row.speed_up(peers))]
    return geometric_mean(ratios) if len(ratios) == len(rows) else None


def rounds_taken(rows: list[Measurement]) -> str:
    counts = sorted({len(times) for row in rows for times in row.turns.values()})
    return f"{counts[0]} to " * (len(counts) > 1) + counted(counts[-1], "shuffled round")
