"""Just enough protobuf to look into AIR files and to make them, apart from netkiln's own."""

import struct

LIST, TEXT, INT, FLOAT, BOOL, TENSOR = 1, 2, 3, 4, 5, 12


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def encode(*fields):
    """From pairs of a number and a value."""
    data = b""
    for number, value in fields:
        if isinstance(value, int):
            data += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            data += varint(number << 3 | 5) + struct.pack("<f", value)
        else:
            payload = value.encode() if isinstance(value, str) else value
            data += varint(number << 3 | 2) + varint(len(payload)) + payload
    return data


def decode(data):
    """A list of values for each number."""
    fields, at = {}, 0

    def take_varint():
        nonlocal at
        value = shift = 0
        while True:
            value |= (data[at] & 127) << shift
            at, shift = at + 1, shift + 7
            if data[at - 1] < 128:
                return value - (value >> 63 << 64)

    while at < len(data):
        tag = take_varint()
        value = 4 if tag & 7 == 5 else take_varint()
        if tag & 7:
            value, at = data[at : at + value], at + value
        fields.setdefault(tag >> 3, []).append(value)
    return fields


def attribute_value(data):
    ((kind, [value]),) = decode(data).items()
    if kind == LIST:
        items = decode(value)
        return [text.decode() for text in items.get(TEXT, [])] or items.get(INT, [])
    if kind == FLOAT:
        return struct.unpack("<f", value)[0]
    return value.decode() if kind == TEXT else value


def operators(path):
    """The type and the attributes of each operator that computes something."""
    found = []
    for op in map(decode, decode(decode(path.read_bytes())[7][0])[6]):
        entries = [decode(entry) for entry in op[10]]
        attributes = {entry[1][0].decode(): attribute_value(entry[2][0]) for entry in entries}
        found.append((op[2][0].decode(), attributes))
    return [(kind, attributes) for kind, attributes in found if kind not in ("Data", "Const")]


def descriptor(shape, dtype=1):
    """Numbers are packed, as GraphEngine writes them."""
    return encode((2, dtype), (3, encode((1, b"".join(map(varint, shape))))), (4, "NCHW"))


def attribute(value):
    if isinstance(value, list):
        return encode((LIST, encode((INT, b"".join(map(varint, value))), (20, 2))))
    if hasattr(value, "dtype"):
        dtype = {"float32": 1, "int32": 7}[value.dtype.name]
        return encode((TENSOR, encode((1, descriptor(value.shape, dtype)), (2, value.tobytes()))))
    return encode(({str: TEXT, int: INT, float: FLOAT, bool: BOOL}[type(value)], value))


def operator(name, kind, *inputs, shape=(), **attributes):
    entries = [(10, encode((1, key), (2, attribute(value)))) for key, value in attributes.items()]
    edges = [(5, edge) for edge in inputs]
    return encode((1, name), (2, kind), *edges, *entries, (34, descriptor(shape)))


def model(ops, output):
    return encode((7, encode((1, "net"), (5, output), *[(6, op) for op in ops])))
