"""What rewritten code calls. Each function does what Python would, unless a tensor decides."""

import contextlib
import functools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from netkiln import _apply, _convert, _flow
from netkiln._context import thread
from netkiln._errors import CaptureError, cannot_capture, user_line
from netkiln._layout import Selected
from netkiln._parameter import Parameter
from netkiln._storage import Node
from netkiln._tensor import Tensor
from netkiln._trace import Trace
from netkiln._variables import Variables

Block = Callable[[], Any]

# Trips of a Python `for`, once a tensor may have stopped it.
_FEW_TRIPS = 4
_MOST_TRIPS = 1000

_BUILTINS = (range, len, int, float, bool, min, max, map, all, any, isinstance, print)


def _is_symbolic(value: Any) -> bool:
    if not thread.trace or not isinstance(value, Tensor):
        return False
    return isinstance(value, Parameter) or isinstance(value._now(), Node)


def _trace() -> Trace:
    assert thread.trace
    return thread.trace


def _scalar(x: Tensor, use: str) -> Tensor:
    if any(size != 1 for size in x._dims):
        raise cannot_capture(f"{use} must have one element, and this has the shape {list(x._dims)}")
    return _apply.apply("Reshape", x, np.zeros(0, np.int64)) if x.ndim else x


def truth(value: Any) -> Any:
    if not _is_symbolic(value):
        return bool(value)
    return _apply.with_weakness(_apply.cast(_scalar(value, "a condition"), np.dtype(bool)), True)


def _branch(
    condition: Tensor, sides: Sequence[Block], users: Sequence[Any], nonlocals: Sequence[str] = ()
) -> Any:
    """`users` are the functions whose variables `sides` may change."""
    return _flow.branch(_trace(), truth(condition), sides, Variables(_trace(), users, nonlocals))


def if_(condition: Any, then: Block, otherwise: Block, nonlocals: Sequence[str] = ()) -> Any:
    if not _is_symbolic(condition):
        return then() if condition else otherwise()
    return _branch(condition, (then, otherwise), (then, otherwise), nonlocals)


def not_(value: Any) -> Any:
    return _apply.elementwise("Not", truth(value)) if _is_symbolic(value) else not value


def and_(first: Any, second: Block) -> Any:
    return if_(first, second, lambda: first)


def or_(first: Any, second: Block) -> Any:
    return if_(first, lambda: first, second)


def chain(left: Any, compare: Any, get_right: Block, *links: Any) -> Any:
    """a < b < c"""
    right = get_right()
    holds = compare(left, right)
    return and_(holds, lambda: chain(right, *links)) if links else holds


def _unless(stop: Block | None, test: Block) -> Any:
    return and_(not_(stop()), test) if stop else test()


def while_(test: Block, body: Block, stop: Block | None, nonlocals: Sequence[str]) -> None:
    def trip() -> tuple[Any, ...]:
        body()
        return (_unless(stop, test),)

    goes = _unless(stop, test)
    while not _is_symbolic(goes):
        if not goes:
            return
        (goes,) = trip()
    _flow.loop(_trace(), (goes,), trip, Variables(_trace(), (test, body, stop), nonlocals))


class _Range:
    """range() with a tensor among its arguments."""

    def __init__(self, *arguments: Any) -> None:
        range(*(1 if _is_symbolic(x) and x.dtype.kind in "iu" else x for x in arguments))
        bounds = [_number(x, np.int64) if _is_symbolic(x) else int(x) for x in arguments]
        self.start, self.stop, self.step = (*([0] * (len(bounds) == 1)), *bounds, 1)[:3]

    def holds(self, index: Any) -> Any:
        if isinstance(self.step, int):
            return index < self.stop if self.step > 0 else index > self.stop
        return (self.stop - index) * _apply.elementwise("Sign", self.step) > 0

    def __iter__(self) -> NoReturn:
        raise cannot_capture("a range of tensors can only be the subject of a `for` statement")


def _number(x: Any, dtype: Any) -> Tensor:
    """A graph's value that behaves as a Python number."""
    value = _apply.as_type(x, np.dtype(dtype))
    value = _scalar(value, "a number") if value.ndim else _apply.apply("Identity", value)
    return _apply.with_weakness(value, True)


def _count(
    span: _Range, body: Callable[[Any], None], stop: Block | None, variables: Variables
) -> None:
    def state(index: Tensor) -> tuple[Any, ...]:
        goes = span.holds(index)
        return (_apply.elementwise("And", goes, not_(stop())) if stop else goes), index

    def trip(index: Tensor) -> tuple[Any, ...]:
        body(index)
        return state(index + span.step)

    _flow.loop(_trace(), state(_number(span.start, np.int64)), trip, variables)


