"""Which differences from the recorded surface would break a user's program."""

import re
from collections.abc import Iterator

from surface import Entries


def numbers(value: str) -> list[int]:
    return [int(number) for number in re.findall(r"(?<![\w\[])\d+", value)]


def growth_fault(key: str, old: Entries, new: Entries) -> str | None:
    """The library copies `struct_size` bytes, and reads whatever lies beyond them as zero."""
    if f"{key} struct_size" not in old:
        # The library owns a port, so a caller never knows its size.
        may_grow = key == "struct kiln_port" or not appended(key, old, new)
        return None if may_grow else "it has no struct_size, so it cannot grow"
    end = numbers(old[key])[0]
    for offset, size in appended(key, old, new):
        if offset < end:
            return f"a new field at {offset} lies in old programs' padding; start at {end}"
        if offset > end:
            break
        end += size
    if end != numbers(new[key])[0]:
        return "its new fields leave padding, which an older library would take for a set option"
    return None


def appended(key: str, old: Entries, new: Entries) -> list[tuple[int, int]]:
    added = (numbers(new[name]) for name in new.keys() - old.keys() if name.startswith(f"{key} "))
    return sorted((offset, size) for size, offset in added)


def takes_all_that_it_took(old: str, new: str) -> bool:
    """Whether a Python signature only gained optional parameters, after the positional ones."""

    def split(signature: str) -> tuple[list[str], set[str]]:
        words = re.findall(r"(?:[^,' ]|'[^']*')+", signature[1:-1])
        star = next((i for i, word in enumerate(words) if word.startswith("*")), len(words))
        return words[:star], set(words[star:]) - {"*"}

    (old_first, old_rest), (new_first, new_rest) = split(old), split(new)
    gained = {*new_first[len(old_first) :], *new_rest - old_rest}
    return (
        bool(old and new)
        and new_first[: len(old_first)] == old_first
        and old_rest <= new_rest
        and all("=" in word or word.startswith("*") for word in gained)
    )


def breaks(old: Entries, new: Entries, symbol_version: str) -> Iterator[str]:
    for key, was in old.items():
        if key not in new:
            yield f"{key} is gone"
        elif re.fullmatch(r"struct \w+", key):
            if fault := growth_fault(key, old, new):
                yield f"{key}: {fault}"
        elif new[key] != was and not (
            key.startswith("python ") and takes_all_that_it_took(was, new[key])
        ):
            yield f"{key} was '{was}', and is now '{new[key]}'"
    for key, value in new.items():
        kind, _, name = key.partition(" ")
        if kind == "function" and f"symbol {name}" not in new:
            yield f"{name} is declared, but the library does not export it"
        elif kind == "symbol" and f"function {name}" not in new:
            yield f"{name} is exported, but no header declares it"
        elif kind == "symbol" and key not in old and value != symbol_version:
            yield f"{name} is new, so it belongs in {symbol_version}; see cmake/netkiln.map"
