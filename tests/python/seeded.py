"""netkiln's seeded weights in NumPy, written from the rule in docs/networks.md."""

import math
import re

import numpy as np

ZOO_SEED = 1

# The last part of a name, in PyTorch, Paddle and MindSpore.
MEANS = ("running_mean", "_mean", "moving_mean")
VARIANCES = ("running_var", "_variance", "moving_variance")
SHIFTS = ("bias", "beta")

# Few enough elements to stay in the cache; VGG has a tensor of a hundred million.
CHUNK = 1 << 15


def noise(name, shape, seed):
    """Uniform in [-1, 1): SplitMix64, started from the seed and the FNV-1a hash of the name."""
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    result = np.empty(math.prod(shape), np.float32)
    for start in range(0, result.size, CHUNK):
        steps = np.arange(start + 1, min(start + CHUNK, result.size) + 1, dtype=np.uint64)
        bits = np.uint64(state ^ seed) + steps * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        top = ((bits ^ bits >> np.uint64(31)) >> np.uint64(40)).astype(np.int32)
        result[start : start + CHUNK] = top.astype(np.float32) / np.float32(2**23) - np.float32(1)
    return result.reshape(shape)


def gain_of(layer, shapes, gains):
    """`gains` lists (pattern of a layer's name, gain), and the first match wins. It may also be
    a function that makes that list from the shapes."""
    rules = gains(shapes) if callable(gains) else gains
    return next((gain for pattern, gain in rules if re.fullmatch(pattern, layer)), 1)


def center_and_spread(name, shapes, gains, transposed):
    layer, leaf = name.rsplit(".", 1)
    shape = shapes[name]
    if len(shape) == 4:
        is_depthwise_row = shape[0] == 1  # as MindSpore 1.0 stored a depthwise filter on Ascend
        return 0, np.sqrt(6 / math.prod(shape[2:] if is_depthwise_row else shape[1:]))
    if len(shape) == 2:
        return 0, np.sqrt(3 / shape[0 if transposed else 1])
    if leaf in SHIFTS:
        return 0, 0.125
    if leaf in MEANS:
        return 0, 0.25
    if leaf in VARIANCES:
        return 1.125, 0.5
    if not any(f"{layer}.{mean}" in shapes for mean in MEANS):
        return 0.25, 0.125  # a PReLU's slope
    gain = gain_of(layer, shapes, gains)
    return gain, gain / 4


def weights(shapes, seed=ZOO_SEED, gains=(), transposed=False):
    """From a dict of names and shapes, which holds no num_batches_tracked. `transposed` says that
    dense weights are [in, out]."""
    result = {}
    for name, shape in shapes.items():
        center, spread = map(np.float32, center_and_spread(name, shapes, gains, transposed))
        result[name] = noise(name, shape, seed)
        result[name] *= spread
        result[name] += center
    return result


def images(shape):
    """Inputs of about unit variance whose rows and channels differ in brightness."""
    return noise("input", shape, 0) * np.float32(1.5) + noise("level", (*shape[:2], 1, 1), 0)


def error(actual, expected):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()
