"""From a training checkpoint to its weights: containers, averages, optimiser state, the user's
edits, and conversion of weights that fit no network."""

import json
import pickle

import numpy as np
import pytest
import seeded
import tiny_models
from mock_hub import REPO, MockHub, Reply
from safetensors.numpy import load_file, save, save_file

SHAPES = {"conv.weight": (2, 1, 3, 3), "bn.running_mean": (2,), "fc.weight": (2, 2)}
PLAIN = {name: seeded.noise(name, shape, 1) for name, shape in SHAPES.items()}
EMA = {name: seeded.noise(name, shape, 2) for name, shape in SHAPES.items()}
ONE = np.ones(1, np.float32)
LENET = {
    "conv1.weight": (6, 1, 5, 5),
    "conv2.weight": (16, 6, 5, 5),
    "fc1.weight": (120, 400),
    "fc1.bias": (120,),
    "fc2.weight": (84, 120),
    "fc2.bias": (84,),
    "fc3.weight": (10, 84),
    "fc3.bias": (10,),
}


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def same(actual, expected):
    return actual.keys() == expected.keys() and all(
        actual[name].dtype == tensor.dtype and np.array_equal(actual[name], tensor)
        for name, tensor in expected.items()
    )


def inspect(netkiln, *arguments, **options):
    return json.loads(netkiln("inspect", *arguments, "--json", **options).stdout)


@pytest.fixture(scope="module")
def lenet():
    return seeded.weights(LENET, seed=2)


@pytest.fixture
def convert(netkiln, tmp_path):
    """Gives the exported tensors, or None after a failure, and the messages."""

    def export(tensors, *options, expect=0):
        source, target = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
        save_file(tensors, source)
        target.unlink(missing_ok=True)
        result = netkiln("export", source, "-o", target, *options, expect=expect)
        assert target.exists() == (expect == 0)
        return load_file(target) if expect == 0 else None, result.stderr

    return export


@pytest.mark.parametrize(
    ("prefix", "others"),
    [
        ("state_dict.module.", {"optimizer.state.0.exp_avg": ONE, "meta.class_counts": ONE}),
        ("model_state_dict.", {"optimizer_state_dict.state.3.step": ONE, "loss": ONE}),
        ("model.", {"optimizer.state.0.momentum_buffer": ONE, "best_acc1": ONE, "epoch": ONE}),
        ("state_dict.model._orig_mod.", {"optimizer_states.0.state.0.exp_avg_sq": ONE}),
        ("", under("moments.", PLAIN) | {"global_step": ONE, "learning_rate": np.ones(9)}),
        ("network.", under("moment1.network.", PLAIN) | {"scale_sense": ONE, "step_num": ONE}),
        ("", under("accum.", PLAIN) | {"learning_rate_group_0": ONE}),
        ("", {"conv2d_0.w_0_velocity_0": ONE, "linear_0.b_0_beta1_pow_acc_0": ONE}),
    ],
)
def test_only_the_weights_are_kept(convert, prefix, others):
    weights, notes = convert(under(prefix, PLAIN) | others)
    assert same(weights, PLAIN)
    dropped = [int(line.split()[3]) for line in notes.splitlines() if " dropped " in line]
    assert sum(dropped) == len(others)


@pytest.mark.parametrize(
    "tensors",
    [
        under("model.", PLAIN) | {"head.weight": ONE},
        PLAIN | {"ema.gate.weight": ONE, "ema.gate.bias": ONE},
        PLAIN | under("linear.", PLAIN),
        PLAIN | {"momentum": np.ones(4), "decoder.step": ONE, "opt.weight": ONE},
        under("generator.state_dict.", PLAIN) | under("critic.state_dict.", EMA),
        under("encoder.", {name: tensor.astype(np.float16) for name, tensor in PLAIN.items()}),
    ],
)
def test_weights_that_only_look_like_wrapping_are_kept(convert, tensors):
    assert same(convert(tensors)[0], tensors)


@pytest.mark.parametrize(
    ("plain", "ema"),
    [
        ("state_dict.", "state_dict_ema."),
        ("model.", "model_ema.module."),
        ("state_dict.model.", "state_dict.model_ema.module."),
        ("module.", "ema.state_dict."),
        ("", "ema."),
    ],
)
def test_averaged_or_plain_weights(convert, plain, ema):
    both = under(plain, PLAIN) | under(ema, EMA) | {ema + "n_averaged": np.array(7)}
    weights, notes = convert(both)
    assert same(weights, EMA) and "--weights plain" in notes
    assert same(convert(both, "--weights=ema")[0], EMA)
    weights, notes = convert(both, "--weights=plain")
    assert same(weights, PLAIN) and "dropped the EMA ones" in notes


def test_an_average_without_statistics_borrows_them(convert):
    averaged = {name: EMA[name] for name in ("conv.weight", "fc.weight")}
    weights, notes = convert(PLAIN | under("ema.", averaged))
    assert same(weights, PLAIN | averaged) and "for 2 of 3 tensors" in notes


