"""kiln_dict_load and kiln_dict_save against NumPy, safetensors and Python's zipfile."""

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
from weight_files import DTYPES, Files, Refused, assert_same, written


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
    assert [array.item() for array in files.load(path).values()] == [1, 2.5, (0x3F80,)]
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
    # MindSpore reads only a header that is in the order of the data.
    data = path.read_bytes()
    header = json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])
    ranges = [item["data_offsets"] for item in header.values()]
    assert ranges == sorted(ranges)
    with np.load(files.convert(source, tmp_path / "b.npz")) as archive:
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
    "Python pickle with no tensors": pickle.dumps({"a": 1}),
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


@pytest.mark.parametrize("extension", ["ckpt", "npz", "pdparams", "safetensors"])
@pytest.mark.parametrize("name", ["two\nlines", "\x01", "TFL3", "{", "MindSpore", "a/data.pkl"])
def test_any_first_name_leaves_a_file_recognisable(files, tmp_path, name, extension):
    safetensors.numpy.save_file({name: np.ones(2, np.float32)}, tmp_path / "source")
    files.convert(tmp_path / "source", tmp_path / f"a.{extension}")
    assert list(files.load(tmp_path / f"a.{extension}")) == [name]


def test_real_safetensors(files, samples):
    path = samples / "burn_mnist.safetensors"
    assert_same(files.load(path), safetensors.numpy.load_file(path))
