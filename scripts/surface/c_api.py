"""What the headers declare, how the compiler lays it out, and what the library exports."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from surface import Entries


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def tidy(text: str) -> str:
    return " ".join(text.split()).replace("* ", "*")


def without_names(parameters: str) -> str:
    """A parameter's name is no part of the interface."""
    parameters = re.sub(r"\(\*\w+\)", "(*)", tidy(parameters))
    return re.sub(r"(?<=\w) \w+(?=[,)]|$)|(?<=\*)\w+(?=[,)]|$)", "", parameters)


def fields(body: str) -> Iterator[tuple[str, str]]:
    for declaration in filter(None, map(tidy, body.split(";"))):
        match = re.fullmatch(r"([\w *]+[ *])(\w+(?:, \w+)*)(\[\w+\])?", declaration)
        if not match:
            raise ValueError(f"cannot read the field '{declaration}'")
        for name in match[2].split(", "):
            yield name, match[1].strip() + (match[3] or "")


def measure(include: Path, text: str) -> Entries:
    """Has a C program print the enumerations' values and the structs' layouts."""
    lines = []
    for body, name in re.findall(r"typedef enum \w+ \{(.*?)\} (\w+);", text, re.S):
        lines.append(f'printf("enum {name}: %zu bytes\\n", sizeof({name}));')
        for member in re.findall(r"(?:^|,)\s*(\w+)", body):
            lines.append(f'printf("enum {name} {member}: %d\\n", (int){member});')
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text, re.S):
        lines.append(f'printf("struct {name}: %zu bytes\\n", sizeof({name}));')
        for field, kind in fields(body):
            lines.append(
                f'printf("struct {name} {field}: {kind}, %zu bytes at %zu\\n", '
                f"sizeof((({name} *)0)->{field}), offsetof({name}, {field}));"
            )
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "layout.c"), Path(folder, "layout")
        source.write_text(
            "#include <netkiln/netkiln.h>\n#include <stdio.h>\n"
            f"int main(void) {{ {' '.join(lines)} }}\n"
        )
        output_of(*shlex.split(os.environ.get("CC", "cc")), "-I", include, source, "-o", program)
        return dict(line.split(": ") for line in output_of(program).splitlines())


def declared(include: Path) -> Entries:
    text = "".join(path.read_text() for path in sorted(include.glob("netkiln/*.h")))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S).replace("\\\n", "")
    entries = {}
    for name, parameters, value in re.findall(r"#define (KILN_\w+)(\(.*?\))?(.*)", text):
        if name != "KILN_API":
            entries[f"macro {name}"] = parameters or value.strip()
    text = re.sub(r"^#.*|__attribute__\(\(.*\)\)", "", text, flags=re.M)
    for kind, start in (("function", "KILN_API"), ("callback", "typedef")):
        pattern = rf"{start}\s([\w\s*]+?)(\w+)\(([^;]*)\)\s*;"
        for result, name, parameters in re.findall(pattern, text):
            entries[f"{kind} {name}"] = f"{tidy(result)}({without_names(parameters)})"
    entries |= {f"handle {name}": "" for name in re.findall(r"typedef struct \w+ (\w+);", text)}
    return entries | measure(include, text)


def exported(library: Path) -> Entries:
    """Each symbol's version. The versions' own names are absolute symbols."""
    rows = map(str.split, output_of("nm", "--dynamic", "--defined-only", library).splitlines())
    symbols = (symbol.partition("@@") for _, kind, symbol in rows if kind != "A")
    return {f"symbol {name}": version for name, _, version in symbols}
