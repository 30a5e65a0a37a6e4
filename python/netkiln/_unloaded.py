"""Notices initial values that a network draws from numpy.random itself.

An initialiser says whether it is random. But many networks write
`weight.set_data(Tensor(np.random.normal(...)))` in their constructor. So while a cell is under
construction, data counts as random if NumPy's generator has moved since the parameter before it.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from netkiln._storage import Storage


class _Construction(threading.local):
    is_under_way = False
    position: object = None


_construction = _Construction()


def _generator_position() -> object:
    state: Any = np.random.get_state(legacy=False)["state"]
    return (state["pos"], state["key"][0]) if "pos" in state else repr(state)


@contextlib.contextmanager
def constructing() -> Iterator[None]:
    if _construction.is_under_way:
        yield
        return
    _construction.is_under_way, _construction.position = True, _generator_position()
    try:
        yield
    finally:
        _construction.is_under_way = False


def drew() -> None:
    """An initialiser has drawn from a generator of its own."""
    _construction.position = None


def notice(storage: Storage) -> None:
    """To be called with what a parameter is about to hold."""
    if not _construction.is_under_way or not storage.is_made or storage.dtype.kind != "f":
        return
    array = storage.array()
    if not array.size or (array.size > 1 and (array == array.flat[0]).all()):
        return
    before, _construction.position = _construction.position, _generator_position()
    storage.is_random |= before != _construction.position
