"""Checkpoint files without the frameworks: the committed ones that they wrote, pickles from Python
and NumPy, protobuf from Google's library, and the samples."""

import argparse
import collections
import io
import json
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from saved_files import EXPECTED, FOLDER, GRID, WEIGHTS
from weight_files import DTYPES, Files, Refused, assert_same, prefixed, seeded_arrays, written

PROTOCOLS = range(6)


@pytest.fixture
def files(library):
    return Files(library)


@pytest.fixture
def load(files, tmp_path):
    return lambda data: files.load(written(tmp_path / "a", data))


@pytest.mark.parametrize("name", EXPECTED)
def test_files_that_the_frameworks_wrote(files, name):
    assert_same(files.load(FOLDER / name), EXPECTED[name])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_pickled_arrays(load, protocol):
    arrays = seeded_arrays(*set(DTYPES.values()) - {"uint16"}) | {
        "every byte": np.arange(256, dtype=np.uint8),
        "several frames": np.arange(50000, dtype=np.float32),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3), np.float32),
        "fortran": np.asfortranarray(GRID),
        "square fortran": np.asfortranarray(GRID[0, :, :3]),
        "channels last": GRID.transpose(1, 2, 0),
        "view": GRID[:, ::-1, 1::2],
        "big-endian": np.asfortranarray(GRID.astype(">f8")),
        "read-only": np.frombuffer(b"abcd", np.int16),
        "层\\u0041\n\U0001f600é": GRID,
    }
    data = pickle.dumps(arrays, protocol)
    assert list(load(data)) == list(arrays)
    assert_same(load(data), arrays)
    if protocol < 4:  # later ones store the module's name with its length
        assert_same(load(data.replace(b"numpy._core.", b"numpy.core.")), arrays)


class Holder:
    def __init__(self, **attributes):
        self.__dict__.update(attributes)


