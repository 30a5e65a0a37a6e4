"""Cells that hold other cells."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from netkiln import _control
from netkiln.nn._cell import Cell


class _Container(Cell):
    def _prefix(self) -> str:
        """What the cells above have put before the names of this one's parameters."""
        for path, parameter in self.parameters_and_names():
            if parameter.name.endswith(path):
                return parameter.name.removesuffix(path)
        return ""

    def _guessed_prefix(self) -> str:
        """MindSpore's guess at that. It is wrong where the first cell's key recurs in a name, as
        in 0.blocks.0.weight, but checkpoints hold the names that follow from it."""
        named = ((key, next(cell.get_parameters(), None)) for key, cell in self._cells.items())
        firsts = ((key, first.name.split(".")) for key, first in named if first is not None)
        (key, parts), (next_key, next_parts) = next(firsts, ("", [])), next(firsts, ("", []))
        places = [place for place, part in enumerate(parts) if part == key]
        confirmed = [place for place in places if next_parts[place : place + 1] == [next_key]]
        end = (confirmed or places[-1:] or [0])[0]
        return "".join(f"{part}." for part in parts[:end])

    def _put(self, name: str, cell: Cell, prefix: str) -> None:
        if not isinstance(cell, Cell):
            raise TypeError(f"a {type(self).__name__} holds Cells, not a {type(cell).__name__}")
        self.insert_child_to_cell(name, cell)
        if self._auto_prefix:
            cell.update_parameters_name(f"{prefix}{name}.")

    def __len__(self) -> int:
        return len(self._cells)


class _Sequence(_Container):
    def _renumber(self, named: list[tuple[str, Cell]]) -> None:
        prefix = self._prefix()
        self._cells = {str(i) if name.isdigit() else name: c for i, (name, c) in enumerate(named)}
        if self._auto_prefix:
            self.update_parameters_name(prefix)

    def _slice(self, cells: dict[str, Cell]) -> Cell:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._cells.values()))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._slice(dict(list(self._cells.items())[index]))
        return _control.choose(index, list(self._cells.values()))

    def __setitem__(self, index: int, cell: Cell) -> None:
        self._put(list(self._cells)[operator.index(index)], cell, self._guessed_prefix())

    def __delitem__(self, index: int | slice) -> None:
        named = list(self._cells.items())
        del named[index]
        self._renumber(named)

    def append(self, cell: Cell) -> None:
        self.extend([cell])

    def insert(self, index: int, cell: Cell) -> None:
        self._put(str(len(self)), cell, self._prefix())
        *named, last = self._cells.items()
        named.insert(index, last)
        self._renumber(named)

    def extend(self, cells: Iterable[Cell]) -> Self:
        prefix = self._guessed_prefix()
        for cell in list(cells):
            self._put(str(len(self)), cell, prefix)
        return self


class SequentialCell(_Sequence):
    """Calls its cells in turn. It takes them one by one, as a list, or by name."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        cells = args[0] if len(args) == 1 and not isinstance(args[0], Cell) else args
        if isinstance(cells, Mapping):
            for name, cell in cells.items():
                self._put(name, cell, "")
        else:
            self.extend(cells)

    def _slice(self, cells: dict[str, Cell]) -> Cell:
        part = SequentialCell()
        part._cells = cells  # they keep the names that they have here
        return part

    @property
    def cell_list(self) -> list[Cell]:
        return list(self)

    def construct(self, x: Any) -> Any:
        for cell in self:
            x = cell(x)
        return x


class CellList(_Sequence):
    def __init__(self, cells: Iterable[Cell] = (), *, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.extend(cells)

    def _slice(self, cells: dict[str, Cell]) -> Cell:
        return CellList(cells.values(), auto_prefix=False)

    def __iadd__(self, cells: Iterable[Cell]) -> Self:
        return self.extend(cells)


class CellDict(_Container):
    def __init__(self, cells: Any = (), *, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.update(cells)

    def update(self, cells: Any) -> None:
        for name, cell in dict(cells).items():
            self[name] = cell

    def __getitem__(self, name: str) -> Any:
        return self._cells[name]

    def __setitem__(self, name: str, cell: Cell) -> None:
        self._put(name, cell, self._prefix())

    def __delitem__(self, name: str) -> None:
        del self._cells[name]
        self._touch()

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def keys(self) -> list[str]:
        return list(self._cells)

    def values(self) -> list[Any]:
        return list(self._cells.values())

    def items(self) -> list[tuple[str, Any]]:
        return list(self._cells.items())
