"""kiln_dict_load and kiln_dict_save, for the tests of files of tensors."""

import ctypes
import hashlib

import numpy as np

DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
BFLOAT16 = 16
# NumPy has no bfloat16. This holds its bits, and is not equal to any other type.
BFLOAT16_BITS = np.dtype([("bfloat16", "<u2")])


class Refused(Exception):
    pass


class Files:
    """Loads and converts files through the public API."""

    def __init__(self, library):
        self.library = library

    def call(self, name, result, *args):
        function = self.library[name]
        function.restype = result
        return function(*args)

    def check(self, name, *args):
        if self.call(name, ctypes.c_int, *args):
            raise Refused(self.call("kiln_last_error", ctypes.c_char_p).decode(errors="replace"))

    def array(self, tensor):
        dims = self.call("kiln_tensor_dims", ctypes.POINTER(ctypes.c_int64), tensor)
        shape = dims[: self.call("kiln_tensor_rank", ctypes.c_int, tensor)]
        code = self.call("kiln_tensor_dtype", ctypes.c_int, tensor)
        dtype = BFLOAT16_BITS if code == BFLOAT16 else np.dtype(DTYPES[code])
        data = self.call("kiln_tensor_data", ctypes.c_void_p, tensor)
        assert data % dtype.itemsize == 0
        size = int(np.prod(shape)) * dtype.itemsize
        return np.frombuffer(bytes((ctypes.c_char * size).from_address(data)), dtype).reshape(shape)

    def load(self, path):
        handle = ctypes.c_void_p()
        self.check("kiln_dict_load", bytes(path), ctypes.byref(handle))
        arrays = {}
        for i in map(ctypes.c_size_t, range(self.call("kiln_dict_count", ctypes.c_size_t, handle))):
            name = self.call("kiln_dict_name", ctypes.c_char_p, handle, i).decode()
            tensor = self.call("kiln_dict_tensor", ctypes.c_void_p, handle, i)
            arrays[name] = self.array(ctypes.c_void_p(tensor))
        self.call("kiln_dict_free", None, handle)
        return arrays

    def convert(self, source, target):
        handle = ctypes.c_void_p()
        self.check("kiln_dict_load", bytes(source), ctypes.byref(handle))
        try:
            self.check("kiln_dict_save", handle, bytes(target))
        finally:
            self.call("kiln_dict_free", None, handle)
        return target


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        native = array.astype(array.dtype.newbyteorder("="))
        assert (actual[name].dtype, actual[name].shape) == (native.dtype, native.shape), name
        same_bits = actual[name].tobytes() == native.tobytes()
        assert same_bits, name


def prefixed(prefix, arrays):
    return {prefix + name: array for name, array in arrays.items()}


def seeded_arrays(*dtypes):
    """A small array of each type, under its name. The bits come from a hash of that name, so
    committed files stay valid whatever NumPy's generators do."""
    arrays = {}
    for name in dtypes:
        dtype = BFLOAT16_BITS if name == "bfloat16" else np.dtype(name)
        noise = np.frombuffer(hashlib.shake_128(name.encode()).digest(6 * dtype.itemsize), "u1")
        noise = noise & (1 if name == "bool" else 0xBF)  # no NaNs, which a framework may rewrite
        arrays[name] = noise.view(dtype).reshape(2, 3)
    return arrays


def written(path, data):
    path.write_bytes(data)
    return path