class Table(dict):
    pass


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_containers_become_names_and_the_rest_is_passed_over(load, protocol):
    shared = collections.OrderedDict(w=GRID)
    root = {
        "a": shared,
        "b": {"c": [None, shared, (1.5, 2, GRID)], -7: GRID, (1, 2): GRID},
        "object": Holder(w=GRID),
        "defaults": collections.defaultdict(list, w=GRID),
        "subclass": Table(w=GRID),
        "pair": ("linear_0.w_0", GRID),
        "args": argparse.Namespace(lr=0.1, big=1 << 100, kinds={1, 2}, frozen=frozenset("ab")),
        "others": [np.float32(1), np.array(["cat"]), np.array([{}]), b"", bytearray(b"a"), 1j, len],
    }
    root["cycle"] = root["b"]["c"][0] = root
    names = ["a.w", "b.c.1.w", "b.c.2.2", "b.-7", "b.2", "object.w", "defaults.w", "subclass.w"]
    assert_same(load(pickle.dumps(root, protocol)), dict.fromkeys([*names, "pair"], GRID))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_is_executed(load, tmp_path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    data = pickle.dumps({"hook": MakesFolder(), "w": GRID}, protocol)
    assert_same(load(data), {"w": GRID})
    assert not (tmp_path / "made").exists()
    pickle.loads(data)
    assert (tmp_path / "made").exists()


def split(shape, *names):
    table = {"w": {"OriginShape": shape, "slices": list(names)}}
    return pickle.dumps(
        {"p": GRID, "q": GRID, "i": GRID.view("i4"), "UnpackBigParamInfor@@": table}
    )


def tar_bytes():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pdparams"))
    return stream.getvalue()


def torch_archive(change):
    stream = io.BytesIO()
    with zipfile.ZipFile(FOLDER / "torch_zip.pth") as source, zipfile.ZipFile(stream, "w") as copy:
        entries = {name.partition("/")[2]: source.read(name) for name in source.namelist()}
        for name, data in (entries | change).items():
            if data is not None:
                copy.writestr(f"archive/{name}", data)
    return stream.getvalue()


def checkpoint_bytes(*entries):
    """Entries of (name, dims, type, content), encoded by Google's protobuf."""
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="checkpoint.proto")
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages = {
        "Tensor": [("dims", many, "INT64"), ("kind", one, "STRING"), ("content", one, "BYTES")],
        "Value": [("tag", one, "STRING"), ("tensor", one, ".Tensor")],
        "Checkpoint": [("value", many, ".Value")],
    }
    for name, fields in messages.items():
        message = schema.message_type.add(name=name)
        for number, (key, label, kind) in enumerate(fields, 1):
            typed = {"type_name": kind} if kind[0] == "." else {"type": f"TYPE_{kind}"}
            message.field.add(name=key, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    values = [
        {"tag": tag, "tensor": {"dims": dims, "kind": kind, "content": content}}
        for tag, dims, kind, content in entries
    ]
    checkpoint = message_factory.GetMessageClass(pool.FindMessageTypeByName("Checkpoint"))
    return checkpoint(value=values).SerializeToString()


def test_mindspore_files_of_older_releases(load):
    like_a_trailer = b"crc_num" + bytes(10)
    data = checkpoint_bytes(
        ("again", [1], "Int8", b"\1"),
        ("scalar", [0], "Int32", b"\7\0\0\0"),
        ("empty", [0], "Int32", b""),
        ("pieces", [2, 3, 4], "Float32", GRID.tobytes()[:7]),
        ("pieces", [2, 3, 4], "Float32", GRID.tobytes()[7:]),
        ("again", [2], "Int8", b"\2\3"),
        ("last", [17], "Uint8", like_a_trailer),
    )
    expected = {
        "again": np.int8([2, 3]),
        "scalar": np.array(7, np.int32),
        "empty": np.int32([]),
        "pieces": GRID,
        "last": np.frombuffer(like_a_trailer, np.uint8),
    }
    assert_same(load(data), expected)


def damaged(name):
    data, elements = (FOLDER / name).read_bytes(), WEIGHTS["float32"].tobytes()
    return data.replace(elements, elements[::-1])


REFUSALS = [
    ("tensor 'a.w': NumPy's element type 'c8'", pickle.dumps({"a": {"w": np.complex64([1])}})),
    ("9 dimensions", pickle.dumps({"w": np.zeros([1] * 9)})),
    ("two tensors are named 'a.w'", pickle.dumps({"a.w": GRID, "a": {"w": GRID}})),
    ("zero byte", pickle.dumps({"a\0": GRID})),
    ("bytes follow its pickle", pickle.dumps({"w": GRID}) * 2),
    ("array is malformed", pickle.dumps(np.uint8([233, 1]), 2).replace(b"\xc3\xa9", b"\xc4\xa9")),
    ("array is malformed", pickle.dumps(np.uint8([233, 1]), 2).replace(b"\xc3\xa9", b"ab")),
    ("stored elsewhere", pickle.dumps({"w": GRID}, 5, buffer_callback=lambda _: False)),
    ("do not add up", split((48,), "p")),
    ("do not add up", split((47,), "p", "q")),
    ("do not add up", split((48,), "p", "p")),
    ("do not add up", split((48,), "p", "i")),
    ("do not add up", split((48,), "p", "absent")),
    ("a tar archive: unpack", tar_bytes()),
    ("a TorchScript archive", torch_archive({"constants.pkl": pickle.dumps(())})),
    ("lacks 'data/1'", torch_archive({"data/1": None})),
    ("elements of a storage are missing", torch_archive({"data/1": b"ab"})),
    ("fails its checksum", damaged("torch_zip.pth")),
    ("fails its checksum", damaged("mindspore_crc.ckpt")),
    ("tensor 'w': element type Int4", checkpoint_bytes(("w", [2], "Int4", b"a"))),
    ("takes 2 bytes, and 3 are stored", checkpoint_bytes(("w", [2], "Int8", b"abc"))),
    ("truncated", checkpoint_bytes(("w", [1 << 39], "Int8", b"abc"))),
    ("pieces differ", checkpoint_bytes(("w", [2], "Int8", b"a"), ("w", [2], "Bool", b"\1"))),
    ("no entry at byte", checkpoint_bytes(("w", [1], "Int8", b"a")) + bytes(100)),
    ("an encrypted MindSpore file", b"\xd9\x5e\x3a\x7f" + bytes(60)),
]


@pytest.mark.parametrize(("message", "data"), REFUSALS, ids=[message for message, _ in REFUSALS])
def test_refusals(load, message, data):
    with pytest.raises(Refused, match=message):
        load(data)


@pytest.mark.filterwarnings("ignore:numpy.core:DeprecationWarning")
def test_pdparams_is_written_as_pickle_reads_it(files, tmp_path):
    arrays = seeded_arrays("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float64")
    arrays |= {"层": GRID, "scalar": np.array(2.5), "empty": np.zeros((0, 1 << 32), np.float32)}
    np.savez(tmp_path / "a.npz", **arrays)
    data = files.convert(tmp_path / "a.npz", tmp_path / "a.pdparams").read_bytes()
    assert list(pickle.loads(data)) == list(arrays)
    assert_same(pickle.loads(data), arrays)
    assert data.index(GRID.tobytes()) % 64 == 0


def test_an_empty_pdparams_is_not_taken_for_a_stub(files, tmp_path):
    np.savez(tmp_path / "a.npz")
    path = files.convert(tmp_path / "a.npz", tmp_path / "a.pdparams")
    assert pickle.loads(path.read_bytes()) == files.load(path) == {}


@pytest.mark.parametrize("suffix", [".ckpt", ".pdparams", ".safetensors"])
def test_conversion_keeps_every_bit(files, tmp_path, suffix):
    path = files.convert(FOLDER / "torch_zip.pth", tmp_path / f"a{suffix}")
    assert_same(files.load(path), EXPECTED["torch_zip.pth"])


@pytest.mark.parametrize(
    ("suffix", "arrays", "message"),
    [
        (".pdparams", {"w": np.uint16([1])}, "tensor 'w': Paddle does not load uint16"),
        (".pdparams", {"StructuredToParameterName@@": GRID}, "its own tables"),
        (".ckpt", {"w": np.float32([])}, "tensor 'w': MindSpore does not store empty"),
        (".ckpt", {}, "without tensors"),
    ],
)
def test_what_a_framework_would_misread_is_not_written(files, tmp_path, suffix, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(Refused, match=message):
        files.convert(tmp_path / "a.npz", tmp_path / f"b{suffix}")
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


@pytest.mark.parametrize("suffix", [".ckpt", ".pdparams", ".npz", ".safetensors"])
@pytest.mark.parametrize("name", [b"\xe9aaa", b"\xc0\x80aa", b"\xed\xa0\x80a", b"\xf4\x90\x80\x80"])
def test_a_name_that_is_not_utf8_is_not_written(files, tmp_path, suffix, name):
    source = written(tmp_path / "a", pickle.dumps({"name": GRID}).replace(b"name", name))
    with pytest.raises(Refused, match="is not UTF-8"):
        files.convert(source, tmp_path / f"b{suffix}")


@pytest.fixture
def sharded(tmp_path):
    """Writes an index. As in the hub's cache, one shard is a link to a file elsewhere."""
    folder = tmp_path / "model"
    folder.mkdir()
    safetensors.numpy.save_file({"a": GRID, "b": GRID[1]}, folder / "one.safetensors")
    safetensors.numpy.save_file({"c": GRID[0]}, tmp_path / "blob")
    safetensors.numpy.save_file({"a": GRID}, folder / "stale.safetensors")
    (folder / "two.safetensors").symlink_to("../blob")
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")

    def index(shard_of_c):
        weight_map = {"a": "one.safetensors", "c": shard_of_c, "b": "one.safetensors"}
        document = {"metadata": {"total_size": 192}, "weight_map": weight_map}
        return written(folder / "index.json", json.dumps(document).encode())

    return index


def test_shards(files, sharded):
    assert_same(files.load(sharded("two.safetensors")), {"a": GRID, "b": GRID[1], "c": GRID[0]})


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("../blob", "not a plain file name"),
        ("{folder}/blob", "not a plain file name"),
        ("..\\blob", "not a plain file name"),
        ("..", "not a plain file name"),
        ("", "not a plain file name"),
        ("absent", "absent: No such file.*beside the index"),
        ("index.json", "is itself an index"),
        ("pointer", "pointer is a Git LFS pointer"),
        ("one.safetensors", "'c' is not in one.safetensors"),
        ("stale.safetensors", "stale.safetensors: two tensors are named 'a'"),
    ],
)
def test_bad_shards(files, sharded, tmp_path, shard, message):
    with pytest.raises(Refused, match=message):
        files.load(sharded(shard.format(folder=tmp_path)))


