"""Opening a source: the options that the commands share."""

import ctypes
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict, cast

from netkiln import _c
from netkiln._c import Handle, lib
from netkiln._errors import Error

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
    preprocessing: Mapping[str, str | int | float | Sequence[float]]
    labels: Path


_FOR_CHECKPOINTS = ("arch", "settings", "weights", "drop_prefixes", "strip_prefixes", "renames")


def _text(value: object) -> str:
    """As on the command line."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _pairs(mapping: Mapping[str, object]) -> list[str]:
    return [f"{key}={_text(value)}" for key, value in mapping.items()]


def _words(words: Sequence[str]) -> Sequence[str]:
    return [words] if isinstance(words, str) else words


def open_options(given: OpenOptions) -> _c.OpenOptions:
    for name in given:
        if name not in OpenOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
    shapes = given.get("shapes", {})
    return _c.OpenOptions(
        arch=_c.encode(given["arch"]) if given.get("arch") else None,
        settings=_c.strings(_pairs(given.get("settings", {}))),
        shapes=_c.strings(_pairs(shapes) if isinstance(shapes, Mapping) else [_text(shapes)]),
        batch=given.get("batch", 0),
        weights=_c.choice("weights", given.get("weights", "auto"), ("auto", "ema", "plain")),
        drop_prefixes=_c.strings(_words(given.get("drop_prefixes", ()))),
        strip_prefixes=_c.strings(_words(given.get("strip_prefixes", ()))),
        renames=_c.strings(_pairs(given.get("renames", {}))),
        preprocessing=_c.strings(_pairs(given.get("preprocessing", {}))),
        labels=_c.encode_path(given["labels"]) if given.get("labels") else None,
    )


def open_model(source: Path, options: OpenOptions) -> Handle:
    given = ctypes.byref(open_options(options))
    return _c.create(lib.model_open, lib.model_free, _c.encode_path(source), given)


def open_several(sources: Sequence[Path], options: OpenOptions) -> list[Handle]:
    """The options for checkpoints go to each source that can take them, and one must."""
    bare = cast(OpenOptions, {k: v for k, v in options.items() if k not in _FOR_CHECKPOINTS})
    models, refusals = [], []
    for source in sources:
        try:
            models.append(open_model(source, options))
        except Error as refusal:
            if refusal.code != "argument" or len(bare) == len(options):
                raise
            refusals.append(refusal)
            try:
                models.append(open_model(source, bare))
            except Error as error:
                # Only a checkpoint's weights can fail for want of the options.
                raise (refusal if error.code in ("argument", "weights") else error) from None
    if refusals and len(refusals) == len(sources):
        raise refusals[0]
    return models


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
