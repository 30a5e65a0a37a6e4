"""The C API, as include/netkiln/ declares it. `lib.net_create` is kiln_net_create."""

import ctypes
import functools
import importlib.machinery
import importlib.util
import json
import os
from collections.abc import Iterable, Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Protocol, cast

from netkiln._errors import Error

_CODES = (
    *("ok", "argument", "io", "format", "unsupported", "type", "weights", "download", "memory"),
    *("mismatch", "cancelled", "device"),
)

# The result and then the arguments: Pointer, String, Int, int64 (Long), siZe, Double, Bool, Void.
_LETTERS: dict[str, Any] = {"p": c_void_p, "s": c_char_p, "i": c_int, "l": c_int64, "z": c_size_t}
_LETTERS |= {"d": c_double, "b": c_bool}

# These return at once. They keep the GIL, since getting it back from a busy thread takes 5 ms.
_BRIEF = {
    "version": "s",
    "last_error": "s",
    "string_free": "v p",
    "tensor_release": "v p",
    "dict_create": "i p",
    "dict_add": "i psp",
    "dict_count": "z p",
    "dict_name": "s pz",
    "dict_tensor": "p pz",
    "model_input": "p pz",
    "model_output": "p pz",
    "model_label": "s pz",
    "model_note": "s pz",
    "plan_device": "s p",
    "plan_threads": "i p",
    "net_status": "i p",
    "input": "p psis",
    "output": "v psp",
    "feed": "p pp",
    "constant": "p pp",
    "weight": "p psp",
    "parameter": "p psp",
    "load": "p p",
    "assign": "p pp",
    "tuple": "p ppz",
    "item": "p pz",
    "function": "p pspppz",
    "value_count": "l p",
    "value_dtype": "i p",
    "value_rank": "i p",
    "value_dim": "l pi",
    "scope_enter": "v ps",
    "scope_leave": "v p",
}
_LENGTHY = {
    "tensor_cast": "i pip",
    "dict_load": "i sp",
    "dict_save": "i ps",
    "dict_free": "v p",
    "model_open": "i spp",
    "model_free": "v p",
    "model_read_image": "i psp",
    "model_export": "i pspp",
    "model_compare": "i pppp",
    "export_check": "i spp",
    "export_weights": "i spspp",
    "plan_create": "i ppp",
    "plan_release": "v p",
    "session_create": "i pp",
    "session_free": "v p",
    "session_state": "i pp",
    "session_set_state": "i pp",
    "net_create": "i pp",
    "net_free": "v p",
    "net_clear": "i p",
    "net_finish": "i pp",
    "net_read": "i ppbp",
    "op": "p pspzs",
    "cast": "p pi",
    "if": "p ppp",
    "while": "p ppp",
}


def _path_of(file: str) -> str:
    package = Path(__file__).resolve().parent
    if (package / "lib").is_dir():
        return str(package / "lib" / file)
    return str(package.parents[1] / os.environ.get("KILN_BUILD", "build") / file)


def _not_built(error: Exception) -> Error:
    advice = "run `make` in a checkout, with Python's headers installed, or install it with pip"
    return Error(f"{error}; {advice}", "io")


class _Library:
    """Binds each function on first use, so that importing the package loads nothing."""

    def __getattr__(self, attribute: str) -> Any:
        name = attribute.removesuffix("_")
        if name not in _BRIEF and name not in _LENGTHY:
            raise AttributeError(attribute)
        try:
            library = (ctypes.PyDLL if name in _BRIEF else ctypes.CDLL)(_path_of("libnetkiln.so"))
        except OSError as error:
            raise _not_built(error) from None
        result, _, arguments = (_BRIEF.get(name) or _LENGTHY[name]).partition(" ")
        function = library[f"kiln_{name}"]
        function.restype = _LETTERS.get(result)
        function.argtypes = [_LETTERS[letter] for letter in arguments]
        setattr(self, attribute, function)
        return function


lib = _Library()


class Native(Protocol):
    """python/native/module.c."""

    def lend(self, dense_array: Any, dtype: int, /) -> int:
        """A new reference to a tensor over the array's memory."""

    def view(self, tensor: int, writable: bool, /) -> Any:
        """An array that keeps the tensor alive."""

    def run(
        self, session: "Handle", arrays: tuple[Any, ...], dtypes: bytes, is_main_thread: bool, /
    ) -> tuple[Any, ...]:
        """The outputs of a run, without the GIL. On the main thread Ctrl-C stops it."""


