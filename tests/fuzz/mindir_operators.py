"""A MindIR file for each row of the reader's tables, most of which netkiln itself never writes.

The arguments are guessed from the parameters' names, so some files start out refused.
"""

import re
from pathlib import Path

import numpy as np
from mindir_bytes import constant, graph, message, node, port

SOURCES = Path(__file__).resolve().parents[2] / "src" / "formats" / "mindir"
X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(1, 2, 2, 4)
CHANNELS = np.ones(2, np.float32)
ARGUMENTS = {
    "axis first one dim keep_dims output_num groups depth k step begin_norm_axis": 1,
    "index start exclusive reverse diagonal batch_dims decimals is_training skip_mode": 0,
    "transpose_a transpose_b align_corners half_pixel_centers interpolation_mode padding_mode": 0,
    "format reduce approximate begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask": 0,
    "last other end number alpha min max pad_mode": 2,
    "keep_prob epsilon momentum value on off": np.array(1, np.float32),
    "dtype output_type": 43,
    "shape multiples": (1, 2, 2, 4),
    "perm": (0, 2, 3, 1),
    "begin": (0, 0, 0, 0),
    "strides dilation": (1, 1, 1, 1),
    "kernel_size": (1, 1, 2, 2),
    "size output_size": (3, 3),
    "sizes": (1, 1),
    "paddings": (0, 0, 0, 0, 1, 0, 1, 1),
    "gamma beta mean variance bias": CHANNELS,
    "w": np.ones((2, 2, 1, 1), np.float32),
    "grid": np.zeros((1, 1, 2, 2), np.float32),
    "indices": np.zeros((1, 1, 1, 1), np.int64),
    "condition mask": np.array(True),
}
BY_NAME = {name: value for names, value in ARGUMENTS.items() for name in names.split()}
# Where a guess by name would be wrong.
SPECIAL = {
    "StridedSlice": {"end": (1, 2, 2, 3)},
    "Slice": {"size": (1, 1, -1, 2)},
    "GatherNd": {"indices": np.zeros((1, 2), np.int64)},
    "PReLU": {"w": CHANNELS},
    "Dense": {"w": np.ones((2, 4), np.float32)},
    "LayerNorm": dict.fromkeys(["gamma", "beta"], X[0, 0, 0]) | {"begin_params_axis": 3},
    "LSTM": dict.fromkeys("xhc", X[0, :1, :1, :1]) | {"w": X.ravel()},
}


def rows():
    for path in sorted(SOURCES.glob("read_*.c")):
        text = path.read_text()
        for name, words in re.findall(r'#define (\w+) ("[^"]*")', text):
            text = re.sub(rf"\b{name}\b", words, text)
        for name, words in re.findall(r'\{"(\w+)",\s*((?:"[^"]*"\s*)+),\s*\w+[,}]', text):
            yield name, [word.split("|")[0] for word in words.replace('"', " ").split()]


def files():
    for op, parameters in rows():
        values = BY_NAME | SPECIAL.get(op, {})
        parts = [port("g:x", X)]
        parts += [constant(name, values[name]) for name in parameters if name in values]
        inputs = [name if name in values else "g:x" for name in parameters] or ["g:x"] * 2
        if op == "AddN" or {"tensors", "tuple", "functions"} & set(parameters):
            parts.append(node("pair", "MakeTuple", "g:x", "g:x"))
            inputs = ["pair" if name == "g:x" else name for name in inputs]
        settings = {"hidden_size": 1, "input_size": 1} if op == "LSTM" else {}
        parts.append(node("y", op, *inputs, **settings))
        yield message((1, "0.1.0"), (2, "MindSpore"), (5, "1.1.0"), (7, graph("g", "y", *parts)))
