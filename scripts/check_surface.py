"""Holds a build to packaging/surface.txt, the list of all that is public."""

import argparse
import sys
from pathlib import Path

from surface import Entries, c_api, changes, command, python_api

ROOT = Path(__file__).resolve().parents[1]
HEADING = """\
# All that is public. Once released, an entry stays: CI fails if one disappears or changes.
# `make surface` records additions; docs/development.md has the rules.
"""


def read(path: Path) -> Entries:
    lines = (line.partition(": ") for line in path.read_text().splitlines() if line[:1] != "#")
    return {key: value for key, _, value in lines if key}


def line_of(key: str, value: str) -> str:
    return f"{key}: {value}\n" if value else f"{key}\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--list", type=Path, default=ROOT / "packaging/surface.txt")
    parser.add_argument("--record", action="store_true", help="add what is new to the list")
    given = parser.parse_args()

    sys.path.insert(0, str(ROOT / "python"))
    netkiln = given.build.resolve() / "netkiln"
    old = read(given.list)
    new = c_api.declared(ROOT / "include") | c_api.exported(given.build / "libnetkiln.so")
    new |= command.usage(netkiln) | command.names(ROOT) | python_api.declared()
    release = c_api.output_of(netkiln, "--version").split()[1].rpartition(".")[0]

    if faults := list(changes.breaks(old, new, f"NETKILN_{release}")):
        print("These changes would break programs that use netkiln:", *faults, sep="\n  ")
        print(f"Undo them. If an entry was never released, delete its line from {given.list}.")
        return 1
    if given.record:
        given.list.write_text(HEADING + "".join(line_of(*entry) for entry in sorted(new.items())))
    if additions := [line_of(*entry) for entry in sorted(new.items() - old.items())]:
        print("Recorded:\n" if given.record else "These are new:\n", *additions, sep="  ", end="")
        if not given.record:
            print("If they are to be public for good, run `make surface` and commit the list.")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
