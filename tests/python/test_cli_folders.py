"""`run` on many pictures, and preprocessing that the user states."""

import csv
import io
import json
import os
import pty

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

PLAIN = ["--mean", "0", "--std", "1"]


def save_model(path, shape, op="Identity", dtype=TensorProto.FLOAT, **attributes):
    graph = helper.make_graph(
        [helper.make_node(op, ["x"], ["y"], **attributes)],
        "g",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info("y", dtype, None)],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def save_picture(path, seed, size=(6, 8)):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def output_of(netkiln, folder, *arguments):
    netkiln("run", *arguments, "-o", folder / "y.npz")
    return np.load(folder / "y.npz")["y"]


@pytest.fixture
def photos(tmp_path):
    """19 pictures, which is four batches and a part of one."""
    folder = tmp_path / "photos"
    folder.mkdir()
    return folder, np.stack([save_picture(folder / f"{i:02}.png", i) for i in range(19)])


@pytest.mark.parametrize("batch", ["N", 1, 5])
def test_each_picture_gets_its_own_rows(netkiln, tmp_path, photos, batch):
    folder, pixels = photos
    model = save_model(tmp_path / "m.onnx", [batch, 3, 6, 8])
    actual = output_of(netkiln, tmp_path, model, folder, *PLAIN)
    np.testing.assert_array_equal(actual, pixels.transpose(0, 3, 1, 2) / np.float32(255))


def test_an_output_without_rows_is_not_batched(netkiln, tmp_path, photos):
    folder, pixels = photos
    model = save_model(tmp_path / "m.onnx", ["N", 3, 6, 8], "ReduceMax", axes=[0, 2, 3])
    actual = output_of(netkiln, tmp_path, model, folder, *PLAIN)
    np.testing.assert_array_equal(actual[..., 0, 0], pixels.max((1, 2)) / np.float32(255))


def test_a_model_whose_rows_mix_is_not_batched(netkiln, tmp_path, photos):
    model = save_model(tmp_path / "m.onnx", ["N", 3, 6, 8], "Softmax", axis=0)
    np.testing.assert_array_equal(output_of(netkiln, tmp_path, model, photos[0], *PLAIN), 1)


def test_unreadable_pictures_are_reported_in_their_turn(netkiln, tmp_path, photos):
    folder, pixels = photos
    (folder / "02.png").write_bytes((folder / "02.png").read_bytes()[:60])
    (folder / "09.png").write_bytes(b"")
    model = save_model(tmp_path / "m.onnx", ["N", 3, 6, 8])
    result = netkiln("run", model, folder, *PLAIN, "--json", expect=1)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["input"] for line in lines] == sorted(map(str, folder.iterdir()))
    assert [i for i, line in enumerate(lines) if line["error"]] == [2, 9]
    assert lines[10]["outputs"][0]["mean"] == pytest.approx(pixels[10].mean() / 255)
    assert "2 of 19 inputs failed" in result.stderr


def test_progress_is_shown_only_on_a_terminal(netkiln, tmp_path, photos):
    arguments = ["run", save_model(tmp_path / "m.onnx", ["N", 3, 6, 8]), photos[0], *PLAIN]
    assert "of 19 inputs" not in netkiln(*arguments).stderr
    ours, theirs = pty.openpty()
    netkiln(*arguments, stderr=theirs, env={"TERM": "xterm"})
    assert b"1 of 19 inputs" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


def test_csv_has_classes_and_errors_as_text(netkiln, tmp_path):
    model = save_model(tmp_path / "m.onnx", ["N", 3, 6, 8], "GlobalAveragePool")
    means = save_picture(tmp_path / "a.png", 1).mean((0, 1)) / 255
    names = ['=SUM("A1")', "a, b", "猫"]
    labels = tmp_path / "names.txt"
    labels.write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(names).encode() + b" \r\n")
    inputs = [tmp_path / "a.png", tmp_path / "missing.png"]
    result = netkiln("run", model, *inputs, *PLAIN, "--labels", labels, "--csv", expect=1)
    *classes, failure = csv.DictReader(io.StringIO(result.stdout))
    assert [int(row["index"]) for row in classes] == list(np.argsort(-means))
    classes.sort(key=lambda row: row["index"])
    assert [row["label"] for row in classes] == ["'" + names[0], *names[1:]]
    expected = np.exp(means) / np.exp(means).sum()
    assert [float(row["value"]) for row in classes] == pytest.approx(expected)
    assert (failure["input"], failure["value"]) == (str(inputs[1]), "")
    assert "No such file" in failure["error"]


