"""The stated limits, as a user of the command meets them.

Most commands run under a small KILN_MAX_MEMORY, which shows that the limit is met before the memory
is spent. test_scale has the limits on nodes and calls, and test_budget.c more on memory.
"""

import io
import json
import pickle
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pictures
import pytest
import tiny_models
import torch_bytes
from onnx import TensorProto, helper, numpy_helper
from tiny_models import port
from weight_files import Files, written

CAP = {"KILN_MAX_MEMORY": "16M"}
MIB = 1 << 20


@pytest.fixture
def convert(netkiln, tmp_path):
    """Reads a file of tensors, and writes it as .npz. Gives the tensors."""

    def run(data, env=CAP):
        netkiln("export", written(tmp_path / "in", data), "-o", tmp_path / "out.npz", env=env)
        return dict(np.load(tmp_path / "out.npz"))

    return run


@pytest.fixture
def refusal(netkiln, tmp_path):
    """Gives the message."""

    def run(data, size=None):
        path = written(tmp_path / "in", data)
        if size:  # the rest is a hole, which takes no disk
            with path.open("r+b") as file:
                file.truncate(size)
        return netkiln("export", path, "-o", tmp_path / "out.npz", env=CAP, expect=1).stderr

    return run


def npy(shape, elements=b"", padding=0):
    header = repr({"descr": "|u1", "fortran_order": True, "shape": shape}).encode() + b" " * padding
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + elements


def safetensors(header, elements=b""):
    return struct.pack("<Q", len(header)) + header + elements


