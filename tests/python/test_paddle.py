"""Paddle inference models, without Paddle."""

import json
import shutil
import zipfile

import numpy as np
import onnx
import pytest
from mock_hub import REPO, MockHub, Reply
from onnx_support import run_ort, try_run
from paddle_support import FOLDER, assert_outputs, check, images, operator, save_pdmodel

X = {"x": images(2, 1, 3, 4)}
EXPECTED = [np.load(FOLDER / "sample_output.npy")]
RECORDS = [
    (archive, name)
    for archive in ("paddle2.zip", "paddle3.zip")
    for name in zipfile.ZipFile(FOLDER / archive).namelist()
    if name.endswith((".json", ".pdmodel"))
]


@pytest.mark.parametrize(("archive", "name"), RECORDS)
def test_matches_paddles_recorded_outputs(netkiln, tmp_path, archive, name):
    shutil.unpack_archive(FOLDER / archive, tmp_path)
    with np.load((tmp_path / name).with_suffix(".npz")) as arrays:
        shape, *outputs = arrays.values()
    check(netkiln, tmp_path / name, tmp_path, [images(*shape)], [outputs])


@pytest.fixture
def folder(tmp_path):
    """With one model in both encodings."""
    (tmp_path / "model").mkdir()
    for path in FOLDER.glob("sample.*"):
        shutil.copy(path, tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("source", "absent"),
    [
        ("sample.json", None),
        ("sample.pdmodel", None),
        ("sample.pdiparams", "sample.json"),
        ("sample.pdiparams", "sample.pdmodel"),
        ("", None),
        ("", "sample.json"),
    ],
)
def test_any_part_names_the_model(netkiln, folder, tmp_path, source, absent):
    (folder / "sample.pdiparams.info").write_bytes(b"\x80\x02}q\x00." + bytes(9))
    if absent:
        (folder / absent).unlink()
    assert_outputs(try_run(netkiln, folder / source, X, tmp_path), EXPECTED)


def test_the_names_of_paddle_1(netkiln, folder, tmp_path):
    (folder / "sample.pdmodel").rename(tmp_path / "model_")
    (folder / "sample.json").unlink()
    (folder / "sample.pdiparams").rename(folder / "__params__")
    (tmp_path / "model_").rename(folder / "__model__")
    assert_outputs(try_run(netkiln, folder, X, tmp_path), EXPECTED)


def test_a_repository_on_the_hub(netkiln, tmp_path):
    files = {f"inference{path.suffix}": path.read_bytes() for path in FOLDER.glob("sample.*")}
    hub = MockHub()
    try:
        hub.push(files | {"config.json": b'{"Global": {"model_name": "tiny"}}'})
        listing = json.dumps({"siblings": [{"rfilename": name} for name in files]}).encode()
        hub.fault("hub", "GET", lambda _: Reply(200, body=listing), suffix=hub.refs["main"])
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "cache"}
        netkiln("export", f"hf:{REPO}", "-o", tmp_path / "model.onnx", env=env)
    finally:
        hub.close()
    assert_outputs(run_ort(tmp_path / "model.onnx", X), EXPECTED)


@pytest.mark.parametrize("name", ["sample.json", "sample.pdmodel"])
def test_the_export_is_plain_and_stays_dynamic(netkiln, folder, tmp_path, name):
    netkiln("export", folder / name, "-o", tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert [(node.op_type, len(node.input)) for node in graph.node] == [
        ("Conv", 3),
        ("GlobalAveragePool", 1),
    ]
    assert [dim.dim_param for dim in graph.input[0].type.tensor_type.shape.dim] == [
        *("N", "", "H", "W")
    ]


@pytest.mark.parametrize("name", ["sample.json", "sample.pdmodel"])
def test_a_graph_without_its_weights(netkiln, folder, tmp_path, name):
    (folder / "sample.pdiparams").unlink()
    assert "needs its weights beside it as sample.pdiparams" in try_run(
        netkiln, folder / name, X, tmp_path
    )
    report = json.loads(netkiln("inspect", folder / name, "--json").stdout)
    assert (report["runnable"], report["parameters"]) == (False, 10)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["N", 1, "H", "W"]}]
    assert [tensor["shape"] for tensor in report["tensors"]] == [[2], [2, 1, 2, 2]]


