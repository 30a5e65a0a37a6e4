"""An engine in a process of its own, so that no two share a thread pool or a heap."""

import argparse
import ctypes
import json
import multiprocessing
import os
import signal
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from engines import ENGINES, Array, Engine, Job, Outputs
from models import Workload
from processes import Unavailable

TOLERANCE = 1e-4
WARM_UP_SECONDS = 0.03
TURN_SECONDS = 0.1
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Start:
    version: str
    first_result_ms: float  # from opening the file; the library is already loaded
    peak_bytes: int  # until then, above the process as it was before it loaded the library


def parse_engine(text: str) -> tuple[str, dict[str, Any]]:
    """NAME, or NAME:KEY=VALUE,... with values in JSON or bare words."""
    name, _, rest = text.partition(":")
    if name not in ENGINES:
        raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(ENGINES)}")
    settings = {}
    for setting in filter(None, rest.split(",")):
        key, _, value = setting.partition("=")
        try:
            settings[key] = json.loads(value)
        except ValueError:
            settings[key] = value
    return name, settings


def relative_error(output: Array, expected: Array) -> float:
    """Infinite for another shape or a NaN, so that neither can pass."""
    if output.shape != expected.shape:
        return float("inf")
    difference = float(np.abs(np.subtract(output, expected, dtype=np.float32)).max())
    error = difference / float(np.abs(expected).max())
    return error if np.isfinite(error) else float("inf")


def largest_error(outputs: Outputs, expected: Outputs) -> float:
    return max(relative_error(*pair) for pair in zip(outputs, expected, strict=True))


def memory_bytes(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(key))


def run_for(engine: Engine, seconds: float) -> tuple[float, Outputs]:
    """The median milliseconds of at least one run, and the last output."""
    times = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        output = engine.run()
        end = time.perf_counter()
        times.append((end - start) * 1e3)
        if end >= deadline:
            return median(times), output


def serve(name: str, job: Job, connection: Connection) -> None:
    """Gets the first result, then times one turn for each request."""
    # A stopped process could not notice that its parent has gone.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # MNN would print into the report
    try:
        bare = memory_bytes("VmRSS")
        engine = ENGINES[name](job)
        start = time.perf_counter()
        engine.open()
        output = engine.run()
        first_result_ms = (time.perf_counter() - start) * 1e3
        peak = memory_bytes("VmHWM") - bare
        connection.send((Start(engine.version, first_result_ms, peak), output))
        while True:
            if connection.recv():
                run_for(engine, WARM_UP_SECONDS)  # wakes the threads and refills the caches
            connection.send(run_for(engine, TURN_SECONDS))
    except ModuleNotFoundError as error:
        connection.send(Unavailable(f"{error.name} is not installed"))
    except Exception as error:  # each engine has exceptions of its own
        connection.send(Unavailable(" ".join(str(error).split()) or type(error).__name__))


class Worker:
    """Stopped between its turns, so that its idle threads cannot spin during another's."""

    def __init__(self, engine: str, network: Workload, threads: int) -> None:
        name, settings = parse_engine(engine)
        path = network.file_for(name)
        job = Job(path, network.feeds, threads, network.build, settings, network.sizes)
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(name, job, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.start: Start
        self.output: Outputs  # of the latest run
        self.start, self.output = self.receive()

    def signal(self, number: int) -> None:
        assert self.process.pid is not None
        os.kill(self.process.pid, number)

    def receive(self) -> Any:
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            answer = Unavailable(f"its process ended with status {self.process.exitcode}")
        if isinstance(answer, Unavailable):
            self.close()
            raise answer
        self.signal(signal.SIGSTOP)
        return answer

    def take_turn(self, warm_up: bool = True) -> float:
        """The median milliseconds of a run."""
        self.signal(signal.SIGCONT)
        self.connection.send(warm_up)
        milliseconds, self.output = self.receive()
        return float(milliseconds)

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()
