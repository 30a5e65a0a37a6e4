"""What the three benchmarks share: common options, and running other programs."""

import argparse
import os
import subprocess
from pathlib import Path

from offline import go_offline

ROOT = Path(__file__).resolve().parents[1]


class Unavailable(Exception):
    """A peer cannot take part. The report gives the reason."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def new_parser(description: str | None) -> argparse.ArgumentParser:
    # No abbreviations, because the report repeats the command without some of its options.
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--build", default=ROOT / "build", type=Path, help="the build folder")
    parser.add_argument("--write", action="store_true", help="update the figures in docs/")
    return parser


def prepare_environment() -> None:
    """Every process that a benchmark starts inherits this."""
    go_offline()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's pool would spin beside the engines


def last_line(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace").splitlines()
    return lines[-1] if lines else f"exit status {done.returncode}"


def netkiln(build: Path, *arguments: str) -> str:
    program = build.resolve() / "netkiln"
    if not program.exists():
        raise SystemExit(f"{program} is missing: run make, or name the folder with --build")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr.strip() or f"netkiln ended with status {done.returncode}")
    return done.stdout
