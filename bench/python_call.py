"""What a call from Python adds to a run.

    python bench/python_call.py [--write]

It times a model that does next to nothing, and counts the whole call as overhead.
"""

import argparse
import os
import platform
import statistics
import sys
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import report
from processes import ROOT

LIMIT_MICROSECONDS = 20
CALLS, ROUNDS = 2000, 25


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--write", action="store_true", help="update docs/python.md")
    arguments = parser.parse_args()
    os.environ["KILN_BUILD"] = str(arguments.build.resolve())
    sys.path.insert(0, str(ROOT / "python"))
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
            results = {"The main thread": measure(), "Another": pool.submit(measure).result()}
    lines = ["| A call on | Median, µs | Best, µs |", "|---|---:|---:|"]
    for name, rounds in results.items():
        lines.append(f"| {name} | {statistics.median(rounds):.1f} | {min(rounds):.1f} |")
    lines += ["", "- Command: `python bench/python_call.py --write`"]
    lines.append(f"- Hardware: {report.hardware()}.")
    lines.append(f"- Versions: Python {platform.python_version()}, NumPy {np.__version__}.")
    print("\n".join(lines))
    if arguments.write:
        report.write_section("call", "\n".join(lines), ROOT / "docs" / "python.md")
    return int(max(map(statistics.median, results.values())) >= LIMIT_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
