"""kiln_dict_load and kiln_dict_save against NumPy, safetensors and Python's zipfile."""

import ctypes
import gzip
import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
BFLOAT16 = 16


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
        dtype = np.dtype("uint16" if code == BFLOAT16 else DTYPES[code])
        data = self.call("kiln_tensor_data", ctypes.c_void_p, tensor)
        assert data % dtype.itemsize == 0
        size = int(np.prod(shape)) * dtype.itemsize
        return np.frombuffer(ctypes.string_at(data, size), dtype).reshape(shape)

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


@pytest.fixture
def files(library):
    return Files(library)


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    typed = {name: rng.integers(0, 100, (3, 1, 5)).astype(name) for name in DTYPES.values()}
    return typed | {
        "scalar": np.array(2.5, np.float32),
        "empty": np.zeros((0, 3), np.float32),
        '层/a "b".weight': rng.standard_normal(7),
        "rank8": rng.standard_normal((2, 1, 2, 1, 2, 1, 2, 3)).astype(np.float32),
    }


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(actual[name], native, strict=True, err_msg=name)


def written(path, data):
    path.write_bytes(data)
    return path


def npy_bytes(array, **options):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, **options)
    return stream.getvalue()


def zip_bytes(entries, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.comment = b"a comment"
        for name, data in entries.items():
            archive.writestr(name, data)
    return stream.getvalue()


def safetensors_bytes(header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("endian", "<>")
def test_npy_from_numpy(files, arrays, tmp_path, version, order, endian):
    for array in arrays.values():
        stored = array.astype(array.dtype.newbyteorder(endian), order=order)
        path = written(tmp_path / "a.npy", npy_bytes(stored, version=version))
        assert_same(files.load(path), {"": array})


def test_npy_is_written_as_numpy_reads_it(files, arrays, tmp_path):
    for array in arrays.values():
        source = written(tmp_path / "a.npy", npy_bytes(array))
        assert_same({"": np.load(files.convert(source, tmp_path / "b.npy"))}, {"": array})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_from_numpy(files, arrays, tmp_path, save):
    arrays["fortran"] = np.asfortranarray(np.arange(24, dtype=">f4").reshape(2, 3, 4))
    arrays["zeros"] = np.zeros(1 << 21)
    save(tmp_path / "a.npz", **arrays)
    loaded = files.load(tmp_path / "a.npz")
    assert list(loaded) == list(arrays)
    assert_same(loaded, arrays)


def test_zip64_records(files, arrays, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez(tmp_path / "a.npz", **arrays)
    assert b"PK\6\6" in (tmp_path / "a.npz").read_bytes()
    assert_same(files.load(tmp_path / "a.npz"), arrays)


def test_npz_with_more_entries_than_plain_zip_counts(files, tmp_path):
    count = 66000
    header = {str(i): entry(i, i + 1) for i in range(count)}
    source = written(tmp_path / "a", safetensors_bytes(header, bytes(count - 1) + b"\7"))
    with np.load(files.convert(source, tmp_path / "a.npz")) as archive:
        assert len(archive.files) == count
        assert archive[str(count - 1)] == 7


@pytest.mark.parametrize("metadata", [None, {}, {"format": "pt"}])
def test_safetensors_from_its_library(files, arrays, tmp_path, metadata):
    safetensors.numpy.save_file(arrays, tmp_path / "a.bin", metadata)
    assert_same(files.load(tmp_path / "a.bin"), arrays)


def test_unaligned_safetensors_and_bfloat16(files, tmp_path):
    header = {"a": entry(0, 1), "b": entry(1, 9, "F64", [1]), "c": entry(9, 11, "BF16", [1])}
    path = written(tmp_path / "a", safetensors_bytes(header, struct.pack("<BdH", 1, 2.5, 0x3F80)))
    assert [array.item() for array in files.load(path).values()] == [1, 2.5, 0x3F80]
    copy = files.convert(path, tmp_path / "b.safetensors").read_bytes()
    assert dict(safetensors.deserialize(copy)) == dict(safetensors.deserialize(path.read_bytes()))
    with pytest.raises(Refused, match="tensor 'c': NumPy has no bfloat16"):
        files.convert(path, tmp_path / "b.npz")
    assert sorted(item.name for item in tmp_path.iterdir()) == ["a", "b.safetensors"]


@pytest.mark.parametrize("empty", [False, True])
def test_what_is_written_loads_in_the_real_tools(files, arrays, tmp_path, empty):
    arrays = {} if empty else arrays
    source = tmp_path / "a.npz"
    np.savez(source, **arrays)
    path = files.convert(source, tmp_path / "b.safetensors")
    assert_same(safetensors.numpy.load_file(path), arrays)
    with np.load(files.convert(path, tmp_path / "b.npz")) as archive:
        assert archive.zip.testzip() is None
        assert archive.files == list(arrays)
        assert_same(dict(archive), arrays)


def test_a_file_can_be_saved_onto_itself(files, arrays, tmp_path):
    path = tmp_path / "a.safetensors"
    safetensors.numpy.save_file(arrays, path)
    assert_same(safetensors.numpy.load_file(files.convert(path, path)), arrays)


@pytest.mark.parametrize(
    ("header", "size", "message"),
    [
        ({"a": entry(0, 4), "b": entry(2, 6)}, 6, "'b' overlaps"),
        ({"a": entry(0, 2), "b": entry(4, 6)}, 6, "'b' has a gap"),
        ({"a": entry(0, 4)}, 6, "2 bytes follow"),
        ({"a": entry(0, 4)}, 3, "truncated"),
        ({"a": entry(0, 4, "F32", [2])}, 4, r"float32\[2\] takes 8 bytes"),
        ({"a": entry(0, 4, shape=[-4])}, 4, "`shape`"),
        ({"a": entry(0, 4, shape=[4.0])}, 4, "`shape`"),
        ({"a": entry(0, 0, shape=[1 << 32, 1 << 32])}, 0, "too large"),
        ({"a": entry(4, 0, shape=[4])}, 4, "`data_offsets`"),
        ({"a": entry(0, 4, "F33")}, 4, "F33"),
        ({"a": 1}, 0, "`dtype`"),
        ({"__metadata__": {"step": 1}}, 0, "'step'"),
        (b'{"a": ', 0, "header is damaged"),
        (b'{"\xff": 1}', 0, "header is damaged"),
    ],
)
def test_safetensors_that_its_library_also_refuses(files, tmp_path, header, size, message):
    data = safetensors_bytes(header, bytes(size))
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(data)
    with pytest.raises(Refused, match=message):
        files.load(written(tmp_path / "a", data))


def image_bytes(kind):
    stream = io.BytesIO()
    Image.new("RGB", (4, 4)).save(stream, kind)
    return stream.getvalue()


ARRAY = npy_bytes(np.arange(4.0))
REFUSALS = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "HTML page": b"\n\n<!DOCTYPE html><html></html>",
    "JSON document": b'{"error": "not found"}',
    "JPEG image": image_bytes("JPEG"),
    "PNG image": image_bytes("PNG"),
    "gzip archive": gzip.compress(ARRAY),
    "Python pickle": pickle.dumps({"a": 1}),
    "zip archive: unpack": zip_bytes({"model.onnx": b""}),
    "match none of": b"some plain words",
    "pickled Python objects": npy_bytes(np.array([{}])),
    "'<c8'": npy_bytes(np.zeros(2, np.complex64)),
    "structured arrays": npy_bytes(np.zeros(2, [("a", "f4")])),
    "9 dimensions": npy_bytes(np.zeros([1] * 9)),
    "bytes follow the array": ARRAY + ARRAY,
    "'notes.txt'": zip_bytes({"a.npy": ARRAY, "notes.txt": b""}),
    "compression method 12": zip_bytes({"a.npy": ARRAY}, zipfile.ZIP_BZIP2),
    "fails its checksum": zip_bytes({"a.npy": ARRAY}).replace(ARRAY, ARRAY[:-1] + b"\0"),
    "duplicate": safetensors_bytes(b'{"a": {}, "a": {}}', b""),
    "F8_E4M3": safetensors_bytes({"a": entry(0, 1, "F8_E4M3")}, b"\0"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_says_what_the_file_is(files, tmp_path, message):
    with pytest.raises(Refused, match=rf"model\.safetensors.*{message}"):
        files.load(written(tmp_path / "model.safetensors", REFUSALS[message]))


def test_real_files_of_other_frameworks_are_named(files, samples):
    by_suffix = {
        ".ckpt": "a MindSpore checkpoint",
        ".mindir": "a MindSpore MindIR model",
        ".pdparams": "a Python pickle",
        ".pdmodel": "a Paddle inference model",
        ".json": "a Paddle inference model",
        ".pdiparams": "the weights of a Paddle inference model",
        ".pt": "a PyTorch checkpoint",
        ".pth": "a PyTorch checkpoint",
        ".onnx": "an ONNX model",
    }
    by_name = {
        "add_1.7.0_aesgcm.mindir": "an encrypted MindSpore file",
        "not_weights_strategy.ckpt": "not a file of tensors",
    }
    paths = [path for path in samples.iterdir() if path.suffix in by_suffix]
    assert paths
    for path in paths:
        with pytest.raises(Refused, match=f" is {by_name.get(path.name, by_suffix[path.suffix])}"):
            files.load(path)


def test_real_safetensors(files, samples):
    path = samples / "burn_mnist.safetensors"
    assert_same(files.load(path), safetensors.numpy.load_file(path))
