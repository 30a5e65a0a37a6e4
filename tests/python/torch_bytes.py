"""PyTorch checkpoints written opcode by opcode, for files that torch.save would not write."""

import math
import pickle
import struct

MAGIC = 0x1950A86A20F9469CFC6C


def value(item):
    """The opcodes that push a plain value."""
    if isinstance(item, tuple):
        return b"(" + b"".join(map(value, item)) + b"t"
    if isinstance(item, str):
        return b"X" + struct.pack("<I", len(item.encode())) + item.encode()
    return pickle.dumps(item, 2)[2:-1]


def storage(count, kind="Float"):
    """A reference to the storage whose key is "0"."""
    return (
        b"("
        + value("storage")
        + f"ctorch\n{kind}Storage\n".encode()
        + b"U\x010U\x03cpu"
        + (value(count) + b"tQ")
    )


def tensor(reference, shape, strides=None, offset=0, function=b"_rebuild_tensor_v2"):
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    layout = value(offset) + value(tuple(shape)) + value(tuple(strides or dense))
    return b"ctorch._utils\n" + function + b"\n(" + reference + layout + b"\x89}tR"


def state_dict(tensors):
    return b"\x80\x02}(" + b"".join(value(name) + ops for name, ops in tensors.items()) + b"u."


def legacy(tensors, elements, padding=0):
    """A file with one storage, a NumPy array. `padding` moves it by so many bytes."""
    parts = [pickle.dumps(part, 2) for part in (MAGIC, 1001, {"note": "x" * (2 + padding)})]
    parts += [state_dict(tensors), pickle.dumps(["0"], 2)]
    return b"".join(parts) + struct.pack("<Q", elements.size) + elements.tobytes()