def for_(
    items: Any, body: Callable[[Any], None], stop: Block | None, nonlocals: Sequence[str]
) -> None:
    def variables() -> Variables:
        return Variables(_trace(), (body, stop), nonlocals)

    if isinstance(items, _Range):
        return _count(items, body, stop, variables())
    if _is_symbolic(items) and items._dims[:1] == (None,):
        return _count(_Range(items.shape[0]), lambda i: body(items[i]), stop, variables())
    guarded = 0
    for done, item in enumerate(items):
        if not stop or not _is_symbolic(stop()):
            body(item)
        else:
            if not guarded and isinstance(items, range) and len(rest := items[done:]) > _FEW_TRIPS:
                # This fails if the body needs its index in Python. Then each trip is a branch.
                with contextlib.suppress(CaptureError):
                    return _count(_Range(rest.start, rest.stop, rest.step), body, stop, variables())
            guarded += 1
            if guarded > _MOST_TRIPS:
                raise cannot_capture(
                    f"a tensor ends this loop of over {_MOST_TRIPS} trips; use `while`"
                )
            _branch(stop(), (lambda: None, functools.partial(body, item)), (body, stop), nonlocals)
        if stop and stop() is True:
            break
    return None


def choose(index: Any, functions: Sequence[Any]) -> Any:
    """functions[index]. In a graph, an index out of range takes the nearest."""
    if not _is_symbolic(index):
        return functions[operator.index(index)]
    index = _number(index, np.int64)
    return Selected(_apply.elementwise("Add", index, (index < 0) * len(functions)), functions)


def call_selected(
    index: Tensor, functions: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    def among(low: int, high: int) -> Any:
        if high - low == 1:
            return callee(functions[low])(*args, **kwargs)
        middle = (low + high) // 2
        sides = (lambda: among(low, middle), lambda: among(middle, high))
        return if_(index < middle, *sides)

    return among(0, len(functions))


def _extreme(builtin: Any, op: str, *values: Any, **options: Any) -> Any:
    items = values[0] if len(values) == 1 and isinstance(values[0], tuple | list) else values
    if options or len(items) < 2 or not any(map(_is_symbolic, items)):
        return builtin(*values, **options)
    return functools.reduce(functools.partial(_apply.elementwise, op), items)


def _quantify(settling: bool, items: Iterable[Any]) -> Any:
    """`any` or `all`, by the truth value that settles it. A tensor does not cut it short."""
    unknown = []
    for value in map(truth, items):
        if _is_symbolic(value):
            unknown.append(value)
        elif value == settling:
            return settling
    join = functools.partial(_apply.elementwise, "Or" if settling else "And")
    return functools.reduce(join, unknown) if unknown else not settling


def _is_instance(value: Any, kinds: Any, /) -> bool:
    is_number = isinstance(value, Tensor) and _apply.is_weak(value)
    return isinstance(value.dtype.type().item() if is_number else value, kinds)


def _builtin(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function in (min, max):
        return _extreme(function, function.__name__.title(), *args, **kwargs)
    if function is map and args:
        return map(callee(args[0]), *args[1:], **kwargs)
    if function in (all, any) and len(args) == 1 and not kwargs:
        return _quantify(function is any, args[0])
    if function is print:
        return print(*(repr(x) if isinstance(x, Tensor) else x for x in args), **kwargs)
    if function is isinstance:
        return _is_instance(*args, **kwargs)
    if kwargs or not any(map(_is_symbolic, args)):
        return function(*args, **kwargs)
    if function is range:
        return _Range(*args)
    if function is len:
        return args[0].shape[0]
    return _number(args[0], {int: np.int64, float: np.float32, bool: np.bool_}[function])


def callee(function: Any) -> Any:
    if any(function is each for each in _BUILTINS):
        return functools.partial(_builtin, function)
    return _convert.callee(function)


def checked_result(leaf: Any) -> Any:
    """What a graph gives besides tensors is the same for every run."""
    if isinstance(leaf, int | float | str | np.generic | np.dtype | np.ndarray | None):
        return leaf
    raise cannot_capture(
        f"a graph cannot give a {type(leaf).__name__}: only tensors, numbers, strings and None, "
        "and tuples, lists and dictionaries of them"
    )


@contextlib.contextmanager
def explained(trace: Trace) -> Iterator[None]:
    """Says why a variable has no value, where a branch or a loop is the cause."""
    try:
        yield
    except NameError as error:
        match = re.search(r"variable '(\w+)'", str(error))
        if not match or match[1] not in trace.lost:
            raise
        line = user_line(error.__traceback__)
        raise CaptureError(f"{line}: '{match[1]}' {trace.lost[match[1]]}") from None
    except RecursionError as error:
        line = user_line(error.__traceback__)
        raise CaptureError(
            f"{line}: this recursion is too deep to capture; write it as a loop"
        ) from None
