"""Opening a source: the options that the commands share."""

import ctypes
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

from netkiln import _c
from netkiln._c import Handle, lib

Path: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = str | Sequence[int | str]


class OpenOptions(TypedDict, total=False):
    arch: str
    settings: Mapping[str, str | int | float | bool]
    shapes: Shape | Mapping[str, Shape]
    batch: int
    weights: Literal["auto", "ema", "plain"]
    drop_prefixes: Sequence[str]
    strip_prefixes: Sequence[str]
    renames: Mapping[str, str]


def _shape_text(shape: Shape) -> str:
    return shape if isinstance(shape, str) else ",".join(map(str, shape))


def _pairs(mapping: Mapping[str, object]) -> list[str]:
    return [f"{key}={str(v).lower() if isinstance(v, bool) else v}" for key, v in mapping.items()]


def _words(words: Sequence[str]) -> Sequence[str]:
    return [words] if isinstance(words, str) else words


def open_options(given: OpenOptions) -> _c.OpenOptions:
    for name in given:
        if name not in OpenOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
    shapes = given.get("shapes", {})
    if isinstance(shapes, Mapping):
        shape_texts = [f"{name}={_shape_text(shape)}" for name, shape in shapes.items()]
    else:
        shape_texts = [_shape_text(shapes)]
    return _c.OpenOptions(
        arch=_c.encode(given["arch"]) if given.get("arch") else None,
        settings=_c.strings(_pairs(given.get("settings", {}))),
        shapes=_c.strings(shape_texts),
        batch=given.get("batch", 0),
        weights=_c.choice("weights", given.get("weights", "auto"), ("auto", "ema", "plain")),
        drop_prefixes=_c.strings(_words(given.get("drop_prefixes", ()))),
        strip_prefixes=_c.strings(_words(given.get("strip_prefixes", ()))),
        renames=_c.strings(_pairs(given.get("renames", {}))),
    )


def open_model(source: Path, options: OpenOptions) -> Handle:
    given = ctypes.byref(open_options(options))
    return _c.create(lib.model_open, lib.model_free, _c.encode_path(source), given)


def anchored(source: Path) -> str:
    """`source` as another process, in another folder, must name it."""
    text = os.fsdecode(source)
    return text if text.startswith(("hf:", "zoo:")) else os.path.join(os.getcwd(), text)


def fingerprint(source: str) -> tuple[int, int] | None:
    """The size of a file and a checksum of 16 pages spread over it; None for any other source."""
    if not os.path.isfile(source):
        return None
    with open(source, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        pages = (os.pread(file.fileno(), 4096, max(size - 4096, 0) * i // 15) for i in range(16))
        return size, zlib.crc32(b"".join(pages))
