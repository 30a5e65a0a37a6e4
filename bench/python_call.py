"""What a call from Python adds to a run.

    python bench/python_call.py --build build

It times a model that does next to nothing, and counts the whole call as overhead.
"""

import argparse
import os
import statistics
import sys
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

LIMIT_MICROSECONDS = 20
CALLS, ROUNDS = 2000, 25


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    os.environ["KILN_BUILD"] = str(parser.parse_args().build.resolve())
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    import netkiln

    x = np.ones((1, 4), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        netkiln.export(netkiln.nn.ReLU(), Path(folder, "relu.onnx"), inputs=x)
        model = netkiln.load(Path(folder, "relu.onnx"), threads=1)

        def measure() -> list[float]:
            rounds = timeit.repeat(lambda: model(x), number=CALLS, repeat=ROUNDS)
            return [seconds / CALLS * 1e6 for seconds in rounds]

        # Only the main thread pays for being able to hear Ctrl-C.
        with ThreadPoolExecutor(1) as pool:
            results = {"main thread": measure(), "another thread": pool.submit(measure).result()}
    for name, rounds in results.items():
        print(f"{name:15} median {statistics.median(rounds):5.1f} µs, best {min(rounds):5.1f} µs")
    return int(max(map(statistics.median, results.values())) >= LIMIT_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