def test_every_sample_opens_or_is_named(files, samples):
    by_suffix = {
        ".mindir": "a MindSpore MindIR model",
        ".pdmodel": "a Paddle inference model",
        ".json": "a Paddle inference model",
        ".pdiparams": "the weights of a Paddle inference model",
        ".info": "a Python pickle with no tensors",
        ".onnx": "an ONNX model",
    }
    by_name = {
        "add_1.7.0_aesgcm.mindir": "an encrypted MindSpore file",
        "not_weights_strategy.ckpt": "a MindSpore parallel-strategy file",
    }
    # From the samples' own README.
    counts = {
        "chgnet.pdparams": 136, "lpips_alex.pdparams": 5, "lpips_alex.pth": 5, "mtcnn_pnet.pt": 13,
        "ultraface_slim320.pth": 184, "yunet_n.pth": 362, "legacy_uncloned_views.pt": 2,
        "lenet_1.1.1_ascend.ckpt": 21, "tbnet_epoch19.ckpt": 2, "fada_encoder.ckpt": 8,
        "fada_classifier.ckpt": 2, "mlp_adam.ckpt": 22, "lstm_prefixed.ckpt": 12,
        "linear_tiny.ckpt": 2,
    }  # fmt: skip
    assert {name: len(files.load(samples / name)) for name in counts} == counts
    for path in samples.iterdir():
        if kind := by_name.get(path.name, by_suffix.get(path.suffix)):
            with pytest.raises(Refused, match=f" is {kind}"):
                files.load(path)


@pytest.mark.filterwarnings("ignore:numpy.core:DeprecationWarning", "ignore:dtype")
def test_samples_agree_with_their_twins(files, samples):
    from_torch = files.load(samples / "lpips_alex.pth")
    assert_same(files.load(samples / "lpips_alex.pdparams"), from_torch)

    path = samples / "chgnet.pdparams"
    expected = ArraysOnly(io.BytesIO(path.read_bytes())).load()["model"]["state_dict"]
    assert_same(files.load(path), prefixed("model.state_dict.", expected))

    graph = (samples / "tbnet_1.10.0.mindir").read_bytes()
    for array in files.load(samples / "tbnet_epoch19.ckpt").values():
        assert array.tobytes() in graph


class ArraysOnly(pickle.Unpickler):
    """For files that others wrote."""

    def find_class(self, module, name):
        assert name in ("_reconstruct", "ndarray", "dtype", "OrderedDict")
        assert module.partition(".")[0] in ("numpy", "collections")
        return super().find_class(module, name)