def deflated(entries, declared=None):
    """`declared` replaces each entry's unpacked size."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
            archive.filelist[-1].file_size = declared or len(data)
    return stream.getvalue()


def test_rank(convert, refusal):
    assert convert(deflated({"w.npy": npy((1,) * 8, b"\7")}))["w"].shape == (1,) * 8
    assert "has 9 dimensions, and the limit is 8" in refusal(npy((1,) * 9, b"\7"))


def test_elements(convert, refusal):
    assert convert(deflated({"w.npy": npy((0, 1 << 40))}))["w"].shape == (0, 1 << 40)
    assert "the limit is 2^40 elements" in refusal(npy((0, (1 << 40) + 1)))
    assert "the limit is 2^40 elements" in refusal(npy((1 << 32, 1 << 32)))


def test_a_huge_tensor_that_is_only_declared(refusal):
    entry = {"dtype": "U8", "shape": [1 << 40], "data_offsets": [0, 1 << 40]}
    assert "truncated" in refusal(safetensors(json.dumps({"w": entry}).encode(), b"abc"))
    assert "truncated" in refusal(npy((1 << 20, 1 << 20), b"abc"))
    assert "truncated" in refusal(deflated({"w.npy": npy((1 << 20, 1 << 20), b"abc")}))
    assert "an impossible size" in refusal(deflated({"w.npy": b"abc"}, declared=200 * MIB))
    view = torch_bytes.tensor(torch_bytes.storage(1 << 38), [1 << 38])
    assert "storage are missing" in refusal(torch_bytes.legacy({"w": view}, np.float32([1])))


@pytest.mark.parametrize(
    "start",
    [
        lambda size: struct.pack("<Q", size) + b"{",
        lambda size: npy(())[:8] + struct.pack("<I", size),
    ],
)
def test_header_size(refusal, start):
    assert "ends inside its header" in refusal(start(100_000_000))
    message = refusal(start(100_000_001), size=100_000_100)
    assert "claims 100000001 bytes, and the limit is 100000000" in message


def test_json_size_and_nesting(refusal):
    index = b'{"weight_map": {}, "metadata": ' + b" " * 256
    assert "2000000001 bytes, and the limit is 2000000000" in refusal(index, size=2_000_000_001)
    for depth, text in (1024, "not an object"), (1025, "nests more than 1024 deep"):
        assert text in refusal(b'{"weight_map":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}")
    swollen = safetensors(b'{"w":[' + b"{}," * 100_000 + b"{}]}")
    assert "16 MiB that KILN_MAX_MEMORY allows" in refusal(swollen)


def test_pickle_nesting(convert, refusal):
    def nested(depth):
        return pickle.dumps(np.uint8([7]), 3)[:-1] + b"\x85" * depth + b"."

    assert [array.tolist() for array in convert(nested(200)).values()] == [[7]]
    assert "nested more than 200 deep" in refusal(nested(201))


def test_a_gap_in_a_pickles_memo_costs_nothing(convert, refusal):
    far = struct.pack("<I", 0xFFFFFFFF)
    array = pickle.dumps(np.uint8([7]), 3)[2:-1]
    assert list(convert(b"\x80\3}(U\1a" + array + b"r" + far + b"U\1bj" + far + b"u.")) == [
        "a",
        "b",
    ]
    # A tar archive holds a pickle for each storage.
    record = b"\x80\2(K\0Nctorch\nFloatStorage\ntr\xff\xff\0\0." + bytes(8)
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in ("sys_info", b""), ("storages", b"M\xe8\3." + record * 1000 + b"]."):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    assert "part of its tar archive is missing" in refusal(stream.getvalue())


def test_zip_bombs(convert, refusal):
    zeros = npy((8 * MIB,), bytes(8 * MIB)).replace(b"True, ", b"False,")
    assert convert(deflated({"w.npy": zeros}), env={})["w"].size == 8 * MIB
    # What an archive declares is refused before any of it is unpacked.
    entries = {f"{i}.npy": zeros[:MIB] for i in range(3)}
    limit = "the limit of 100 times its size and 256 MiB"
    assert limit not in refusal(deflated(entries, declared=85 * MIB))
    assert limit in refusal(deflated(entries, declared=86 * MIB))
    many_objects = deflated({"a/data.pkl": b"\x80\2(" + b"N" * (2 * MIB) + b"l."})
    assert "the limit of 2 times the archive's size and 1 MiB" in refusal(many_objects)


def test_strides_of_zero(convert, refusal):
    def expanded(count):
        view = torch_bytes.tensor(torch_bytes.storage(1), [count], [0])
        return torch_bytes.legacy({"w": view}, np.float32([7]))

    assert convert(expanded(1000))["w"].tolist() == [7] * 1000
    assert "cannot allocate 64 MiB" in refusal(expanded(16 * MIB))
    limit = "the limit on copies is 4 times the file's size and 64 MiB"
    assert limit in refusal(expanded(16 * MIB + 1000))
    assert limit in refusal(expanded(1 << 38))


@pytest.fixture
def overlapping(tmp_path):
    """Writes 1,000 unaligned views of nearly all of one storage, and gives the file and that."""
    elements = np.arange(25_000, dtype=np.float32)
    whole = torch_bytes.storage(elements.size)
    views = {f"v{i}": torch_bytes.tensor(whole, [24_000], offset=i) for i in range(1000)}
    files = (torch_bytes.legacy(views, elements, padding) for padding in range(2))
    data = next(data for data in files if len(data) % 4)
    return written(tmp_path / "views.pth", data), elements


def test_overlapping_views_are_aligned_in_one_copy(netkiln, tmp_path, overlapping):
    path, _ = overlapping
    model = tiny_models.save(
        tmp_path / "model.onnx",
        [helper.make_node("Relu", ["v7"], ["y"])],
        [port("v7", [24_000])],
        [port("y", [24_000])],
    )
    netkiln("export", model, "-o", tmp_path / "out.onnx", "--sample", path, env=CAP)


def test_overlapping_views_keep_their_values(library, overlapping):
    path, elements = overlapping
    loaded = Files(library).load(path)
    for i in 0, 1, 999:
        np.testing.assert_array_equal(loaded[f"v{i}"], elements[i : i + 24_000])


@pytest.fixture
def classify(netkiln, tmp_path):
    model = tiny_models.unary(tmp_path / "model.onnx", "Relu", [1, 1, 4, 4])

    def run(data, expect, env=CAP):
        picture = written(tmp_path / "picture", data)
        return netkiln("run", model, picture, "--mean=0", "--std=1", env=env, expect=expect).stderr

    return run


def test_picture_size(classify):
    def png(width, height, rows=b""):
        pixels = pictures.chunk(b"IDAT", zlib.compress(rows))
        return pictures.png_file(width, height, 1, pictures.GREY, pixels)

    classify(png(1_000_000, 1, bytes(125_001)), 0, env={})
    assert "and 1000000 on a side" in classify(png(1_000_001, 1), 1)
    assert "cannot allocate 256 MiB" in classify(png(16384, 16384), 1)
    assert "the limit is 268435456 pixels" in classify(png(16385, 16384), 1)


def test_a_progressive_jpegs_coefficients_are_counted(classify):
    jpeg = pictures.encode(pictures.noise(8, 8, "L"), "JPEG", progressive=True)
    large = pictures.patched(jpeg, jpeg.index(b"\xff\xc2") + 5, struct.pack(">HH", 3072, 4096))
    assert "cannot allocate 24 MiB" in classify(large, 1)


def test_a_jpeg_may_have_any_number_of_exif_segments(classify):
    jpeg = pictures.encode(pictures.noise(8, 8, "L"), "JPEG")
    classify(jpeg[:2] + b"\xff\xe1\0\2" * 1_000_000 + jpeg[2:], 0)


def test_nested_branches(netkiln, tmp_path):
    """Python's protobuf cannot nest this deep, so each level is wrapped by hand."""

    def field(number, data):
        size = len(data)
        return bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + data

    def graph(depth):
        name = f"y{depth}"
        leaf = helper.make_node("Relu", ["x"], [name])
        plain = helper.make_graph([leaf], "g", [], [port(name, [1])]).SerializeToString()
        if depth == 0:
            return plain
        node = helper.make_node("If", ["c"], [name]).SerializeToString()
        for key, body in (b"then_branch", graph(depth - 1)), (b"else_branch", graph(0)):
            node += field(5, field(1, key) + field(6, body) + b"\xa0\1\5")  # its type is GRAPH
        return (
            field(1, node) + helper.make_graph([], "g", [], [port(name, [1])]).SerializeToString()
        )

    def export(depth, expect):
        inputs = [port("x", [1]), port("c", [], TensorProto.BOOL)]
        start = tiny_models.save(tmp_path / "model.onnx", [], [], []).read_bytes()
        ports = helper.make_graph([], "g", inputs, []).SerializeToString()
        head = start[: start.index(b":")] + field(7, graph(depth) + ports)
        data = head + field(8, helper.make_opsetid("", 17).SerializeToString())
        path = written(tmp_path / "model.onnx", data)
        return netkiln("export", path, "-o", tmp_path / "out.onnx", expect=expect).stderr

    export(64, 0)
    assert "nest more than 64 deep" in export(65, 1)


