"""Writes the large graphs and checkpoints of scale.py, with the standard library alone."""

import json
import random
import struct
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

WIDTH = 4  # every value is float32[N,4], so that the cost is the graph's and not the arithmetic's
FLOAT, BOOL = 1, 9  # ONNX's element types
GRAPH_ATTRIBUTE = 5


def varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 128:
        digits.append(value & 127 | 128)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def put(number: int, value: int | str | bytes) -> bytes:
    """A protobuf field."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def tensor_type(element: int, dims: list[bytes]) -> bytes:
    return put(2, put(1, put(1, element) + put(2, b"".join(put(1, dim) for dim in dims))))


ROWS = tensor_type(FLOAT, [put(2, "N"), put(1, WIDTH)])
FLAG = tensor_type(BOOL, [])


@dataclass
class Graph:
    """An ONNX GraphProto. `prefix` keeps the names of a body apart from all others."""

    prefix: str = "v"
    fields: list[bytes] = field(default_factory=list)
    inputs: dict[str, bytes] = field(default_factory=dict)

    def new_name(self) -> str:
        return f"{self.prefix}{len(self.fields)}"

    def input(self, kind: bytes = ROWS) -> str:
        name = self.new_name()
        self.inputs[name] = kind
        self.fields.append(put(11, put(1, name) + kind))
        return name

    def output(self, name: str) -> None:
        self.fields.append(put(12, put(1, name) + ROWS))

    def weight(self, dims: list[int], data: bytes) -> str:
        name, shape = self.new_name(), b"".join(put(1, dim) for dim in dims)
        self.fields.append(put(5, shape + put(2, FLOAT) + put(8, name) + put(9, data)))
        return name

    def node(self, op: str, *inputs: str, **bodies: "Graph") -> str:
        name = self.new_name()
        parts = [*(put(1, each) for each in inputs), put(2, name), put(3, name), put(4, op)]
        for key, body in bodies.items():
            parts.append(put(5, put(1, key) + put(6, body.encode()) + put(20, GRAPH_ATTRIBUTE)))
        self.fields.append(put(1, b"".join(parts)))
        return name

    def encode(self) -> bytes:
        return put(2, self.prefix) + b"".join(self.fields)


def floats(values: Iterable[float]) -> bytes:
    return b"".join(struct.pack("<f", value) for value in values)


def chain(graph: Graph, nodes: int) -> None:
    value = graph.input()
    for i in range(nodes):
        value = graph.node("Relu" if i == nodes // 2 else "Neg", value)
    graph.output(value)


def wide(graph: Graph, nodes: int) -> None:
    """Half of the values are alive at once."""
    values = [graph.input()]
    for _ in range(nodes // 2):
        values.append(graph.node("Neg", values[-1]))
    total = values.pop()
    for value in reversed(values):
        total = graph.node("Add", total, value)
    graph.output(graph.node("Add", total, values[0]))


def weights(graph: Graph, nodes: int) -> None:
    """Each layer turns the columns round by one place, which rounds nothing."""
    turn = floats(float(i == (j + 1) % WIDTH) for i in range(WIDTH) for j in range(WIDTH))
    value = graph.input()
    for _ in range(nodes):
        value = graph.node("MatMul", value, graph.weight([WIDTH, WIDTH], turn))
    graph.output(value)


def readers(graph: Graph, nodes: int) -> None:
    value = shared = graph.input()
    for i in range(nodes):
        value = graph.node("Sub" if i % 2 else "Add", value, shared)
    graph.output(value)


def ports(graph: Graph, nodes: int) -> None:
    for _ in range(nodes):
        graph.output(graph.node("Relu", graph.input()))


def branches(graph: Graph, nodes: int) -> None:
    """A third of the nodes are Ifs, and the rest are in their branches."""
    value, condition = graph.input(), graph.input(FLAG)
    for i in range(nodes // 3):
        sides = {"then_branch": Graph(f"t{i}_"), "else_branch": Graph(f"e{i}_")}
        for side, op in zip(sides.values(), ["Neg", "Relu"], strict=True):
            side.output(side.node(op, value))
        value = graph.node("If", condition, **sides)
    graph.output(value)


FORMS: dict[str, Callable[[Graph, int], None]] = {
    form.__name__: form for form in [chain, wide, weights, readers, ports, branches]
}


def npy(descriptor: str, shape: tuple[int, ...], data: bytes) -> bytes:
    header = str({"descr": descriptor, "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def write_graph(form: str, nodes: int, model: Path, inputs: Path) -> None:
    graph = Graph()
    FORMS[form](graph, nodes)
    model.write_bytes(put(1, 8) + put(7, graph.encode()) + put(8, put(2, 17)))
    arrays = {ROWS: npy("<f4", (1, WIDTH), floats([1, -2, 3, -4])), FLAG: npy("|b1", (), b"\1")}
    with zipfile.ZipFile(inputs, "w") as archive:
        for name, kind in graph.inputs.items():
            archive.writestr(f"{name}.npy", arrays[kind])


def write_checkpoint(path: Path, tensors: int, size: int) -> None:
    """Safetensors, with `size` bytes of noise in all."""
    each = size // tensors // 4
    header = {
        f"layers.{i}.weight": {
            "dtype": "F32",
            "shape": [each],
            "data_offsets": [4 * each * i, 4 * each * (i + 1)],
        }
        for i in range(tensors)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    noise = memoryview(floats(random.random() for _ in range(1 << 18)))
    total = 4 * each * tensors
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, total, len(noise)):
            file.write(noise[: total - start])