def test_weights_without_their_graph(netkiln, tmp_path):
    shutil.copy(FOLDER / "sample.pdiparams", tmp_path)
    message = try_run(netkiln, tmp_path / "sample.pdiparams", X, tmp_path)
    assert "the .json or .pdmodel file that was saved beside them" in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "weight 'conv2d_0.w_0': the file ends too soon"),
        (lambda data: b"", "weight 'conv2d_0.b_0': the file ends too soon"),
        (lambda data: data + data, "bytes after the graph's last weight"),
        (lambda data: data[32:] + data[:32], "float32[2,1,2,2] where the graph needs float32[2]"),
        (lambda data: b"<html>" + data, "no tensor starts here"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_the_wrong_weights(netkiln, folder, tmp_path, change, message):
    weights = folder / "sample.pdiparams"
    weights.write_bytes(change(weights.read_bytes()))
    assert message in try_run(netkiln, folder, X, tmp_path)


def test_everything_that_is_lacking_is_listed(netkiln, folder, tmp_path):
    """From JSON that has been laid out for reading."""
    path = folder / "sample.json"
    text = path.read_text().replace('"1.conv2d"', '"1.warp"').replace('"1.pool2d"', '"3.mine"')
    path.write_text(json.dumps(json.loads(text), indent=2))
    message = try_run(netkiln, path, X, tmp_path)
    assert "warp in '" in message
    assert "3.mine in '" in message
    report = json.loads(netkiln("inspect", path, "--json").stdout)
    assert [entry["op"] for entry in report["unsupported"]] == ["warp", "3.mine"]


@pytest.mark.parametrize("shape", [(2, 3, 32, 100), (1, 3, 48, 192), (3, 3, 64, 77)])
def test_the_classifier_matches_its_onnx_twin(netkiln, samples, tmp_path, shape):
    """Its declared size is 32 by 100, and PaddleOCR itself runs it at 48 by 192."""
    feeds, source = {"x": images(*shape)}, [samples / "ppocr_cls.pdmodel", "--shape", "N,3,H,W"]
    expected = run_ort(samples / "ppocr_cls.onnx", feeds).values()
    assert_outputs(try_run(netkiln, source[0], feeds, tmp_path, *source[1:]), expected)
    netkiln("export", *source, "-o", tmp_path / "model.onnx", "--no-verify")
    assert_outputs(run_ort(tmp_path / "model.onnx", feeds), expected)


def test_every_sample_runs_or_is_refused_by_name(netkiln, samples, tmp_path):
    for path in [*samples.glob("*.pdmodel"), *samples.glob("*.json")]:
        if path.suffix == ".json":
            message = netkiln("export", path, "-o", tmp_path / "model.onnx", expect=1).stderr
            assert f"{path.stem}.pdiparams" in message
            assert json.loads(netkiln("inspect", path, "--json").stdout)["unsupported"] == []
        else:
            netkiln("export", path, "-o", tmp_path / "model.onnx")


def integer(name, value):
    """As Paddle 2 writes an int32 among the tensors of a list."""
    attributes = {"value": float(value), "str_value": str(value), "dtype": 2, "shape": [1]}
    return operator("fill_constant", {}, {"Out": name}, **attributes)


@pytest.mark.parametrize(
    ("end", "dropped", "index"), [(2**31 - 1, [], slice(-1, None)), (0, [1], -1)]
)
def test_a_slice_reaches_the_end(netkiln, tmp_path, end, dropped, index):
    """A float cannot hold the largest int32, and a computed x[i] ends at i + 1 even for -1."""
    operands = {"Input": "x", "StartsTensorList": "start", "EndsTensorList": "end"}
    cut = operator("slice", operands, {"Out": "y"}, axes=[1], decrease_axis=dropped)
    x = images(2, 3)
    path = save_pdmodel(tmp_path, x.shape, integer("start", -1), integer("end", end), cut)
    check(netkiln, path, tmp_path, [x], [[x[:, index]]])


def test_paddle_2_rounds_halves_away_from_zero(netkiln, tmp_path):
    x = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.6, 2**23 + 1])
    path = save_pdmodel(tmp_path, x.shape, operator("round", {"X": "x"}, {"Out": "y"}))
    [y] = try_run(netkiln, path, {"x": x}, tmp_path).values()
    assert y.tolist() == [-3, -1, 0, 1, 2, 3, 3, 2**23 + 1]


POOL = {"pooling_type": "avg", "strides": [2, 2], "paddings": [0, 0]}
RESTING_ON_SIZES = {
    "unstack": [operator("unstack", {"X": "x"}, {"Y": "a b y"}, axis=2)],
    "ceil_mode": [operator("pool2d", {"X": "x"}, {"Out": "y"}, ksize=[1, 1], ceil_mode=1, **POOL)],
    "computed axis": [
        operator("shape", {"Input": "x"}, {"Out": "s"}),
        operator("slice", {"Input": "s"}, {"Out": "h"}, axes=[0], starts=[2], ends=[3]),
        operator("concat", {"X": "x x", "AxisTensor": "h"}, {"Out": "y"}),
    ],
}


@pytest.mark.parametrize("name", RESTING_ON_SIZES)
def test_a_shape_that_would_make_the_reading_untrue_is_refused(netkiln, tmp_path, name):
    path = save_pdmodel(tmp_path, (1, 1, 3, 3), *RESTING_ON_SIZES[name])
    assert isinstance(try_run(netkiln, path, {"x": images(1, 1, 3, 3)}, tmp_path), dict)
    feeds = {"x": images(1, 1, 6, 6)}
    assert "error" in try_run(netkiln, path, feeds, tmp_path, "--shape", "1,1,6,6")


def test_a_weight_that_lasts_from_run_to_run_is_refused(netkiln, tmp_path):
    x, weight = images(2), np.float32([1, 2])
    add = operator("elementwise_add", {"X": "x", "Y": "w"}, {"Out": "y"})
    path = save_pdmodel(
        tmp_path, x.shape, add, operator("assign", {"X": "y"}, {"Out": "w"}), weight=weight
    )
    assert "changes the weight 'w'" in try_run(netkiln, path, {"x": x}, tmp_path)
    # Set before it is read, it carries nothing over.
    save_pdmodel(
        tmp_path, x.shape, operator("assign", {"X": "x"}, {"Out": "w"}), add, weight=weight
    )
    check(netkiln, path, tmp_path, [x], [[x + x]])
