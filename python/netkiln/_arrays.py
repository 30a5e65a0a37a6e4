"""NumPy arrays as kiln_tensors and back, over the same memory."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netkiln import _c
from netkiln._c import Handle, lib
from netkiln._errors import Error

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BFLOAT16 = 16
_NAMES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2"}
_NAMES |= {11: "f8", 12: "u4", 13: "u8"}
DTYPES: dict[int, DType] = {code: np.dtype(name) for code, name in _NAMES.items()}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def dtype_code(dtype: DType) -> int:
    code = _CODES.get(dtype)
    if code is None and dtype.name != "bfloat16":
        raise Error(f"netkiln has no element type {dtype}", "type")
    return code or BFLOAT16


def as_array(data: Any, dtype: DType | None = None) -> Array:
    """Arrays of any library keep their type and memory; numbers and lists become `dtype`."""
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data)
    if hasattr(data, "__dlpack__"):
        if data.__dlpack_device__()[0] not in (1, 3):  # the CPU, and memory pinned for CUDA
            raise Error("the array is on another device; move it to the CPU first", "type")
        return np.from_dlpack(data)
    if hasattr(data, "__array__") or dtype is None:
        return np.asarray(data)
    array = np.asarray(data)
    fits = array.dtype.kind in ("biuf" if dtype.kind == "f" else "biu") and dtype.kind != "b"
    return np.asarray(data, dtype) if fits or not array.size else array


def wrap(array: Array, wanted: int = 0) -> Handle:
    """A tensor over `array`, or over a copy if its layout is not C's. Where bfloat16 is `wanted`,
    float32 stands in for it."""
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    tensor = Handle(_c.native().lend(array, dtype_code(array.dtype)), lib.tensor_release)
    return cast(tensor, wanted) if wanted == BFLOAT16 and array.dtype == np.float32 else tensor


def cast(tensor: Handle, code: int) -> Handle:
    return _c.create(lib.tensor_cast, lib.tensor_release, tensor, code)


def view(tensor: Handle | int, writable: bool = False) -> Array:
    """An array that keeps `tensor` alive. NumPy has no bfloat16, so that comes as float32."""
    pointer = tensor if isinstance(tensor, int) else tensor._as_parameter_
    array: Array = _c.native().view(pointer, writable)
    return array


def to_dict(arrays: Mapping[str, Array]) -> Handle:
    tensors = _c.create(lib.dict_create, lib.dict_free)
    for name, array in arrays.items():
        _c.check(lib.dict_add(tensors, _c.encode(name), wrap(array)))
    return tensors


def from_dict(tensors: Handle, writable: bool = False) -> dict[str, Array]:
    return {
        _c.decode(lib.dict_name(tensors, i)): view(lib.dict_tensor(tensors, i), writable)
        for i in range(lib.dict_count(tensors))
    }


def read_file(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Views of the file, which must not be overwritten while they are in use."""
    return from_dict(_c.create(lib.dict_load, lib.dict_free, _c.encode_path(path)))


def write_file(arrays: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    tensors = to_dict({name: np.asarray(value) for name, value in arrays.items()})
    _c.check(lib.dict_save(tensors, _c.encode_path(path)))
