"""netkiln's seeded weights in NumPy, written from the rule in docs/networks.md."""

import re

import numpy as np

ZOO_SEED = 1

# The batch norms whose scale is not near 1: those that end a residual branch, then those that no
# activation follows.
MOBILENET_STAGE_STARTS = "1|2|4|7|11|14|17"
GAINS = [
    (r"layer\d\.\d+\.LAST", 0.125),
    (r"layer\d\.0\.downsample\.1", 0.75),
    (r"blocks\.0\.0\.bn2|blocks\.\d\.0\.bn3", 0.75),
    (r"blocks\.\d\.\d\.bn3", 0.125),
    (rf"features\.1\.conv\.2|features\.({MOBILENET_STAGE_STARTS})\.conv\.3", 0.75),
    (r"features\.\d+\.conv\.3", 0.125),
]


def noise(name, shape, seed):
    """Uniform in [-1, 1): SplitMix64, started from the seed and the FNV-1a hash of the name."""
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    steps = np.arange(1, np.prod(shape) + 1, dtype=np.uint64)
    bits = np.uint64(state ^ seed) + steps * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    bits = (bits ^ bits >> np.uint64(31)) >> np.uint64(40)
    return (bits.astype(np.float32) / np.float32(2**23) - np.float32(1)).reshape(shape)


def center_and_spread(name, shapes):
    layer, leaf = name.rsplit(".", 1)
    shape = shapes[name]
    if len(shape) > 1:
        return 0, np.sqrt((6 if len(shape) == 4 else 3) / np.prod(shape[1:]))
    if leaf != "weight":
        return {"bias": (0, 0.125), "running_mean": (0, 0.25), "running_var": (1.125, 0.5)}[leaf]
    last = "bn3" if "layer1.0.bn3.weight" in shapes else "bn2"
    gains = (gain for rule, gain in GAINS if re.fullmatch(rule.replace("LAST", last), layer))
    gain = next(gains, 1)
    return gain, gain / 4


def weights(shapes, seed=ZOO_SEED):
    """From a dict of names and shapes, which holds no num_batches_tracked."""
    result = {}
    for name, shape in shapes.items():
        center, spread = map(np.float32, center_and_spread(name, shapes))
        result[name] = center + spread * noise(name, shape, seed)
    return result


def images(shape):
    """Inputs of about unit variance whose rows and channels differ in brightness."""
    return noise("input", shape, 0) * np.float32(1.5) + noise("level", (*shape[:2], 1, 1), 0)


def error(actual, expected):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()