def test_weights_that_are_asked_for_must_be_there(convert):
    assert "holds none" in convert(PLAIN, "--weights=ema", expect=1)[1]
    assert "only EMA" in convert(under("model_ema.", EMA), "--weights=plain", expect=1)[1]
    assert same(convert(under("model_ema.", EMA))[0], EMA)
    listed = under("state_dict.", PLAIN) | {"ema.shadow_params.0": EMA["conv.weight"]}
    weights, notes = convert(listed)
    assert same(weights, PLAIN) and "averages" in notes
    assert "match the weights by name" in convert(listed, "--weights=ema", expect=1)[1]
    assert "ema or plain" in convert(PLAIN, "--weights=best", expect=2)[1]


def test_wrappers_inside_names(convert):
    names = ["features.module.0.weight", "head._orig_mod.fc.bias", "block.module.weight"]
    weights, _ = convert(dict.fromkeys(names, ONE))
    assert set(weights) == {"features.0.weight", "head.fc.bias", "block.module.weight"}


@pytest.mark.parametrize("wrapper", ["", "state_dict.module."])
def test_edits(convert, wrapper):
    names = ["body.a.w", "layer1.w", "layer10.w", "old.w", "teacher_fc.w", "gain"]
    edits = ["--strip-prefix=body", "--drop-prefix=layer1", "--drop-prefix=teacher_"]
    edits += ["--rename=old.=new.0", "--rename=gain=norm.gain"]
    weights, notes = convert(dict.fromkeys((wrapper + name for name in names), ONE), *edits)
    assert set(weights) == {"a.w", "layer10.w", "new.0.w", "norm.gain"}
    assert notes.count("as asked") == len(edits)


def test_edits_that_cannot_be_made(netkiln, tmp_path, convert):
    assert "'cnov' matches no weight" in convert(PLAIN, "--drop-prefix=cnov", expect=2)[1]
    assert "OLD=NEW" in convert(PLAIN, "--rename=conv", expect=2)[1]
    assert "would be named 'fc.weight'" in convert(PLAIN, "--rename=conv=fc", expect=1)[1]
    assert "do not fit resnet18" in convert(PLAIN, "--arch=resnet18", expect=1)[1]
    assert "holds no tensors" in convert({"moments.w": ONE}, expect=1)[1]
    graph = tiny_models.unary(tmp_path / "relu.onnx", "Relu", [2])
    for source in (graph, "zoo:lenet5"):
        assert "not a checkpoint" in netkiln("inspect", source, "--rename=a=b", expect=2).stderr
    for source in (graph, tmp_path / "in.safetensors"):
        assert "no network 'bogus'" in netkiln("inspect", source, "--arch=bogus", expect=2).stderr


def test_conversion_through_every_format(netkiln, tmp_path):
    tensors = PLAIN | {"count": np.array(3), "half": np.ones((2, 3), np.float16)}
    path = tmp_path / "start.pdparams"
    path.write_bytes(pickle.dumps({"epoch": 4, "model": {"state_dict": tensors}}, protocol=4))
    for name in ("a.ckpt", "b.pdparams", "c.NPZ", "d.safetensors"):
        report = json.loads(netkiln("export", path, "-o", tmp_path / name, "--json").stdout)
        assert (report["verified"], report["tensor_count"]) == (True, len(tensors))
        path = tmp_path / name
    assert same(load_file(path), tensors)
    assert "holds no graph" in netkiln("export", path, "-o", tmp_path / "e.onnx", expect=1).stderr


def test_a_prefix_never_hides_an_unfilled_weight(netkiln, tmp_path, lenet):
    source, target = tmp_path / "in.safetensors", tmp_path / "out.onnx"
    wrapped = under("state_dict.any.thing.", lenet)
    save_file(wrapped, source)
    assert "stripped the prefix 'any.thing.'" in netkiln("export", source, "-o", target).stderr
    assert {tensor["name"] for tensor in inspect(netkiln, source)["tensors"]} == set(wrapped)
    target.unlink()
    del wrapped["state_dict.any.thing.fc2.bias"]
    save_file(wrapped, source)
    assert "1 missing: fc2.bias" in netkiln("export", source, "-o", target, expect=1).stderr
    assert not target.exists()


def test_a_network_beside_its_training_head_is_pointed_out(netkiln, tmp_path, lenet):
    source = tmp_path / "in.safetensors"
    save_file(under("net.backbone.", lenet) | {"net.margin.weight": ONE}, source)
    assert "under 'net.backbone.' are lenet5" in inspect(netkiln, source)["problem"]
    assert inspect(netkiln, source, "--drop-prefix=margin")["arch"] == "lenet5"


def test_names_and_shapes_outrank_the_format(netkiln, tmp_path, lenet):
    save_file(lenet, tmp_path / "in.safetensors")
    netkiln("export", tmp_path / "in.safetensors", "-o", tmp_path / "out.pdparams")
    assert inspect(netkiln, tmp_path / "out.pdparams")["origin"] == "mindspore"
    netkiln("compare", tmp_path / "in.safetensors", tmp_path / "out.pdparams", "--tolerance=0")


