"""A recording net, and what Python must remember while it fills one."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from netkiln import _arrays, _c
from netkiln._c import lib
from netkiln._errors import Error, cannot_capture, user_line
from netkiln._parameter import Parameter
from netkiln._storage import Node, Scope, Storage
from netkiln._tensor import Tensor, serials

if TYPE_CHECKING:
    from netkiln.nn import Cell

Code = Callable[[Sequence[int]], int]

_OUTLIVES = "a tensor that outlives the graph is changed; use a Parameter"


def _looks_same(a: Any, b: Any) -> bool:
    """To a later recording, which can read no value of this graph or of an earlier one."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, dict):
        return _looks_same(list(a.items()), list(b.items()))
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(_looks_same, a, b))
    if isinstance(a, Tensor):
        return _looks_same(a._data, b._data)
    if isinstance(a, Storage):
        return _looks_same(a.array(), b.array())
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and np.array_equal(a, b)
    return isinstance(a, Node) or (isinstance(a, int | float | str | np.generic) and bool(a == b))


class Trace:
    """Nothing in the graph has an effect until the very end, where each state gets its last value.
    So a branch or a loop can be recorded on trial: what nobody uses is dropped."""

    def __init__(self, cells: "dict[str, Cell]") -> None:
        self.net = _c.create(lib.net_create, lib.net_free, None)
        self.scope = Scope()
        self.start = next(serials)
        self.inputs: list[Tensor] = []
        # These are all by id(), and hold the object so that its id stays its own.
        self.changed: dict[int, tuple[Tensor, Tensor]] = {}  # and what it holds now
        self.assigned: dict[int, Parameter] = {}
        self.read_from: dict[int, tuple[Tensor, Storage]] = {}
        self.cells: dict[int, tuple[Cell, dict[str, Any]]] = {}  # and its attributes at first
        for cell in cells.values():
            for each in (cell, *cell.cells()):  # `cells` lacks the containers that are empty
                self._watch(each)
        self._names: dict[int, tuple[Storage, str]] = {}
        self._taken: set[str] = set()
        self._paths = {id(cell): path for path, cell in cells.items()}
        self._path = ""
        self._callbacks: list[Any] = []
        self._raised: BaseException | None = None
        self.is_trial = False
        self.sites: list[str] = []  # FILE:LINE of each open branch and loop
        self.lost: dict[str, str] = {}  # why a branch or loop left a variable without a value

    def _watch(self, cell: "Cell") -> None:
        if id(cell) not in self.cells:
            self.cells[id(cell)] = (cell, dict(vars(cell)))

    def has_changed_a_cell(self) -> bool:
        """If so, the next call may well do something else."""
        return not all(
            _looks_same(before | {"_version": 0}, vars(cell) | {"_version": 0})
            for cell, before in self.cells.values()
        )

    def checked(self, value: int | None) -> int:
        """`value`, unless the library or a callback failed in making it."""
        raised, self._raised = self._raised, None
        if raised:
            raise raised
        try:
            _c.check(lib.net_status(self.net))
        except Error as error:
            raise Error(f"{user_line()}: {error}", error.code) from None
        return value or 0

    def tensor(self, value: int) -> Tensor:
        sizes = (lib.value_dim(value, axis) for axis in range(lib.value_rank(value)))
        shape = tuple(None if size < 0 else size for size in sizes)
        dtype = _arrays.DTYPES[lib.value_dtype(value)]
        return Tensor._of(Node(value, shape, dtype, self, self.scope))

    def read(self, tensor: Tensor) -> Storage | Node:
        if id(tensor) in self.changed:
            return self.changed[id(tensor)][1]._data
        may_change = tensor._serial < self.start or isinstance(tensor, Parameter)
        if may_change and isinstance(tensor._data, Storage):
            self.read_from[id(tensor)] = (tensor, tensor._data)
            if isinstance(tensor, Parameter):
                self.name(tensor._data, tensor.name)
        return tensor._data

    def assign(self, tensor: Tensor, value: Tensor) -> None:
        if tensor._serial < self.start:
            if not isinstance(tensor, Parameter):
                raise cannot_capture(_OUTLIVES)
            self.assigned[id(tensor)] = tensor
        self.changed[id(tensor)] = (tensor, Tensor._of(value._now()))

    def check_attribute(self, old: Any, new: Any) -> None:
        """`self.total = self.total + x` would start from the same total in every run."""
        if id(old) in self.read_from and isinstance(new, Tensor) and isinstance(new._now(), Node):
            raise cannot_capture(_OUTLIVES)

    def unique(self, wanted: str) -> str:
        name, count = wanted, 0
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name

    def name(self, storage: Storage, wanted: str) -> None:
        if id(storage) not in self._names:
            self._names[id(storage)] = (storage, self.unique(wanted))

    def value(self, tensor: Tensor) -> int:
        data = self.read(tensor)
        if isinstance(data, Node):
            if data.trace is not self or not data.scope.is_open:
                raise cannot_capture(
                    "this tensor was made in a branch, loop or graph that has ended; "
                    "pass it out in a variable or a result, not through an object"
                )
            return data.value
        if id(data) not in self._names:
            return self.checked(lib.constant(self.net, data.handle()))
        name = _c.encode(self._names[id(data)][1])
        return self.checked(lib.weight(self.net, name, data.handle()))

    def tuple_of(self, values: Sequence[int]) -> int:
        return self.checked(lib.tuple(self.net, _c.pointers(values), len(values)))

    @contextlib.contextmanager
    def inner_scope(self) -> Iterator[None]:
        outer, self.scope = self.scope, Scope()
        try:
            yield
        finally:
            self.scope.is_open = False
            self.scope = outer

    def function(self, name: str, code: Code) -> int:
        """If `code` raises, the net fails, and `checked` raises that exception."""

        def callback(_net: int, _context: int, arguments: Any, count: int) -> int | None:
            try:
                with self.inner_scope():
                    return code(arguments[:count])
            except BaseException as error:  # it cannot pass through C
                self._raised = error
                return None

        self._callbacks.append(_c.Code(callback))
        return self.checked(
            lib.function(self.net, name.encode(), self._callbacks[-1], None, None, 0)
        )

    @contextlib.contextmanager
    def inside(self, cell: "Cell") -> Iterator[None]:
        """Names the nodes that a cell adds after its place in the network."""
        if id(cell) not in self.cells:  # its containers are never called, but they too may change
            for _, each in cell.cells_and_names():
                for one in (each, *each.cells()):
                    self._watch(one)
        outer, path = self._path, self._paths.get(id(cell), "")
        name = _c.encode(path[len(outer) :])
        if not path.startswith(outer) or not 0 < len(name) < 256:
            yield
            return
        lib.scope_enter(self.net, name.replace(b"%", b"%%"))
        self._path = path + "."
        try:
            yield
        finally:
            self._path = outer
            lib.scope_leave(self.net)

    def close(self) -> None:
        """Lets go of the net now, since the tensors that point back here make a cycle."""
        self.scope.is_open = False
        self.__dict__.clear()
