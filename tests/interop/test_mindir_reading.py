"""What MindSpore exports gives its results here, as ONNX in ONNX Runtime, and written back again.

KILN_RECORD=1 also keeps the files that tests/python/test_mindir.py reads.
"""

import os
import shutil

import graph_cell
import mindir_support
import pytest
from mindir_support import check_outputs, runs_of

import netkiln as nk

ms = pytest.importorskip("mindspore", reason="needs mindspore as the oracle")
programs = pytest.importorskip("definitions.mindspore_programs")

KEPT = ["Classifier", "Recurrent", "AssignInWhile", "Closures"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported")
    for name in programs.CASES:
        programs.export(name, path / name)
    for name in KEPT if os.environ.get("KILN_RECORD") else []:
        for suffix in (".mindir", ".npz"):
            target = mindir_support.RECORDED / f"{name}_{programs.release()}{suffix}"
            shutil.copyfile(path / f"{name}{suffix}", target)
    return path


@pytest.mark.parametrize("name", programs.CASES)
def test_it_matches_here_and_as_onnx(netkiln, folder, name):
    path = folder / f"{name}.mindir"
    for mode in ("fast", "reference"):
        mindir_support.check_in_netkiln(path, runs_of(path), mode)
    netkiln("export", path, "-o", folder / f"{name}.onnx", "--no-verify")
    mindir_support.check_in_onnx_runtime(folder / f"{name}.onnx", runs_of(path))


def test_each_matches_in_mindspore_once_written_again(netkiln, folder):
    jobs = []
    for name in programs.CASES:
        netkiln(
            "export", folder / f"{name}.mindir", "-o", folder / f"{name}2.mindir", "--no-verify"
        )
        jobs.append((folder / f"{name}2.mindir", [run[0] for run in runs_of(folder / name)]))
    for name, results in zip(programs.CASES, graph_cell.run_files(jobs), strict=True):
        assert not isinstance(results, str), f"{name}: {results}"
        for actual, (_, expected) in zip(results, runs_of(folder / name), strict=True):
            check_outputs(actual, expected, name)


def test_a_split_export(tmp_path, monkeypatch):
    monkeypatch.setattr(ms.train.serialization, "TOTAL_SAVE", 0)
    programs.export("Classifier", tmp_path / "net")
    assert (tmp_path / "net_variables" / "data_0").is_file()
    mindir_support.check_in_netkiln(tmp_path / "net_graph.mindir", runs_of(tmp_path / "net"))


def test_a_network_in_training_mode_is_refused(netkiln, tmp_path):
    cell = ms.nn.BatchNorm2d(3).set_train()
    x = ms.Tensor(programs.noise(2, 3, 4, 4))
    ms.export(cell, x, file_name=str(tmp_path / "net"), file_format="MINDIR")
    result = netkiln("export", tmp_path / "net.mindir", "-o", tmp_path / "net.onnx", expect=1)
    assert "set_train(False)" in result.stderr


def test_samples_match_mindspore(samples):
    """All that 2.10 can still run, which tbnet_1.10.0 is not among."""
    names = ["lstm_1.6.1", "fada_lenet_1.10.1", "lenet_2.0.0a0", "relu_1.5.0rc1"]
    jobs = []
    for path in (samples / f"{name}.mindir" for name in names):
        jobs.append((path, [[programs.noise(*port.shape) for port in nk.load(path).inputs]]))
    for (path, runs), results in zip(jobs, graph_cell.run_files(jobs), strict=True):
        assert not isinstance(results, str), f"{path.name}: {results}"
        mindir_support.check_in_netkiln(path, zip(runs, results, strict=True))
