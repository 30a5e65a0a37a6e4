"""The small files in tests/data/checkpoints, and the tensors that each must give.

The real frameworks wrote them, in tests/interop/test_*_files.py. With KILN_RECORD=1 those tests
write them again.
"""

import os
import shutil
from pathlib import Path

import numpy as np
from weight_files import assert_same, prefixed, seeded_arrays

FOLDER = Path(__file__).resolve().parents[1] / "data" / "checkpoints"

WEIGHTS = seeded_arrays("float32", "float16", "bfloat16", "float64") | {"count": np.array(7)}
GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS = {"whole": GRID, "part": GRID[1, 1:], "turned": GRID.transpose(2, 0, 1)[1::2]}
TRAINING = prefixed("state_dict.", WEIGHTS | VIEWS) | {"optimizer.state.0.exp_avg": GRID[0, 0]}

EXPECTED = {
    "torch_zip.pth": TRAINING,
    "torch_legacy.pth": TRAINING,
    "torch_tar.pth": VIEWS,
    "paddle_2.pdparams": WEIGHTS,
    "paddle_4.pdparams": WEIGHTS,
    "paddle_nested.pdparams": prefixed("model.", WEIGHTS),
    "paddle_split.pdparams": {"grid": GRID, "count": WEIGHTS["count"]},
    "mindspore.ckpt": WEIGHTS,
    "mindspore_crc.ckpt": WEIGHTS,
    "mindspore_split.ckpt": {"grid": GRID},
}


def check_and_record(files, path):
    assert_same(files.load(path), EXPECTED[path.name])
    if os.environ.get("KILN_RECORD"):
        FOLDER.mkdir(exist_ok=True)
        shutil.copyfile(path, FOLDER / path.name)