def test_csv_has_every_element_of_other_outputs(netkiln, tmp_path):
    pixels = save_picture(tmp_path / "a.png", 1)
    model = save_model(tmp_path / "m.onnx", [1, 6, 8, 3], dtype=TensorProto.UINT8)
    result = netkiln("run", model, tmp_path / "a.png", *PLAIN, "--range=255", "--csv")
    values = [int(row["value"]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert values == pixels.ravel().tolist()


def test_stated_preprocessing_is_pillows_and_travels_with_an_export(netkiln, tmp_path):
    picture = tmp_path / "a.png"
    save_picture(picture, 1, (30, 30))
    model = save_model(tmp_path / "m.onnx", ["N", 3, "H", "W"])
    options = "--size 8x10 --resize 12 --interpolation bicubic --color bgr --range 255"
    options += " --mean 104,117,123 --std 57.5"
    told = netkiln("export", model, "-o", tmp_path / "ready.onnx", *options.split()).stderr
    assert "read as BGR, resized to 12x12 (cover, bicubic), cropped to 8x10" in told
    resized = np.asarray(Image.open(picture).resize((12, 12), Image.Resampling.BICUBIC))
    expected = (resized[2:10, 1:11, ::-1] - np.array([104, 117, 123])) / 57.5
    actual = output_of(netkiln, tmp_path, tmp_path / "ready.onnx", picture)
    np.testing.assert_allclose(actual[0].transpose(1, 2, 0), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options", "status", "message"),
    [
        ([1, 3, 6, 8], "", 1, "say how with --mean, --std and --size"),
        ([1, 3, 6, 8], "--mean 0", 2, "needs both --mean and --std"),
        ([1, 3, "H", "W"], "--mean 0 --std 1", 2, "needs --size"),
        ([1, 3, 6, 8], "--mean 0 --std 1 --size 7", 1, "the size is 7x7, but the model takes"),
        ([1, 3, 6, 8], "--mean 0 --std 1 --size big", 2, "--size takes a side"),
        ([1, 3, 6, 8], "--mean 127.5 --std 128", 2, "add --range 255"),
        ([1, 3, 6, 8], "--mean 0 --std 255", 2, "--std is above 1, but pixels run from 0 to 1"),
        ([1, 3, 6, 8], "--mean 0,0 --std 1", 2, "one number or three"),
        ([1, 3, 6, 8], "--mean 0 --std 0", 2, "--std must be above 0"),
        ([1, 3, 6, 8], "--mean 0 --std 1 --color hsv", 2, "takes RGB, gray or BGR, not 'hsv'"),
        ([1, 1, 6, 8], "--mean 0 --std 1 --color rgb", 1, "a picture in RGB has 3 channels"),
        ([1, 3], "--mean 0 --std 1", 1, "not a batch of pictures"),
        ([1, 3, 6, 8], "--csv --json", 2, "--csv does not go with --json"),
    ],
)
def test_nothing_is_guessed(netkiln, tmp_path, shape, options, status, message):
    save_picture(tmp_path / "a.png", 1)
    model = save_model(tmp_path / "m.onnx", shape)
    result = netkiln("run", model, tmp_path / "a.png", *options.split(), expect=status)
    assert message in result.stderr


def test_pixels_from_0_to_1_are_not_rounded_to_uint8_unasked(netkiln, tmp_path):
    picture = tmp_path / "a.png"
    pixels = save_picture(picture, 1)
    model = save_model(tmp_path / "m.onnx", [1, 6, 8, 3], dtype=TensorProto.UINT8)
    assert "give --range 255" in netkiln("run", model, picture, *PLAIN, expect=2).stderr
    ready = tmp_path / "ready.onnx"
    netkiln("export", model, "-o", ready, *PLAIN, "--range=255")
    assert "needs --range" in netkiln("run", ready, picture, "--std=1", expect=2).stderr
    swapped = output_of(netkiln, tmp_path, ready, picture, "--color=bgr")
    np.testing.assert_array_equal(swapped[0], pixels[..., ::-1])


@pytest.mark.parametrize(
    ("shape", "checked"),
    [(["N", "C", "H", "W"], "[1,3,20,30]"), (["N", "H", "W", 3], "[1,20,30,3]")],
)
def test_an_export_is_checked_at_the_pictures_shape(netkiln, tmp_path, shape, checked):
    model = save_model(tmp_path / "m.onnx", shape)
    result = netkiln("export", model, "-o", tmp_path / "ready.onnx", *PLAIN, "--size=20x30")
    assert f"was checked as float32{checked}" in result.stderr


def test_compare_takes_a_picture_with_stated_preprocessing(netkiln, tmp_path):
    pixels = save_picture(tmp_path / "a.png", 1) / 255 - 0.25
    models = [save_model(tmp_path / f"{op}.onnx", [1, 3, 6, 8], op) for op in ("Identity", "Relu")]
    options = ["--input", tmp_path / "a.png", "--mean=0.25", "--std=1", "--json"]
    report = json.loads(netkiln("compare", *models, *options, expect=3).stdout)
    assert report["outputs"][0]["error"] == pytest.approx(-pixels.min() / pixels.max())