def test_window_settings(netkiln, tmp_path):
    def export(stride, expect):
        node = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[1], strides=[stride])
        ports = [port("x", [1, 1, 2])], [port("y", [1, 1, 1])]
        path = tiny_models.save(tmp_path / "model.onnx", [node], *ports)
        return netkiln("export", path, "-o", tmp_path / "out.onnx", env=CAP, expect=expect).stderr

    export(MIB, 0)
    assert "outside 1 to 1048576" in export(MIB + 1, 1)


def test_outputs_of_a_node(netkiln, tmp_path):
    def inspect(count, expect):
        node = helper.make_node("Split", ["x"], [f"y{i}" for i in range(count)])
        ports = [port("x", [count])], [port("y0", [1])]
        path = tiny_models.save(tmp_path / "model.onnx", [node], *ports)
        return netkiln("inspect", path, expect=expect).stderr

    inspect(65536, 0)
    assert "from 1 to 65536" in inspect(65537, 1)


def test_threads(netkiln, tmp_path):
    model = tiny_models.unary(tmp_path / "model.onnx", "Relu", [1])
    result = netkiln("bench", model, "--threads=1025", expect=2)
    assert "1024" in result.stderr


@pytest.fixture
def huge_constant(tmp_path):
    """A model of a hundred bytes that adds its input to 4 TiB of zeros."""
    shape = numpy_helper.from_array(np.int64([MIB, MIB]))
    nodes = [
        helper.make_node("Constant", [], ["shape"], value=shape),
        helper.make_node("ConstantOfShape", ["shape"], ["zeros"]),
        helper.make_node("Add", ["x", "zeros"], ["y"]),
    ]
    return tiny_models.save(
        tmp_path / "huge.onnx", nodes, [port("x", [1])], [port("y", [MIB, MIB])]
    )


def test_a_huge_constant_costs_nothing_until_it_is_run(netkiln, tmp_path, huge_constant):
    netkiln("inspect", huge_constant, env=CAP)
    netkiln("export", huge_constant, "-o", tmp_path / "out.onnx", "--no-verify", env=CAP)
    np.save(tmp_path / "x.npy", np.float32([1]))
    message = netkiln("run", huge_constant, tmp_path / "x.npy", expect=1).stderr
    assert "free of the" in message
    assert " TiB" in message


def test_the_cap_adds_up_medium_blocks(netkiln, tmp_path):
    export = ["export", "zoo:resnet18", "-o", tmp_path / "out.npz"]  # none is above 9 MiB
    message = netkiln(*export, env=CAP, expect=1).stderr
    assert "in use of the 16 MiB that KILN_MAX_MEMORY allows: cannot allocate" in message
    message = netkiln(*export, env={"KILN_MAX_MEMORY": "plenty"}, expect=1).stderr
    assert "KILN_MAX_MEMORY is not a size" in message
