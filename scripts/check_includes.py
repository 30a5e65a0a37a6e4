"""Checks that each folder of C code includes only itself and the folders before it."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = [
    "include",
    "src/base",
    "src/tensor",
    "src/ops",
    "src/graph",
    "src/passes",
    "src/functions",
    "src/runtime",
    "src/cpu",
    "src/cuda",
    "src/formats",
    "src/nn",
    "src/zoo",
    "src/vision",
    "src/hub",
    "src/model",
]
API_USERS = ["cli", "examples"]
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(root: Path, file: Path) -> str:
    parts = Path(os.path.relpath(file, root)).parts
    return "/".join(parts[:2]) if parts[0] == "src" else parts[0]


def check_file(root: Path, file: Path) -> Iterator[str]:
    folder, name = folder_of(root, file), file.relative_to(root)
    if folder in API_USERS:
        allowed = ["include", folder]
    elif folder in ORDER:
        allowed = ORDER[: ORDER.index(folder) + 1]
    else:
        yield f"{name}: give {folder} its place in scripts/check_includes.py"
        return
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
        if not (match := INCLUDE.match(line)):
            continue
        candidates = (base / match[1] for base in (file.parent, root / "src", root / "include"))
        target = next((path for path in candidates if path.is_file()), None)
        if target and (used := folder_of(root, target)) not in allowed:
            yield f"{name}:{number}: {folder} may not include {match[1]}, from {used}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    faults = [
        fault
        for top in ("include", "src", *API_USERS)
        for file in sorted((root / top).rglob("*"))
        if file.suffix in (".c", ".h", ".inc")
        for fault in check_file(root, file)
    ]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
