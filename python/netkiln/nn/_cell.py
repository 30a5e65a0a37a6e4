"""Cell: a layer or a network. Parameters are named by MindSpore's rules."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from netkiln import _apply, _convert, _graph, _unloaded
from netkiln._arrays import DType
from netkiln._context import GRAPH_MODE, settings, thread
from netkiln._errors import Error
from netkiln._parameter import UNNAMED, Parameter, ParameterTuple
from netkiln._tensor import Tensor


def _watched(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def __init__(self: "Cell", /, *args: Any, **kwargs: Any) -> None:
        with _unloaded.constructing():
            init(self, *args, **kwargs)

    return __init__


class Cell:
    """A subclass makes its layers and parameters in `__init__`, and computes in `construct`."""

    training = False
    _version = 0  # counts the changes that make a graph of this cell stale
    _precision: DType | None = None
    _params: dict[str, Parameter | None]
    _cells: dict[str, Any]
    _flags: dict[str, Any]
    _graphs: _graph.Graphs
    _auto_prefix: bool

    def __init__(self, auto_prefix: bool = True, flags: dict[str, Any] | None = None) -> None:
        self.__dict__.update(_params={}, _cells={}, _flags={}, _auto_prefix=auto_prefix)
        self._graphs = _graph.Graphs()
        self.add_flags(**(flags or {}))

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in cls.__dict__:
            cls.__init__ = _watched(cls.__init__)  # type: ignore[method-assign]

    # Running.

    construct: Callable[..., Any]

    if not TYPE_CHECKING:  # a subclass may give it any signature

        def construct(self, *args, **kwargs):
            raise NotImplementedError(f"{type(self).__name__} must define construct")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._require_init()
        trace = thread.trace
        if trace:
            with trace.inside(self):
                return self._in_precision(_convert.callee(self.construct), args, kwargs)
        if settings["mode"] == GRAPH_MODE:
            return self._graphs.call(Cell.__call__.__get__(self), args, kwargs)
        args = tuple(Tensor(x) if isinstance(x, np.ndarray) else x for x in args)
        return self._in_precision(self.construct, args, kwargs)

    def _in_precision(self, construct: Any, args: Any, kwargs: Any) -> Any:
        outer, wanted = thread.precision, self._precision
        if wanted is None:
            return construct(*args, **kwargs)

        def converted(x: Any) -> Any:
            is_float = isinstance(x, Tensor) and x.dtype.kind == "f"
            return _apply.cast(x, wanted) if is_float and x.dtype != wanted else x

        args, kwargs = _graph.map_leaves(converted, (args, kwargs))
        thread.precision = wanted
        try:
            return construct(*args, **kwargs)
        finally:
            thread.precision = outer

    def set_train(self, mode: bool = True) -> Self:
        if mode:
            raise Error("netkiln does not train: only set_train(False) is possible", "unsupported")
        return self

    def set_grad(self, requires_grad: bool = True) -> Self:
        if requires_grad:
            raise Error("netkiln does not train: only set_grad(False) is possible", "unsupported")
        return self

    def recompute(self, **options: Any) -> None:
        """Does nothing: it trades memory for time in training."""

    @property
    def cls_name(self) -> str:
        return type(self).__name__

    def add_flags(self, **flags: Any) -> Self:
        """With fp16 or fp32, floating-point inputs and parameters are cast to it. fp32 wins."""
        self._flags.update(flags)
        self.__dict__.update(flags)
        names = [f"float{bits}" for bits in (32, 16) if self._flags.get(f"fp{bits}")]
        self._precision = np.dtype(names[0]) if names else None
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        self.add_flags(**flags)
        for cell in self.cells():
            cell.add_flags_recursive(**flags)
        return self

    def get_flags(self) -> dict[str, Any]:
        return dict(self._flags)

    def to_float(self, dst_type: DTypeLike) -> Self:
        dtype = np.dtype(dst_type)
        if dtype not in (np.float16, np.float32):
            raise Error(f"to_float takes float16 or float32, not {dtype}")
        return self.add_flags_recursive(fp16=dtype == np.float16, fp32=dtype == np.float32)

    # Attributes.

    def _require_init(self) -> None:
        if "_cells" not in self.__dict__:
            raise AttributeError(
                f"{type(self).__name__}.__init__ must call super().__init__() first"
            )

    def _touch(self) -> None:
        self.__dict__["_version"] = self._version + 1

    def __getattr__(self, name: str) -> Any:
        for table in ("_params", "_cells"):
            if name in self.__dict__.get(table, ()):
                return self.__dict__[table][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        held = self.__dict__.get("_params", {}).get(name)
        if isinstance(value, Parameter):
            self.insert_param_to_cell(name, value)
        elif held is not None and isinstance(value, Tensor):
            held.set_data(value)
        elif isinstance(value, Cell):
            self.insert_child_to_cell(name, value)
            if self._auto_prefix:
                value.update_parameters_name(name + ".")
        else:
            if isinstance(value, ParameterTuple):
                self._insert_parameters(value)
            if thread.trace:
                thread.trace.check_attribute(self.__dict__.get(name), value)
            self._forget(name)
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if not self._forget(name):
            object.__delattr__(self, name)

    def _forget(self, name: str) -> bool:
        self._touch()
        tables = [self.__dict__.get(table, {}) for table in ("_params", "_cells")]
        return any(table.pop(name, None) is not None for table in tables)

    def _insert(self, table: str, name: str, value: Any) -> None:
        self._require_init()
        if name not in self.__dict__[table]:  # a replacement keeps its place
            self._forget(name)
        self.__dict__.pop(name, None)
        self.__dict__[table][name] = value
        self._touch()

    def _insert_parameters(self, parameters: ParameterTuple) -> None:
        for parameter in parameters:
            if parameter.name == UNNAMED:
                count = sum(name.startswith(f"{UNNAMED}$") for name in self._params)
                parameter.name = f"{UNNAMED}${count + 1}"
            if self._params.get(parameter.name, parameter) is not parameter:
                raise Error(f"two parameters of a ParameterTuple are called '{parameter.name}'")
            self._insert("_params", parameter.name, parameter)

    def insert_param_to_cell(self, param_name: str, param: Parameter | None) -> None:
        if param is not None and param.name == UNNAMED:
            param.name = param_name
        self._insert("_params", param_name, param)

    def insert_child_to_cell(self, child_name: str, child_cell: "Cell | None") -> None:
        if not isinstance(child_cell, Cell | None):
            raise TypeError(f"a {type(child_cell).__name__} is not a Cell")
        if not child_name or "." in child_name:
            raise KeyError(f"{child_name!r} cannot name a cell: it is empty or has a dot")
        self._insert("_cells", child_name, child_cell)

    # Walking.

    def name_cells(self) -> dict[str, "Cell"]:
        """The cells directly below, each once."""
        first_names = {id(cell): name for name, cell in reversed(self._cells.items())}
        named = self._cells.items()
        return {name: c for name, c in named if c is not None and first_names[id(c)] == name}

    def cells(self) -> list["Cell"]:
        return list(self.name_cells().values())

    def cells_and_names(
        self, cells: set[int] | None = None, name_prefix: str = ""
    ) -> Iterator[tuple[str, "Cell"]]:
        """This cell and all below it, each once, under the first path that leads to it."""
        seen = set() if cells is None else cells
        if id(self) in seen:
            return
        seen.add(id(self))
        yield name_prefix, self
        for name, cell in list(self._cells.items()):
            if cell:
                yield from cell.cells_and_names(
                    seen, f"{name_prefix}.{name}" if name_prefix else name
                )

    def parameters_and_names(
        self, name_prefix: str = "", expand: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its path, which is not always the name that checkpoints use."""
        seen = set()
        for path, cell in (
            self.cells_and_names(None, name_prefix) if expand else [(name_prefix, self)]
        ):
            for name, parameter in cell._params.items():
                if parameter is not None and id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield (f"{path}.{name}" if path else name), parameter

    def get_parameters(self, expand: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.parameters_and_names(expand=expand))

    def parameters_dict(self, recurse: bool = True) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.get_parameters(recurse)}

    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [parameter for parameter in self.get_parameters(recurse) if parameter.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [p for p in self.get_parameters(recurse) if not p.requires_grad]

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        for path, parameter in self.parameters_and_names(expand=recurse):
            parameter.name = prefix + path

    def check_names_and_refresh_name(self) -> None:
        """If two parameters have one name, renames all after their paths."""
        names = [parameter.name for parameter in self.get_parameters()]
        if len(set(names)) < len(names):
            self.update_parameters_name()

    def init_parameters_data(self) -> None:
        """Does nothing: elements are made on first need."""

    def apply(self, fn: Callable[["Cell"], object]) -> Self:
        for cell in self.cells():
            cell.apply(fn)
        fn(self)
        return self

    def __repr__(self) -> str:
        lines = [f"({name}): {cell!r}" for name, cell in self.__dict__.get("_cells", {}).items()]
        body = "".join("\n  " + line.replace("\n", "\n  ") for line in lines)
        return f"{type(self).__name__}({body}{chr(10) if body else ''})"
