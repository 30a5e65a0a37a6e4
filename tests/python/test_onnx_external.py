"""ONNX external data: files that the onnx package wrote, and ours in ONNX Runtime."""

import json

import onnx
import pytest
from onnx import numpy_helper
from onnx_support import Builder, assert_agree, run_ort, try_run

SPLIT = {"KILN_SPLIT_BYTES": 1000}


def two_layers():
    b = Builder(17)
    x = b.node("MatMul", b.input("N", 30), b.random(30, 17))
    w = b.node("Constant", value=numpy_helper.from_array(b.random(17, 31), "held"))
    b.output("Add", b.node("MatMul", x, w), b.random(31))
    return b


def save_external(b, folder, **options):
    folder.mkdir(parents=True, exist_ok=True)
    options = {"location": "weights.bin", "size_threshold": 0, "convert_attribute": True} | options
    onnx.save(b.model(), folder / "model.onnx", save_as_external_data=True, **options)
    return folder / "model.onnx"


def edit_entries(path, **changes):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = changes.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("one_file", [True, False])
def test_reading(netkiln, tmp_path, one_file):
    b = two_layers()
    expected = run_ort(b.save(tmp_path), b.feeds)
    path = save_external(b, tmp_path / "external", all_tensors_to_one_file=one_file)
    assert path.stat().st_size < 1000
    assert_agree(try_run(netkiln, path, b.feeds, tmp_path), expected)


def test_links_of_a_hub_cache_and_a_lone_link(netkiln, tmp_path):
    b = two_layers()
    expected = run_ort(b.save(tmp_path), b.feeds)
    path = save_external(b, tmp_path / "blobs")
    (tmp_path / "lone.onnx").symlink_to(path)
    assert_agree(try_run(netkiln, tmp_path / "lone.onnx", b.feeds, tmp_path), expected)

    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in [("model.onnx", "1a"), ("weights.bin", "2b")]:
        (path.parent / name).rename(path.parent / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert_agree(try_run(netkiln, snapshot / "model.onnx", b.feeds, tmp_path), expected)


def test_paths_cannot_leave_the_folder(netkiln, tmp_path):
    b = two_layers()
    path = save_external(b, tmp_path / "model")
    outside = tmp_path / "model2"
    outside.mkdir()
    (outside / "weights.bin").write_bytes((path.parent / "weights.bin").read_bytes())
    (path.parent / "file").symlink_to(outside / "weights.bin")
    (path.parent / "folder").symlink_to(outside)
    for location, words in [
        ("../model2/weights.bin", "not inside the model's folder"),
        ("folder/../model2/weights.bin", "not inside the model's folder"),
        (str(outside / "weights.bin"), "not inside the model's folder"),
        ("file", "leaves the model's folder"),
        ("folder/weights.bin", "leaves the model's folder"),
    ]:
        edit_entries(path, location=location)
        assert words in try_run(netkiln, path, b.feeds, tmp_path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"location": "absent.bin"}, "must be copied with it"),
        ({"location": ""}, "has no location"),
        ({"offset": "4000"}, "truncated"),
        ({"offset": str(2**64 - 1)}, "truncated"),
        ({"offset": "-4"}, "the offset of its external data is '-4'"),
        ({"length": "8"}, "float32[30,17] has 8 bytes"),
    ],
)
def test_damage(netkiln, tmp_path, changes, words):
    b = two_layers()
    path = save_external(b, tmp_path)
    edit_entries(path, **changes)
    message = try_run(netkiln, path, b.feeds, tmp_path)
    assert "tensor 'w0'" in message
    assert words in message


def test_writing_and_replacing_the_source_itself(netkiln, tmp_path):
    b = two_layers()
    source = b.save(tmp_path)
    expected = run_ort(source, b.feeds)
    (tmp_path / "out").mkdir()
    out, data = tmp_path / "out" / "net.onnx", tmp_path / "out" / "net.onnx.data"
    data.write_text("stale")
    for path in (source, out):
        report = json.loads(netkiln("export", path, "-o", out, "--json", env=SPLIT).stdout)
        assert sorted(out.parent.iterdir()) == [out, data]
        assert report["side_files"] == [str(data)]
        assert report["bytes"] == out.stat().st_size + data.stat().st_size
        assert out.stat().st_size < 1000
        onnx.checker.check_model(out, full_check=True)
        assert_agree(run_ort(out, b.feeds), expected)


def test_a_failed_export_leaves_the_old_files_alone(netkiln, tmp_path):
    b = two_layers()
    b.output("ReduceMean", b.outputs[0])
    folder = tmp_path / "out"
    folder.mkdir()
    old = {"net.onnx": "graph", "net.onnx.data": "weights"}
    for name, text in old.items():
        (folder / name).write_text(text)
    netkiln("export", b.save(tmp_path), "-o", folder / "net.onnx", env=SPLIT, expect=3)
    assert {path.name: path.read_text() for path in folder.iterdir()} == old
