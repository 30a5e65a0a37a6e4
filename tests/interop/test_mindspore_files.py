"""What save_checkpoint writes is read bit for bit, and load_checkpoint reads our files."""

import os

import numpy as np
import pytest
from saved_files import FOLDER, GRID, WEIGHTS, check_and_record
from weight_files import BFLOAT16_BITS, DTYPES, Files, Refused, assert_same, seeded_arrays

ms = pytest.importorskip("mindspore", reason="needs mindspore as the oracle")

ARRAYS = WEIGHTS | seeded_arrays(*DTYPES.values()) | {"one": np.ones(1, "f4"), "层.weight": GRID}


@pytest.fixture
def files(library):
    return Files(library)


def tensor_of(array):
    if array.dtype == BFLOAT16_BITS:
        return ms.Tensor((array.view("u2").astype("u4") << 16).view("f4"), ms.bfloat16)
    return ms.Tensor(array)


def arrays_of(tensors):
    return {
        name: np.frombuffer(tensor.get_bytes(), BFLOAT16_BITS).reshape(tensor.shape)
        if tensor.dtype == ms.bfloat16
        else tensor.asnumpy()
        for name, tensor in tensors.items()
    }


def storable(arrays, kind):
    """MindSpore passes safetensors through NumPy, where its bfloat16 needs one exact release."""
    return {name: array for name, array in arrays.items() if kind == "ckpt" or name != "bfloat16"}


def saved(path, arrays, **options):
    entries = [{"name": name, "data": tensor_of(array)} for name, array in arrays.items()]
    ms.save_checkpoint(entries, str(path), **options)
    return path


@pytest.mark.parametrize("crc_check", [False, True])
@pytest.mark.parametrize("kind", ["ckpt", "safetensors"])
def test_every_element_type(files, tmp_path, kind, crc_check):
    arrays = storable(ARRAYS, kind)
    path = saved(tmp_path / f"a.{kind}", arrays, format=kind, crc_check=crc_check)
    assert_same(files.load(path), arrays)


def test_small_files(files, tmp_path, monkeypatch):
    extras = {"append_dict": {"note": "naïve"}}
    check_and_record(files, saved(tmp_path / "mindspore.ckpt", WEIGHTS, **extras))
    check_and_record(
        files, saved(tmp_path / "mindspore_crc.ckpt", WEIGHTS, crc_check=True, **extras)
    )

    class FortyBytes(int):
        def __rmul__(self, _):
            return 40

    monkeypatch.setattr(ms.train.serialization, "SLICE_SIZE", FortyBytes())
    path = saved(tmp_path / "mindspore_split.ckpt", {"grid": GRID})
    assert path.read_bytes().count(b"grid") == 3
    check_and_record(files, path)


def test_appended_values(files, tmp_path):
    extras = {"epoch": 3, "lr": 0.5, "done": True, "note": "text"}
    path = saved(tmp_path / "a.ckpt", {"grid": GRID}, append_dict=extras)
    expected = ms.load_checkpoint(str(path))
    assert expected.pop("note") == "text"
    assert_same(files.load(path), arrays_of(expected))


def test_a_network_there_and_back(files, tmp_path):
    def network():
        layers = ms.nn.Conv2d(3, 4, 3), ms.nn.BatchNorm2d(4), ms.nn.Dense(4, 2)
        return ms.nn.SequentialCell(*layers)

    first, second = network(), network()
    ms.save_checkpoint(first, str(tmp_path / "a.ckpt"))
    expected = arrays_of(first.parameters_dict())
    assert_same(files.load(tmp_path / "a.ckpt"), expected)
    path = files.convert(
        files.convert(tmp_path / "a.ckpt", tmp_path / "b.npz"), tmp_path / "c.ckpt"
    )
    assert ms.load_param_into_net(second, ms.load_checkpoint(str(path))) == ([], [])
    assert_same(arrays_of(second.parameters_dict()), expected)


@pytest.mark.parametrize("kind", ["ckpt", "safetensors"])
def test_what_is_written_loads_in_mindspore(files, tmp_path, kind):
    arrays = storable(ARRAYS, kind)
    path = files.convert(saved(tmp_path / "a.ckpt", arrays), tmp_path / f"b.{kind}")
    assert_same(arrays_of(ms.load_checkpoint(str(path), format=kind)), arrays)


def test_a_file_from_paddle_loads_in_mindspore(files, tmp_path):
    path = files.convert(FOLDER / "paddle_4.pdparams", tmp_path / "a.ckpt")
    assert_same(arrays_of(ms.load_checkpoint(str(path))), WEIGHTS)


@pytest.mark.parametrize("mode", ["AES-GCM", "AES-CBC", "SM4-CBC"])
def test_an_encrypted_checkpoint_is_named(files, tmp_path, mode):
    path = saved(tmp_path / "a.ckpt", WEIGHTS, enc_key=b"0123456789ABCDEF", enc_mode=mode)
    with pytest.raises(Refused, match="is an encrypted MindSpore file"):
        files.load(path)


def test_samples(files, samples):
    paths = [path for path in samples.glob("*.ckpt") if "strategy" not in path.name]
    assert paths
    for path in paths:
        assert_same(files.load(path), arrays_of(ms.load_checkpoint(str(path))))


@pytest.mark.skipif(not os.environ.get("KILN_LARGE"), reason="takes 12 GB; set KILN_LARGE=1")
def test_above_two_gigabytes(files, tmp_path):
    arrays = {"big": np.arange(9 << 26, dtype=np.int32).reshape(9, -1), "after": GRID}
    source = saved(tmp_path / "a.ckpt", arrays, crc_check=True)
    assert source.stat().st_size > 1 << 31
    assert_same(files.load(source), arrays)
    path = files.convert(source, tmp_path / "b.ckpt")
    source.unlink()
    assert_same(arrays_of(ms.load_checkpoint(str(path))), arrays)
    path.unlink()
