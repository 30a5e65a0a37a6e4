"""An engine in a process of its own, so that no two share a thread pool or a heap."""

import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

from engines import ENGINES, Job

WARM_UP_SECONDS = 0.05
TURN_SECONDS = 0.15
FEWEST_RUNS = 3


def serve(name: str, job: Job, connection: Connection) -> None:
    """Sends the version and an output, then times one turn for each request."""
    engine = ENGINES[name](job)
    engine.run()
    connection.send((engine.version, engine.run()))

    def run_for(seconds: float, fewest: int) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < fewest or time.perf_counter() < deadline:
            start = time.perf_counter()
            engine.run()
            times.append((time.perf_counter() - start) * 1e3)
        return times

    while connection.recv():
        run_for(WARM_UP_SECONDS, 1)  # wakes the threads and refills the caches
        connection.send(run_for(TURN_SECONDS, FEWEST_RUNS))


class Worker:
    def __init__(self, name: str, job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self.name = name
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(name, job, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.version, self.output = self.receive()

    def receive(self) -> Any:
        try:
            return self.connection.recv()
        except EOFError:
            raise SystemExit(f"{self.name} failed; --engines can leave it out") from None

    def take_turn(self) -> list[float]:
        """The milliseconds of each run."""
        self.connection.send(True)
        return list(self.receive())

    def close(self) -> None:
        self.process.terminate()
        self.process.join()
        self.connection.close()