def test_the_format_orients_a_square_dense_weight(netkiln, tmp_path):
    """A MobileNetV2 head with 1280 classes has the same names and shapes in Paddle and PyTorch."""
    weight, bias = seeded.noise("w", (1280, 1280), 1), seeded.noise("b", (1280,), 1)
    head = {"classifier.1.weight": weight, "classifier.1.bias": bias}
    x = seeded.images((1, 1280, 7, 7))
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "head.pdparams").write_bytes(pickle.dumps(head, protocol=4))
    save_file(head, tmp_path / "head.safetensors")

    for name, matrix, said in [
        ("head.pdparams", weight, "assumed origin paddle from the file's format; torchvision"),
        ("head.safetensors", weight.T, "assumed origin torchvision; paddle"),
    ]:
        arguments = [tmp_path / name, tmp_path / "x.npy", "-o", tmp_path / "y.npz"]
        assert said in netkiln("run", *arguments, "--set=part=head").stderr
        expected = x.mean((2, 3), np.float64) @ matrix + bias
        assert seeded.error(np.load(tmp_path / "y.npz")["logits"], expected) < 1e-4
    arguments = [tmp_path / "head.pdparams", "-o", tmp_path / "moved.npz", "--set=part=head"]
    assert "open it with --set origin=paddle" in netkiln("export", *arguments).stderr


def test_a_config_that_only_names_the_network_leaves_the_origin_open(netkiln, tmp_path, lenet):
    save_file(lenet, tmp_path / "best.safetensors")
    (tmp_path / "config.json").write_text('{"architecture": "lenet5"}')
    assert inspect(netkiln, tmp_path)["origin"] == "mindspore"


@pytest.mark.parametrize(
    ("name", "count", "note"),
    [
        ("lenet_1.1.1_ascend.ckpt", 8, "dropped 13 tensors of optimiser"),
        ("mlp_adam.ckpt", 6, "dropped 16 tensors of optimiser"),
        ("lstm_prefixed.ckpt", 12, "stripped the prefix 'network.network.'"),
        ("chgnet.pdparams", 136, "from 'model.state_dict'"),
        ("yunet_n.pth", 208, "dropped 154 tensors of optimiser"),
    ],
)
def test_real_training_checkpoints(netkiln, samples, tmp_path, name, count, note):
    assert note in netkiln("export", samples / name, "-o", tmp_path / "out.npz").stderr
    assert len(np.load(tmp_path / "out.npz").files) == count


def sharded(weights, stem):
    shards = {f"{stem}-{i + 1}.safetensors": list(weights)[i::2] for i in range(2)}
    files = {shard: save({n: weights[n] for n in names}) for shard, names in shards.items()}
    index = {"weight_map": {n: shard for shard, names in shards.items() for n in names}}
    return files | {f"{stem}.safetensors.index.json": json.dumps(index).encode()}


def layouts(weights):
    """Folders or repositories, each by the file that stands for it."""
    pickled = pickle.dumps(weights, protocol=4)
    return {
        "model.safetensors.index.json": sharded(weights, "model"),
        "other.safetensors.index.json": sharded(weights, "other"),
        "pytorch_model.bin": {"pytorch_model.bin": save(weights), "last.pt": pickled},
        "best.pdparams": {"best.pdparams": pickled, "best.pdopt": pickled, "README.md": b"#"},
    }


def test_what_a_folder_stands_for(netkiln, tmp_path, lenet):
    for index, (name, files) in enumerate(layouts(lenet).items()):
        folder = tmp_path / str(index)
        folder.mkdir()
        for file, data in files.items():
            (folder / file).write_bytes(data)
        report = inspect(netkiln, folder)
        assert (report["path"], report["arch"]) == (str(folder / name), "lenet5")


def test_what_a_repository_stands_for(netkiln, tmp_path, lenet):
    hub = MockHub()
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path}
    offline = env | {"HF_HUB_OFFLINE": 1}

    def push(files):
        commit = hub.push(files)
        listing = json.dumps({"siblings": [{"rfilename": name} for name in files]}).encode()
        suffix = f"/api/models/{REPO}/revision/{commit}"
        hub.fault("hub", "GET", lambda _: Reply(200, body=listing), suffix=suffix)

    try:
        for name, files in layouts(lenet).items():
            push(files)
            for settings in (env, offline):
                report = inspect(netkiln, f"hf:{REPO}", env=settings)
                assert report["path"].endswith(name) and report["arch"] == "lenet5"
        push({"a.ckpt": b"1", "b.pth": b"2"})
        assert "a.ckpt, b.pth" in netkiln("inspect", f"hf:{REPO}", env=env, expect=1).stderr
        files = sharded(lenet, "model")
        del files["model-2.safetensors"]
        push(files)
        assert "model-2.safetensors" in netkiln("inspect", f"hf:{REPO}", env=env, expect=1).stderr
        assert inspect(netkiln, f"hf:{REPO}", env=offline)["path"].endswith("best.pdparams")
    finally:
        hub.close()
