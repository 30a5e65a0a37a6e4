"""NumPy arrays as kiln_tensors and back, over the same memory."""

import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Mapping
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
_DIMS = [struct.Struct(f"{rank}q") for rank in range(65)]

# The arrays that the library still points into. The callback is a built-in, so no bytecode runs in
# it and it cannot swallow a KeyboardInterrupt. It is never freed: tensors outlive this module.
_lent: dict[int, Array] = {}
_tickets = itertools.count(1)
_give_back = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(_lent.__delitem__)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_give_back))
_GIVE_BACK = ctypes.cast(_give_back, ctypes.c_void_p).value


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


def lend(array: Array) -> int:
    """A new reference to a tensor over `array`, or over a copy if its layout is not C's."""
    flags = array.flags
    code = _CODES.get(array.dtype)
    if code is None or not (flags.c_contiguous and flags.aligned):
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        code, flags = dtype_code(array.dtype), array.flags
    # The first way is faster, where it works.
    if flags.writeable and array.size and code != BFLOAT16:
        address = ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    else:
        address = array.ctypes.data
    ticket, tensor, rank = next(_tickets), ctypes.c_void_p(), array.ndim
    dims = _DIMS[rank].pack(*array.shape)
    _lent[ticket] = array
    status = lib.tensor_wrap(code, rank, dims, address, _GIVE_BACK, ticket, ctypes.byref(tensor))
    if status:
        del _lent[ticket]
        _c.check(status)
    return tensor.value or 0


def wrap(array: Array) -> Handle:
    return Handle(lend(array), lib.tensor_release)


def cast(tensor: Handle | int, code: int) -> Handle:
    return _c.create(lib.tensor_cast, lib.tensor_release, tensor, code)


class _Memory(Handle):
    """The base of an array over a tensor."""

    __slots__ = ("__array_interface__",)
    __array_interface__: dict[str, Any]


@functools.cache
def viewer(code: int, rank: int, writable: bool) -> Callable[[Any], Array]:
    """`view` for tensors of one type and rank, with all that it can do ahead of time done."""
    if code == BFLOAT16:
        return lambda tensor: view(cast(tensor, 1), writable)
    typestr, dims_at, unpack = (
        DTYPES[code].str,
        (ctypes.c_int64 * rank).from_address,
        _DIMS[rank].unpack,
    )
    retain, release = lib.tensor_retain, lib.tensor_release
    dims_of, data_of = lib.tensor_dims, lib.tensor_data

    def look(tensor: Any) -> Array:
        shape = unpack(dims_at(dims_of(tensor))) if rank else ()
        if 0 in shape:
            return np.empty(shape, typestr)
        memory, data = _Memory(retain(tensor), release), (data_of(tensor), not writable)
        memory.__array_interface__ = {
            "shape": shape,
            "typestr": typestr,
            "data": data,
            "version": 3,
        }
        return np.asarray(memory)

    return look


def view(tensor: Handle | int, writable: bool = False) -> Array:
    """An array that keeps `tensor` alive. NumPy has no bfloat16, so that comes as float32."""
    return viewer(lib.tensor_dtype(tensor), lib.tensor_rank(tensor), writable)(tensor)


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
