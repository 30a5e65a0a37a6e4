"""Label files, configs and paths as people, editors and other systems leave them."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_models
from onnx import helper
from PIL import Image
from safetensors.numpy import load_file, save_file

NAMES = ["tabby cat", "café, crème", "猫"]
BOM = "\ufeff"


@pytest.fixture
def classify(netkiln, tmp_path):
    """Runs a model of three classes, or of `classes`, with a label file."""
    np.save(tmp_path / "x.npy", np.float32([[3, 2, 1]]))

    def run(contents, name="names.txt", classes=3, expect=0):
        (tmp_path / name).write_bytes(
            contents if isinstance(contents, bytes) else contents.encode()
        )
        tiny_models.unary(tmp_path / "m.onnx", "Identity", [1, classes])
        line = ["run", "m.onnx", "x.npy", "--labels", name, "--json"]
        return netkiln(*line, cwd=tmp_path, expect=expect)

    return run


def labels_of(result):
    ranking = json.loads(result.stdout)["top"][0]
    return [entry["label"] for entry in sorted(ranking, key=lambda entry: entry["index"])]


@pytest.mark.parametrize("classes", [3, "C"])
@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("n.txt", "\n".join(NAMES)),
        ("n.txt", BOM + "\r\n".join(NAMES) + "\r\n"),
        ("n.txt", "\r".join(NAMES) + "\r"),
        ("n.txt", "\n".join(NAMES) + "\n\n \t\r\n\u3000\n"),
        ("n.txt", "".join(f"{BOM} {name}\t\xa0\n" for name in NAMES)),
        ("N.JSON", BOM + "\r\n" + json.dumps(NAMES, indent=1).replace("\n", "\r\n\r\n")),
        ("n.json", json.dumps({i: NAMES[i] for i in (2, 0, 1)})),
        ("config.json", json.dumps({"id2label": dict(enumerate(NAMES)), "model_type": "vit"})),
    ],
)
def test_forms_of_a_label_file(classify, name, contents, classes):
    result = classify(contents, name, classes)
    assert (labels_of(result), result.stderr) == (NAMES, "")


def test_a_blank_line_never_shifts_a_class_silently(classify):
    spaced = "a\r\n\r\nb\r\n\r\nc\r\n"
    assert labels_of(classify(spaced)) == ["a", "b", "c"]
    assert "skipped blank lines, first at line 2" in classify(spaced).stderr
    assert (
        "line 2 is blank, and the model does not say"
        in classify(spaced, classes="C", expect=1).stderr
    )
    assert "2 names for 3 classes, and line 1 is blank" in classify("\nb\nc\n", expect=1).stderr


def test_numbers_in_a_label_file_do_not_pass_for_classes(classify):
    assert classify("0 a\n1 b\n2 c\n").stderr == ""
    assert classify("1\n10\n2\n").stderr == ""
    assert "'1: a' names class 0" in classify("1: a\n2: b\n3: c\n").stderr
    result = classify("0,a\n2,c\n1,b\n")
    assert labels_of(result) == ["0,a", "2,c", "1,b"]
    assert "'2,c' names class 1" in result.stderr


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("n.txt", "background\na\nb\nc\n", "it has 4 names, and the output 'y' is float32[1,3]"),
        ("n.txt", "a,b,c\n", "it has 1 name, and"),
        ("n.txt", "a\nb\nc".encode("utf-16"), "line 1: it is not UTF-8 text; save the file as"),
        ("n.txt", "a\nb\nc".encode("utf-16-le"), "line 1: it holds a zero byte"),
        ("n.txt", "a\r\nb\r\n猫".encode("gbk") + b"\xe7", "line 3: it is not UTF-8"),
        ("n.txt", "", "it is empty"),
        ("n.txt", BOM + "\n\n", "it has 0 names"),
        ("n.json", '{"1": "a", "2": "b", "3": "c"}', "class 0 has no name"),
        ("n.json", '["a", null, "c"]', "class 1 has no name"),
        ("n.json", '["a", "b", "c",]', "line 1"),
    ],
)
def test_a_label_file_that_does_not_fit(classify, name, contents, message):
    result = classify(contents, name, expect=1)
    assert f"{name}: " in result.stderr and message in result.stderr


def test_labels_are_counted_against_a_dynamic_output(classify):
    result = classify("background\na\nb\nc\n", classes="C", expect=1)
    assert "names.txt has 4 names, and the output has 3 classes" in result.stderr
    assert json.loads(result.stdout)["top"] is None


def test_a_models_own_labels_are_not_used_unless_they_fit(netkiln, tmp_path):
    model = onnx.load(tiny_models.unary(tmp_path / "m.onnx", "Identity", [1, 3]))
    helper.set_model_props(model, {"netkiln.labels": '["background", "a", "b", "c"]'})
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.float32([[3, 2, 1]]))
    result = netkiln("run", "m.onnx", "x.npy", "x.npy", "--top=1", cwd=tmp_path)
    assert result.stdout.count("class 0") == 2
    assert result.stderr.count("ignored the model's 4 labels") == 1


@pytest.fixture(scope="module")
def lenet(netkiln, tmp_path_factory):
    path = tmp_path_factory.mktemp("lenet") / "w.safetensors"
    netkiln("export", "zoo:lenet5", "--set=classes=3", "-o", path)
    return path


def as_on_windows(document):
    return (BOM + "\n" + json.dumps(document, indent=1, ensure_ascii=False) + "\n\n").replace(
        "\n", "\r\n"
    )


def inspect(netkiln, source):
    return json.loads(netkiln("inspect", source, "--json").stdout)


@pytest.mark.parametrize("case", [str.lower, str.upper, str.title])
def test_a_sharded_folder_from_windows(netkiln, tmp_path, lenet, case):
    folder = tmp_path / "我的 模型.Final"
    folder.mkdir()
    weights = load_file(lenet)
    places = {name: case(f"分片 {i % 2}.safetensors") for i, name in enumerate(weights)}
    for shard in set(places.values()):
        save_file(
            {name: weights[name] for name in weights if places[name] == shard}, folder / shard
        )
    index = folder / case("model.safetensors.index.json")
    index.write_bytes(as_on_windows({"weight_map": places}).encode())
    config = {"architecture": "lenet5", "num_classes": 3.0, "label_names": NAMES}
    (folder / case("config.json")).write_bytes(as_on_windows(config).encode())
    for source in (folder, index):
        report = inspect(netkiln, source)
        assert (report["path"], report["arch"], report["label_count"]) == (str(index), "lenet5", 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_classes": "3"}, "`num_classes` must be a whole number, without quotes"),
        ({"num_classes": 3.5}, "`num_classes` must be a whole number"),
        ({"num_classes": 1e300}, "`num_classes`"),
        ({"pretrained_cfg": "default"}, "`pretrained_cfg` must be an object"),
    ],
)
def test_a_config_that_cannot_be_followed(netkiln, tmp_path, lenet, changes, message):
    shutil.copy(lenet, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "lenet5"} | changes))
    assert message in netkiln("inspect", tmp_path, expect=1).stderr


def test_a_folders_usual_names_in_any_case(netkiln, tmp_path, lenet):
    for name in ("best.SafeTensors", "OPTIMIZER.PT", "best.PDOPT"):
        shutil.copy(lenet, tmp_path / name)
    for name in ("best.SafeTensors", "MODEL.SAFETENSORS", "model.safetensors"):
        shutil.copy(lenet, tmp_path / name)
        assert inspect(netkiln, tmp_path)["path"] == str(tmp_path / name)


@pytest.mark.parametrize("graph", ["PDMODEL", "JSON"])
def test_a_paddle_model_in_capitals_finds_its_weights(netkiln, tmp_path, graph):
    samples = Path(__file__).parents[1] / "data" / "paddle"
    for extension in (graph, "PDIPARAMS"):
        shutil.copy(samples / f"sample.{extension.lower()}", tmp_path / f"MODEL.{extension}")
    for source in (tmp_path, *tmp_path.iterdir()):
        report = inspect(netkiln, source)
        assert (report["path"], report["runnable"]) == (str(tmp_path / f"MODEL.{graph}"), True)


def test_a_transformers_folder_gets_no_guessed_preprocessing(netkiln, tmp_path):
    nodes = [
        helper.make_node("GlobalAveragePool", ["pixel_values"], ["means"]),
        helper.make_node("Flatten", ["means"], ["logits"]),
    ]
    pixels = tiny_models.port("pixel_values", ["batch_size", "num_channels", "height", "width"])
    tiny_models.save(tmp_path / "model.onnx", nodes, [pixels], [tiny_models.port("logits", None)])
    config = {"architectures": ["ViTForImageClassification"], "id2label": dict(enumerate(NAMES))}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": [0.5, 0.5, 0.5]}')
    Image.new("RGB", (9, 9), "blue").save(tmp_path / "a.png")
    refusal = netkiln("run", ".", "a.png", cwd=tmp_path, expect=1).stderr
    for word in ("--mean", "--std", "--size", "--resize", "preprocessor_config.json"):
        assert word in refusal
    stated = ["--mean=0.5", "--std=0.5", "--size=8", "--labels=config.json", "--top=1"]
    assert f"{NAMES[2]} (2)" in netkiln("run", ".", "a.png", *stated, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    "extension", ["ONNX", "MindIR", "AIR", "SafeTensors", "CKPT", "PdParams", "NPZ"]
)
def test_every_format_under_a_chinese_name_with_spaces(netkiln, tmp_path, lenet, extension):
    photos, target = tmp_path / "照片 一.JPG", tmp_path / f"新 模型.{extension}"
    photos.mkdir()
    for name in ("猫 1.PNG", "猫 2.Jpeg"):
        Image.new("L", (32, 32), 90).save(photos / name)
    line = ["export", lenet, "-o", target, "--batch=1", "--json"]
    report = json.loads(netkiln(*line, env={"KILN_SPLIT_BYTES": 1000}).stdout)
    assert (report["path"].startswith(str(target.with_suffix(""))), report["format"]) == (
        True,
        extension.lower(),
    )
    for source, out in ((lenet, "结果 1.NPZ"), (report["path"], "结果 2.Npz")):
        result = netkiln("run", source, photos, "-o", tmp_path / out, env={"LC_ALL": "C"})
        assert f"{photos}/猫 2.Jpeg\n" in result.stdout
    first, second = (np.load(tmp_path / out)["logits"] for out in ("结果 1.NPZ", "结果 2.Npz"))
    np.testing.assert_allclose(second, first, atol=1e-5)
