"""What paddle.save writes is read bit for bit, and paddle.load reads what netkiln writes."""

import numpy as np
import pytest
from saved_files import FOLDER, GRID, WEIGHTS, check_and_record
from weight_files import BFLOAT16_BITS, Files, Refused, assert_same, prefixed, seeded_arrays

paddle = pytest.importorskip("paddle", reason="needs paddlepaddle as the oracle")

ARRAYS = WEIGHTS | seeded_arrays("bool", "uint8", "int8", "int16", "int32", "int64")
ARRAYS |= {"empty": np.zeros((0, 3), "f4"), "层.weight": GRID}


@pytest.fixture
def files(library):
    return Files(library)


def tensors_of(arrays):
    return {
        name: paddle.to_tensor(array.view("u2") if array.dtype == BFLOAT16_BITS else array)
        for name, array in arrays.items()
    }


def arrays_of(tensors):
    return {
        name: tensor.numpy().view(BFLOAT16_BITS)
        if tensor.dtype == paddle.bfloat16
        else tensor.numpy()
        for name, tensor in tensors.items()
    }


def saved(path, value, **options):
    paddle.save(value, str(path), **options)
    return path


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_flat_and_nested(files, tmp_path, protocol):
    path, tensors = tmp_path / "a.pdparams", tensors_of(ARRAYS)
    loaded = files.load(saved(path, tensors, protocol=protocol))
    assert list(loaded) == list(ARRAYS)
    assert_same(loaded, ARRAYS)
    nested = {"epoch": 3, "model": tensors, "history": [tensors["count"], np.float32(1)]}
    expected = prefixed("model.", ARRAYS) | {"history.0": ARRAYS["count"]}
    assert_same(files.load(saved(path, nested, protocol=protocol)), expected)
    assert_same(files.load(saved(path, tensors["层.weight"], protocol=protocol)), {"": GRID})


def test_small_files(files, tmp_path):
    tensors = tensors_of(WEIGHTS)
    for protocol in 2, 4:
        path = saved(tmp_path / f"paddle_{protocol}.pdparams", tensors, protocol=protocol)
        check_and_record(files, path)
    nested = {"epoch": 3, "model": tensors}
    check_and_record(files, saved(tmp_path / "paddle_nested.pdparams", nested))


def test_split_arrays(files, tmp_path, monkeypatch):
    """Paddle passes its limit of 1 GiB through `int`, which is the only way to lower it."""
    monkeypatch.setattr(paddle.framework.io_utils, "int", lowered_int, raising=False)
    tensors = tensors_of({"grid": GRID, "count": WEIGHTS["count"]})
    path = saved(tmp_path / "paddle_split.pdparams", tensors, protocol=2)
    assert b"grid@@.2" in path.read_bytes()
    check_and_record(files, path)


def lowered_int(value):
    return 10 if value > 1 << 26 else int(value)


def test_a_raw_tensor(files, tmp_path):
    owner = paddle.to_tensor(GRID)
    raw = owner.value().get_tensor()
    assert_same(files.load(saved(tmp_path / "a.pdparams", {"raw": raw, "epoch": 1})), {"raw": GRID})


def test_a_network_there_and_back(files, tmp_path):
    network = paddle.vision.models.mobilenet_v2(scale=0.25)
    expected = arrays_of(network.state_dict())
    paddle.Model(network).save(str(tmp_path / "a"))
    assert_same(files.load(tmp_path / "a.pdparams"), expected)
    between = files.convert(tmp_path / "a.pdparams", tmp_path / "b.safetensors")
    files.convert(between, tmp_path / "c.pdparams")
    fresh = paddle.vision.models.mobilenet_v2(scale=0.25)
    assert fresh.set_state_dict(paddle.load(str(tmp_path / "c.pdparams"))) == ([], [])
    assert_same(arrays_of(fresh.state_dict()), expected)
    fresh = paddle.vision.models.mobilenet_v2(scale=0.25)
    paddle.Model(fresh).load(str(tmp_path / "c"))
    assert_same(arrays_of(fresh.state_dict()), expected)


def test_what_is_written_loads_in_paddle(files, tmp_path):
    source = saved(tmp_path / "a.pdparams", tensors_of(ARRAYS))
    for path, expected in (source, ARRAYS), (FOLDER / "mindspore.ckpt", WEIGHTS):
        loaded = paddle.load(str(files.convert(path, tmp_path / "b.pdparams")))
        assert_same(arrays_of(loaded), expected)


def test_an_inference_model_is_named(files, tmp_path):
    spec = [paddle.static.InputSpec([None, 2])]
    paddle.jit.save(paddle.nn.Linear(2, 3), str(tmp_path / "a"), input_spec=spec)
    with pytest.raises(Refused, match="is a Paddle inference model"):
        files.load(tmp_path / "a.json")
    with pytest.raises(Refused, match="is the weights of a Paddle inference model"):
        files.load(tmp_path / "a.pdiparams")


def test_samples(files, samples):
    path = samples / "lpips_alex.pdparams"
    assert_same(files.load(path), arrays_of(paddle.load(str(path))))
    path = samples / "chgnet.pdparams"
    expected = paddle.load(str(path), return_numpy=True)["model"]["state_dict"]
    assert_same(files.load(path), prefixed("model.state_dict.", expected))
