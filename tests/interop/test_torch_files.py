"""What torch.save writes is read bit for bit."""

import argparse
import collections
import contextlib
import io
import pickle
import struct
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from saved_files import GRID, VIEWS, WEIGHTS, check_and_record
from weight_files import (
    BFLOAT16_BITS,
    DTYPES,
    Files,
    Refused,
    assert_same,
    prefixed,
    seeded_arrays,
    written,
)

torch = pytest.importorskip("torch", reason="needs torch as the oracle")
torchvision = pytest.importorskip("torchvision", reason="needs torchvision as the oracle")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
def files(library):
    return Files(library)


@pytest.fixture(params=["zip", "legacy"])
def save(request, tmp_path):
    def save(value, **options):
        path = tmp_path / f"torch_{request.param}.pth"
        torch.save(value, path, _use_new_zipfile_serialization=request.param == "zip", **options)
        return path

    save.container = request.param
    return save


def tensors_of(arrays):
    return {
        name: torch.from_numpy(array.view("i2").copy()).view(torch.bfloat16)
        if array.dtype == BFLOAT16_BITS
        else torch.from_numpy(array.copy())
        for name, array in arrays.items()
    }


def arrays_of(tensors):
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def views():
    grid = torch.from_numpy(GRID.copy())
    return {"whole": grid, "part": grid[1, 1:], "turned": grid.permute(2, 0, 1)[1::2]}


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_every_element_type(files, save, protocol):
    arrays = seeded_arrays(*DTYPES.values(), "bfloat16")
    arrays |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3), "f4"), "层.weight": GRID}
    loaded = files.load(save(tensors_of(arrays), pickle_protocol=protocol))
    assert list(loaded) == list(arrays)
    assert_same(loaded, arrays)


def test_a_small_training_checkpoint(files, save):
    checkpoint = {
        "epoch": 3,
        "args": argparse.Namespace(lr=0.1, device=torch.device("cpu")),
        "state_dict": collections.OrderedDict(tensors_of(WEIGHTS) | views()),
        "optimizer": {"state": {0: {"exp_avg": torch.arange(4.0)}}, "param_groups": [{"lr": 0.1}]},
    }
    check_and_record(files, save(checkpoint))


def test_views(files, save):
    base = torch.randn(4, 6, 5, 3)
    tensors = {
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "transposed": base[2, 1].T,
        "square": base[0, :3, 0].T,
        "stepped": base[1:, ::2, 2:4],
        "expanded": base[3, 5, 4].expand(7, 2, 3),
        "diagonal": base.diagonal(1, 1, 2),
        "windows": base.flatten().unfold(0, 5, 2),
        "last": base[3, 5, 4, 2],
        "nothing": base[4:],
        "tied": base,
        "tied again": base,
    }
    assert_same(files.load(save(tensors)), arrays_of(tensors))


class Subclass(torch.Tensor):
    pass


def test_parameters_and_subclasses(files, save):
    tensors = {
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "parameter with attributes": torch.nn.Parameter(torch.randn(3)),
        "tensor with attributes": torch.randn(3),
        "subclass": torch.randn(3).as_subclass(Subclass),
    }
    tensors["parameter with attributes"].tag = tensors["tensor with attributes"].tag = "a"
    assert_same(files.load(save(tensors)), arrays_of(tensors))


def test_tensors_of_devices_without_storages(files, save):
    class OnDevice:
        def __init__(self, kind, data):
            self.rebuild = getattr(torch._utils, f"_rebuild_device_tensor_from_{kind}")
            self.data = data

        def __reduce__(self):
            return self.rebuild, (self.data, torch.float32, "cpu", False)

    path = save({"a": OnDevice("numpy", GRID), "b": OnDevice("cpu_tensor", torch.randn(3))})
    assert_same(files.load(path), arrays_of(torch.load(path, weights_only=False)))


def test_a_network_with_its_optimiser(files, save):
    model = torchvision.models.mobilenet_v3_small()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 3, 32, 32)).sum().backward()
    optimizer.step()
    weights = model.state_dict()
    checkpoint = {"model": weights, "ema": weights, "optimizer": optimizer.state_dict()}
    expected = prefixed("model.", weights) | prefixed("ema.", weights)
    for index, state in checkpoint["optimizer"]["state"].items():
        expected |= prefixed(f"optimizer.state.{index}.", state)
    checkpoint |= {"metric": np.float64(0.5), "classes": np.array(["cat"]), "mean": GRID}
    assert_same(files.load(save(checkpoint)), arrays_of(expected) | {"mean": GRID})


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_whole_module_gives_its_state_dict(files, save, protocol):
    model = torchvision.models.mobilenet_v3_small()
    model.register_buffer("scratch", torch.ones(2), persistent=False)
    model.alias = model.classifier
    model.plain_attribute = torch.ones(2)
    loaded = files.load(save(torch.nn.DataParallel(model), pickle_protocol=protocol))
    assert list(loaded) == list(prefixed("module.", model.state_dict()))
    assert_same(loaded, prefixed("module.", arrays_of(model.state_dict())))


def test_a_lone_tensor_and_a_list(files, save):
    assert_same(files.load(save(torch.from_numpy(GRID))), {"": GRID})
    assert_same(files.load(save([torch.from_numpy(GRID), None] * 2)), {"0": GRID, "2": GRID})