@functools.cache
def native() -> Native:
    loader = importlib.machinery.ExtensionFileLoader(
        "netkiln._native", _path_of("libnetkiln_python.so")
    )
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
    try:
        return cast(Native, importlib.util.module_from_spec(spec))
    except ImportError as error:
        raise _not_built(error) from None


def encode(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} holds a NUL character")
    return text.encode(errors="surrogateescape")


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def encode_path(path: str | os.PathLike[str]) -> bytes:
    return encode(os.fsdecode(path))


def check(status: int) -> None:
    if status:
        code = _CODES[status] if 0 < status < len(_CODES) else "unknown"
        raise Error(lib.last_error().decode(errors="replace"), code)


class Handle:
    """Owns a C object. ctypes takes it for its pointer, and it lives through any such call."""

    __slots__ = ("_as_parameter_", "_free")

    def __init__(self, pointer: int, free: Any) -> None:
        self._free = free
        self._as_parameter_ = pointer

    def __del__(self) -> None:
        self._free(self._as_parameter_)

    def __reduce__(self) -> Any:
        raise TypeError("a handle of the C library cannot be copied")


def create(function: Any, free: Any, *arguments: Any) -> Handle:
    """Calls a function whose last parameter receives a pointer, which the handle then owns."""
    result = c_void_p()
    check(function(*arguments, byref(result)))
    return Handle(result.value or 0, free)


def report_of(function: Any, *arguments: Any) -> dict[str, Any]:
    text = create(function, lib.string_free, *arguments)
    report: dict[str, Any] = json.loads(ctypes.string_at(text._as_parameter_))
    return report


def pointers(items: Sequence[int | None]) -> Any:
    return (c_void_p * len(items))(*items)


def strings(items: Iterable[str]) -> Any:
    """A list that ends with NULL."""
    encoded = [encode(item) for item in items]
    return (c_char_p * (len(encoded) + 1))(*encoded)


class _Options(ctypes.Structure):
    def __init__(self, **fields: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)
        for name, value in fields.items():
            if isinstance(value, int) and getattr(self, name) != value:
                raise Error(f"{name}: {value} is out of range")


class OpenOptions(_Options):
    _fields_ = (
        ("struct_size", c_size_t),
        ("arch", c_char_p),
        ("settings", POINTER(c_char_p)),
        ("shapes", POINTER(c_char_p)),
        ("batch", c_int64),
        ("progress", c_void_p),
        ("progress_context", c_void_p),
        ("weights", c_int),
        ("drop_prefixes", POINTER(c_char_p)),
        ("strip_prefixes", POINTER(c_char_p)),
        ("renames", POINTER(c_char_p)),
        ("preprocessing", POINTER(c_char_p)),
        ("labels", c_char_p),
    )


class ExportOptions(_Options):
    _fields_ = (
        ("struct_size", c_size_t),
        ("expect", c_char_p),
        ("opset", c_int),
        ("threads", c_int),
        ("skip_verify", c_bool),
        ("expect_tolerance", c_double),
        ("fp16", c_bool),
        ("sample", c_char_p),
    )


class CompareOptions(_Options):
    _fields_ = (
        ("struct_size", c_size_t),
        ("inputs", POINTER(c_void_p)),
        ("input_count", c_size_t),
        ("threads", c_int),
        ("tolerance", c_double),
    )


class PlanOptions(_Options):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_char_p),
        ("mode", c_int),
        ("threads", c_int),
        ("expected_runs", c_int64),
        ("precision", c_int),
    )


class NetOptions(_Options):
    _fields_ = (
        ("struct_size", c_size_t),
        ("weights", c_void_p),
        ("seed", ctypes.c_uint64),
        ("eager", POINTER(PlanOptions)),
    )


class Port(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_int),
        ("dims", POINTER(c_int64)),
        ("dim_names", POINTER(c_char_p)),
    )


Code = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p, POINTER(c_void_p), c_size_t)


def choice(name: str, value: str, choices: Sequence[str]) -> int:
    """The number of an enumeration's member."""
    if value not in choices:
        raise Error(f"{name} is {value!r}; choose from {', '.join(choices)}")
    return choices.index(value)


def plan_options(device: str, threads: int, mode: str, precision: str = "fp32") -> PlanOptions:
    return PlanOptions(
        device=encode(device),
        threads=threads,
        mode=choice("mode", mode, ("fast", "exact", "eager", "reference")),
        precision=choice("precision", precision, ("fp32", "tf32", "fp16")),
    )
