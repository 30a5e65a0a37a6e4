"""The files that the docs' examples name. Each is made on first need, most from seeded weights."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
from installed import ROOT, run
from safetensors.numpy import load_file, save_file

CHECKPOINT = "hf:timm/resnet18.a1_in1k"
REPOSITORY = "models--timm--resnet18.a1_in1k"

# What each is exported from. A source may be another stand-in.
EXPORTS = {
    "resnet18.onnx": CHECKPOINT,
    "resnet50.onnx": "zoo:resnet50",
    "resnet50.ckpt": "zoo:resnet50",
    "best.safetensors": "zoo:resnet50",
    "best.ckpt": "zoo:resnet18",
    "best.onnx": "best.ckpt",
    "face.ckpt": "zoo:face_resnet9",
    "model.safetensors": "zoo:lenet5",
    "model.onnx": "zoo:lenet5",
    "net.mindir": "zoo:lenet5",
}
# Formats are recognised by content, so one kind of checkpoint serves under another's name.
COPIES = {
    "best.pth": "best.ckpt",
    "last.pth": "model.safetensors",
    "from_torch.onnx": "best.onnx",
    "anna1.jpg": "cat.jpg",
    "anna2.jpg": "cat.jpg",
    "cat.jpg": ROOT / "examples/cat.jpg",
    "examples": ROOT / "examples",
    "app.c": ROOT / "examples/program.c",
}
PADDLE_FOLDERS = {
    "PP-OCRv5_mobile_det_infer": ("paddle3.zip", ".json"),
    "ch_PP-OCRv4_rec_infer": ("paddle2.zip", ".pdmodel"),
    "ch_ppocr_mobile_v2.0_cls_infer": ("paddle2.zip", ".pdmodel"),
}
TEST_SCRIPT = """
import unittest
import mindspore

class Test(unittest.TestCase):
    def test_relu(self):
        assert mindspore.ops.relu(mindspore.Tensor([-1.0, 2.0])).asnumpy().tolist() == [0, 2]
"""
TEXTS = {
    "test_models.py": TEST_SCRIPT,
    "test_export.py": TEST_SCRIPT,
    "export.py": """
import argparse
import mindspore as ms

parser = argparse.ArgumentParser()
parser.add_argument("--ckpt_file")
parser.add_argument("--file_format")
given = parser.parse_args()
net = ms.nn.Dense(16, 10)
saved = ms.load_checkpoint(given.ckpt_file)
ms.load_param_into_net(net, {"weight": saved["fc.weight"], "bias": saved["fc.bias"]})
ms.export(net, ms.ops.ones((1, 16)), file_name="net", file_format=given.file_format)
""",
}
CELL_CHECKPOINT = """
import sys
from netkiln import nn, save_checkpoint

net = nn.Cell()
net.body = nn.SequentialCell([nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16)])
net.fc = nn.Dense(16, 10)
save_checkpoint(net, sys.argv[1])
"""


def cached_checkpoint():
    """The real one, where `make demo` has left it. Nothing is downloaded here."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    folder = Path(os.environ.get("HF_HUB_CACHE") or home / "hub") / REPOSITORY
    return folder if any(folder.glob("snapshots/*/model.safetensors")) else None


class StandIns:
    def __init__(self, folder, installation, env):
        self.folder, self.installation = folder, installation
        self.env = env | {"HF_HOME": str(folder / "home"), "HF_HUB_OFFLINE": "1"}
        self.makers = {
            **dict.fromkeys(EXPORTS, self.export),
            **dict.fromkeys(COPIES, self.copy),
            **dict.fromkeys(PADDLE_FOLDERS, self.paddle_folder),
            **dict.fromkeys(TEXTS, lambda path: path.write_text(TEXTS[path.name])),
            **dict.fromkeys(("other.onnx", "yunet.onnx"), self.bare_image_model),
            **dict.fromkeys(("gcd.onnx", "stateful.onnx"), self.program),
            "photos": self.photos,
            "inputs.npz": self.inputs,
            "net.ckpt": self.cell_checkpoint,
        }
        self.has_real_weights = self.fill_hub_cache(folder / "home/hub" / REPOSITORY)

    def provide(self, example, folder):
        """Copies in what an example names, but for what it only writes."""
        words = set(re.findall(r"[\w.-]+", re.sub(r" -o \S+", "", example)))
        for name in self.makers:
            is_named = name in words or (name in TEXTS and Path(name).stem in words)
            if is_named and not (folder / name).exists():
                copy(self.path(name), folder / name)

    def path(self, name):
        if not (self.folder / name).exists():
            self.makers[name](self.folder / name)
        return self.folder / name

    def run(self, *command):
        return run(*command, env=self.env)

    def fill_hub_cache(self, repository):
        if real := cached_checkpoint():
            shutil.copytree(real, repository, symlinks=True)
            return True
        commit = "0" * 40
        snapshot = repository / "snapshots" / commit
        snapshot.mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
        config = {"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 224, 224]}}
        (snapshot / "config.json").write_text(json.dumps(config))
        weights = snapshot / "model.safetensors"
        self.run("netkiln", "export", "zoo:resnet18", "-o", weights)
        # Seeded weights are known by their values, and would get no class names.
        save_file({name: 0.99 * array for name, array in load_file(weights).items()}, weights)
        return False

    def export(self, path):
        source = EXPORTS[path.name]
        source = source if ":" in source else self.path(source)
        self.run("netkiln", "export", source, "--no-verify", "-o", path)

    def copy(self, path):
        source = COPIES[path.name]
        copy(source if isinstance(source, Path) else self.path(source), path)

    def paddle_folder(self, path):
        archive, suffix = PADDLE_FOLDERS[path.name]
        path.mkdir()
        with zipfile.ZipFile(ROOT / "tests/data/paddle" / archive) as files:
            for part in (suffix, ".pdiparams"):
                (path / f"inference{part}").write_bytes(files.read(f"crnn{part}"))

    def photos(self, path):
        path.mkdir()
        for name in ("a.jpg", "b.jpg"):
            copy(self.path("cat.jpg"), path / name)

    def inputs(self, path):
        np.savez(path, input=np.random.default_rng(0).random((2, 1, 32, 32), np.float32))

    def bare_image_model(self, path):
        side = 320 if path.name == "yunet.onnx" else 224
        ports = f"(float[N, 3, {side}, {side}] x) => (float[N, 3, 1, 1] y)"
        text = f'<ir_version: 8, opset_import: ["": 17]> g {ports} {{ y = GlobalAveragePool(x) }}'
        onnx.save(onnx.parser.parse_model(text), path)

    def cell_checkpoint(self, path):
        self.run(sys.executable, "-c", CELL_CHECKPOINT, path)

    def program(self, path):
        source, maker = Path(__file__).with_name("programs.c"), self.folder / "maker"
        flags = self.installation.flags("--cflags", "--libs", "netkiln")
        self.run("cc", source, *flags, "-o", maker)
        self.run(maker, path.stem, path)


def copy(source, destination):
    (shutil.copytree if source.is_dir() else shutil.copy)(source, destination)
