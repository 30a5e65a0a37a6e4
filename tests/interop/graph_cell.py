"""Runs MindIR files in MindSpore, in a process of its own, since a bad file can crash it."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path


def run_files(jobs):
    """A job is a path and a list of runs, each a list of input arrays. Gives for each job a list of
    outputs for each run, or else the error as a string."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder) / "jobs", Path(folder) / "results"
        while len(results) < len(jobs):
            asked.write_bytes(pickle.dumps(jobs[len(results) :]))
            answered.write_bytes(b"")
            process = subprocess.run(
                [sys.executable, __file__, asked, answered],
                cwd=folder,
                capture_output=True,
                timeout=1200 + 240 * len(jobs),  # the deepest face networks take minutes
                check=False,
            )
            with answered.open("rb") as stream:
                while stream.peek():
                    results.append(pickle.load(stream))
            if len(results) < len(jobs):
                results.append(f"exit {process.returncode}: {process.stderr[-300:]}")
    return results


def run_file(path, runs):
    (result,) = run_files([(path, runs)])
    assert not isinstance(result, str), result
    return result


def flatten(value):
    if isinstance(value, (tuple, list)):
        return [array for item in value for array in flatten(item)]
    return [value.asnumpy().copy()]


def declare_dynamic_axes(ms, cell, runs):
    """A GraphCell cannot be compiled twice, so it is told of the sizes that will change."""
    examples, varies = [], False
    for arrays in zip(*runs, strict=True):
        axes = zip(*(array.shape for array in arrays), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]
        example = ms.Tensor(arrays[0])
        examples.append(ms.Tensor(shape=shape, dtype=example.dtype) if None in shape else example)
        varies |= None in shape
    if varies:
        cell.set_inputs(*examples)


def serve(asked, answered):
    import mindspore as ms

    ms.set_context(mode=ms.GRAPH_MODE)
    for path, runs in pickle.loads(asked.read_bytes()):
        try:
            cell = ms.nn.GraphCell(ms.load(str(path)))
            declare_dynamic_axes(ms, cell, runs)
            result = [flatten(cell(*map(ms.Tensor, inputs))) for inputs in runs]
        except Exception as error:  # MindSpore's errors share no narrower base
            result = " ".join(str(error).replace("----", "").split())
        with answered.open("ab") as stream:
            pickle.dump(result, stream)


if __name__ == "__main__":
    serve(*map(Path, sys.argv[1:]))
