"""MindIR made by hand, in the encoding of MindSpore 1.1 to 1.6."""

import numpy as np

DTYPES = {"float32": 1, "int32": 6, "int64": 7, "bool": 9, "complex64": 14}


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """From pairs of a field's number and an integer, text or bytes."""
    out = b""
    for number, value in fields:
        if isinstance(value, int):
            out += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            out += varint(number << 3 | 2) + varint(len(data)) + data
    return out


def declared(array):
    return message(*((1, size) for size in array.shape), (2, DTYPES[array.dtype.name]))


def parameter(name, array):
    return 3, declared(array) + message((7, name), (9, array.tobytes()))


def external(name, array, location, offset=64):
    place = message((1, location), (2, offset), (3, array.nbytes))
    return 3, declared(array) + message((7, name), (12, place))


def layout(value, leaves):
    if isinstance(value, tuple):
        return "Tuple[" + "".join(layout(item, leaves) + "," for item in value) + "]"
    leaves.append(value)
    return f"value{len(leaves)}"


def attribute(name, value):
    if isinstance(value, np.ndarray):
        fields = [(15, "tensor:value0"), (12, declared(value) + message((9, value.tobytes())))]
    elif isinstance(value, tuple):
        leaves = []
        fields = [(15, f"scalar:{layout(value, leaves)},"), (16, 7)]
        fields += [(10, leaf) for leaf in leaves]
    elif value == "monad":
        fields = [(15, "Monad:UMonad")]
    else:
        fields = [
            (15, "scalar:value0"),
            *([(16, 8), (5, value)] if isinstance(value, str) else [(16, 7), (3, value)]),
        ]
    return 5, message((1, name), *fields)


def node(name, op, *inputs, **attributes):
    fields = [attribute(*pair) for pair in attributes.items()]
    return 1, message(*((1, value) for value in inputs), (2, name), (4, op), *fields)


def constant(name, value):
    return node(name, "Constant", value=value)


def port(name, like):
    return 5, message((1, name), (2, declared(like)))


def graph(name, output, *parts):
    return message((2, name), *parts, (6, message((1, output))))


def save(path, main, *functions, fields=()):
    header = [(1, "0.1.0"), (2, "MindSpore"), (5, "1.1.0"), *fields]
    path.write_bytes(message(*header, (7, main), *((8, function) for function in functions)))
    return path
