"""What the command says that it takes, and the names that the sources give to the outside."""

import json
import re
from pathlib import Path

from surface import Entries
from surface.c_api import output_of

# A variable is read by name, or its name is a string with the prefix of a family.
VARIABLE = re.compile(
    r'(?:getenv|variable|environ\.get)\("(\w+)"|"((?:KILN|HF|HUGGING_?FACE)_[A-Z_]+)"'
)


def rows(help_text: str, heading: str) -> list[str]:
    """The first column of a table."""
    table = help_text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    return [line.strip().partition("  ")[0] for line in table.splitlines()]


def usage(netkiln: Path) -> Entries:
    general = output_of(netkiln, "--help")
    entries = {f"flag {flag}": "" for flag in re.findall(r"--[a-z-]+", general.split("See")[-1])}
    for name in rows(general, "commands"):
        entries[f"command {name}"] = ""
        for row in rows(output_of(netkiln, name, "--help"), "options"):
            words = row.replace(", ", " ").split()
            flags = [word for word in words if word.startswith("-")]
            value = "takes a value" if flags != words else ""
            entries |= {f"flag {name} {flag}": value for flag in flags}
    for family in json.loads(output_of(netkiln, "zoo", "--json"))["families"]:
        entries |= {f"zoo {family['name']} {row['name']}": "" for row in family["networks"]}
        entries |= {f"zoo {family['name']} --set {row['name']}": "" for row in family["options"]}
    return entries


def names(root: Path) -> Entries:
    text = "".join(
        path.read_text()
        for folder in ("src", "cli", "python")
        for path in sorted((root / folder).rglob("*"))
        if path.suffix in (".c", ".h", ".py")
    )
    entries = {f"environment {first or second}": "" for first, second in VARIABLE.findall(text)}
    entries |= {f"exit {name}": code for name, code in re.findall(r"\b(EXIT_\w+) = (\d+)", text)}
    return entries