def test_variants_of_the_archive(files, tmp_path, monkeypatch):
    path = tmp_path / "a.bin"
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(views(), path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(files.load(path), VIEWS)

    torch.save(views(), path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "b", "w", 8) as packed:
        for name in sorted(source.namelist()):
            packed.writestr(name, source.read(name))
    assert_same(files.load(tmp_path / "b"), VIEWS)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "byteorder", "big")
        torch.save(views(), path)
    swapped = arrays_of(torch.load(path))
    assert swapped["part"].tobytes() == VIEWS["part"].byteswap().tobytes()
    assert_same(files.load(path), swapped)


def test_the_tar_archive(files, tmp_path):
    """No release that runs today writes it, so it is made here, and torch.load vouches for it."""

    def dumps(value):
        stream = io.BytesIO()
        pickler = pickle.Pickler(stream, 2)
        pickler.persistent_id = lambda item: str(item.real) if type(item) is Key else None
        pickler.dump(value)
        return stream.getvalue()

    def view(key, storage, shape, strides, offset):
        numbers = struct.pack(f"<{2 * len(shape) + 2}q", len(shape), *shape, *strides, offset)
        return dumps((key, storage, None)) + numbers

    class Key(int):
        pass

    class OldParameter:
        def __reduce__(self):
            return torch.nn.Parameter, (), (Key(13), None, None, False, False)

    members = {
        "sys_info": dumps({"protocol_version": 1000, "little_endian": True}),
        "pickle": dumps(
            collections.OrderedDict(whole=Key(11), part=Key(12), turned=OldParameter())
        ),
        "tensors": dumps(3)
        + view(11, 1, (2, 3, 4), (12, 4, 1), 0)
        + view(12, 2, (2, 4), (4, 1), 4)
        + view(13, 1, (2, 2, 3), (2, 12, 4), 1),
        "storages": dumps(1)
        + dumps((1, "cpu", torch.FloatStorage))
        + struct.pack("<q", GRID.size)
        + GRID.tobytes()
        + dumps([(2, 1, 12, 12)]),
    }
    path = tmp_path / "torch_tar.pth"
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5 if name == "sys_info" else 0
            archive.addfile(member, io.BytesIO(data))
    assert_same(arrays_of(torch.load(path, weights_only=False)), VIEWS)
    check_and_record(files, path)


@pytest.mark.parametrize("safe", [True, False])
def test_shards_from_huggingface_hub(files, tmp_path, safe):
    hub = pytest.importorskip("huggingface_hub", reason="needs huggingface_hub as the oracle")
    weights = torchvision.models.squeezenet1_1().state_dict()
    hub.save_torch_state_dict(weights, tmp_path, max_shard_size="1MB", safe_serialization=safe)
    (index,) = tmp_path.glob("*.index.json")
    assert_same(files.load(index), arrays_of(weights))


def test_what_is_written_loads_in_torch(files, save, tmp_path):
    import safetensors.torch

    tensors = tensors_of(WEIGHTS) | views()
    loaded = safetensors.torch.load_file(files.convert(save(tensors), tmp_path / "a.safetensors"))
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)


UNSUPPORTED = {
    "complex64": lambda: torch.ones(2, dtype=torch.complex64),
    "float8_e4m3fn": lambda: torch.ones(2).to(torch.float8_e4m3fn),
    "sparse": lambda: torch.eye(2).to_sparse(),
    "quantised": lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    "without data": lambda: torch.ones(2, device="meta"),
    "negates": lambda: torch.ones(2)._neg_view(),
    "repeat their stored elements": lambda: torch.ones(1).expand(1 << 39),
}


@pytest.mark.parametrize("message", UNSUPPORTED)
def test_other_tensors_are_refused_by_name(files, save, message):
    with pytest.raises(Refused, match=rf"tensor 'model\.w': .*{message}"):
        files.load(save({"model": {"w": UNSUPPORTED[message]()}}))


def test_other_files_of_torch_are_named(files, tmp_path):
    for model in torch.nn.Linear(2, 3), torch.nn.ReLU():
        torch.jit.trace(model, torch.ones(2)).save(tmp_path / "a.pt")
        with pytest.raises(Refused, match="is a TorchScript archive"):
            files.load(tmp_path / "a.pt")
    program = torch.export.export(torch.nn.Linear(2, 3), (torch.ones(2),))
    torch.export.save(program, tmp_path / "a.pt2")
    with pytest.raises(Refused, match=r"is a torch\.export archive"):
        files.load(tmp_path / "a.pt2")
    with pytest.raises(Refused, match=r"saved with pickle\.dump"):
        files.load(written(tmp_path / "a.pkl", pickle.dumps(views())))


def test_samples(files, samples):
    def flatten(value, prefix=""):
        if isinstance(value, torch.Tensor):
            yield prefix[:-1], value.numpy()
        with contextlib.suppress(AttributeError):
            for key, item in value.items():
                yield from flatten(item, f"{prefix}{key}.")

    paths = [*samples.glob("*.pt"), *samples.glob("*.pth")]
    assert paths
    for path in paths:
        assert_same(files.load(path), dict(flatten(torch.load(path, "cpu", weights_only=True))))
