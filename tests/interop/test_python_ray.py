"""The predictor and its example on a real local Ray."""

import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import netkiln as nk

ROOT = Path(__file__).resolve().parents[2]

# Ray reads these as it is imported. The second keeps it on the loopback address.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
ray = pytest.importorskip("ray", reason="needs netkiln[ray]")

from netkiln.ray import Predictor  # noqa: E402


@pytest.fixture(scope="module")
def cluster():
    # A short name, since the paths of Ray's sockets go below it.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata servers where it is, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        patch.setenv("HOME", home)
        patch.setenv("PYTHONPATH", str(ROOT / "python"))
        options = {"include_dashboard": False, "object_store_memory": 200 << 20, "_temp_dir": home}
        ray.init("local", num_cpus=3, num_gpus=0, **options)
        try:
            assert ray.nodes()[0]["NodeManagerAddress"] == "127.0.0.1"
            yield
        finally:
            ray.shutdown()


@pytest.fixture
def doubler(tmp_path):
    """Its batch is fixed, and divides none of those that it is given."""
    nk.export(lambda x: x * 2, tmp_path / "double.onnx", inputs=np.zeros((3, 2), np.float32))
    return str(tmp_path / "double.onnx")


def test_a_killed_worker_loses_no_row(cluster, doubler, tmp_path):
    loads, killed = tmp_path / "loads", tmp_path / "killed"

    class Doomed(Predictor):
        def __init__(self):
            super().__init__(doubler)
            with loads.open("a") as file:
                file.write(f"{self.model.threads}\n")

        def __call__(self, batch):
            if 20 in batch["id"] and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    rows = [{"id": i, "x": np.float32([i, -i])} for i in range(40)]
    results = (
        ray.data.from_items(rows, override_num_blocks=10)
        .map_batches(Doomed, batch_size=4, num_cpus=2, compute=ray.data.ActorPoolStrategy(size=1))
        .take_all()
    )
    got = sorted((row["id"], *row["output"]) for row in results)
    assert got == [(i, 2 * i, -2 * i) for i in range(40)]
    assert killed.exists()
    assert loads.read_text().split() == ["2", "2"]  # one load for each process, on its two CPUs


def test_a_fraction_of_a_cpu_is_one_thread(cluster, doubler):
    threads = ray.remote(num_cpus=0.5)(lambda: Predictor(doubler).model.threads)
    assert ray.get(threads.remote()) == 1


def test_mistakes_are_not_taken_for_bad_files(doubler):
    with pytest.raises(nk.Error, match=r"needs the columns \['x'\]"):
        Predictor(doubler)({"y": np.zeros(1)})
    with pytest.raises(nk.Error, match="no preprocessing"):
        Predictor(doubler, images="path")({"path": np.array([str(ROOT / "examples/cat.jpg")])})


def test_the_example(cluster, tmp_path, monkeypatch, capsys, netkiln):
    images, model = tmp_path / "images", tmp_path / "model.onnx"
    images.mkdir()
    nk.export("zoo:mobilenet_v2", model, settings={"classes": 8}, verify=False)
    for i in range(3):
        Image.open(ROOT / "examples/cat.jpg").rotate(90 * i).save(images / f"good{i}.png")
    # The first batch has no good picture, and the second has one.
    for name, content in [("a.jpg", b""), ("b.png", b"text"), ("c.jpg", b"\xff\xd8\xff")]:
        (images / name).write_bytes(content)
    arguments = [model, images, tmp_path / "out", "--workers", 2, "--batch", 2]
    monkeypatch.setattr(sys, "argv", ["embed_images.py", *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples/embed_images.py"), run_name="__main__")

    printed = capsys.readouterr()
    assert "Embedded 3 of 6 images" in printed.out
    assert all(f"skipped {images / name}" in printed.err for name in ("a.jpg", "b.png", "c.jpg"))
    rows = ray.data.read_parquet(str(tmp_path / "out")).take_all()
    assert sorted(Path(row["path"]).name for row in rows) == [f"good{i}.png" for i in range(3)]
    for row in rows:
        netkiln("run", model, row["path"], "-o", tmp_path / "one.npz")
        (want,) = np.load(tmp_path / "one.npz").values()
        np.testing.assert_allclose(row["embedding"], want[0], atol=1e-4 * abs(want).max())
