"""Recording a branch as kiln_if and a loop as kiln_while.

The library wants to know which tensors come out, and of what types, and Python tells only by being
run. So the code is first recorded on trial, and then for good.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from netkiln import _apply, _layout
from netkiln._c import lib
from netkiln._errors import CaptureError, Error, cannot_capture, user_line
from netkiln._layout import MISSING, Layout, Mismatch, Same
from netkiln._tensor import Tensor
from netkiln._trace import Trace
from netkiln._variables import EXTRA, State, Variables

_DEEPEST_RECURSION = 24

Layouts = dict[int, Layout]
_LOST = Same(MISSING)


@contextlib.contextmanager
def _capturing(trace: Trace) -> Iterator[str]:
    site = user_line()
    if trace.sites.count(site) >= _DEEPEST_RECURSION:
        raise cannot_capture("recursion that a tensor ends cannot be captured; write it as a loop")
    trace.sites.append(site)
    try:
        yield site
    except (Error, NameError, MemoryError):
        raise
    except Exception as error:
        raise CaptureError(
            f"{user_line(error.__traceback__)}: {type(error).__name__}: {error} (a graph holds "
            f"every path through the branch or loop at {site}, so none of them may raise)"
        ) from error
    finally:
        trace.sites.pop()


def _lose(trace: Trace, variables: Variables, key: int, reason: str) -> Layout:
    """A variable that has no one type is an error only if it is read."""
    if key == EXTRA:
        raise cannot_capture(f"the value {reason}")
    if variables.is_result(key):
        raise cannot_capture(f"the function's result {reason}")
    trace.lost[variables.names[key]] = reason
    return _LOST


def _pack(trace: Trace, variables: Variables, layouts: Layouts, state: State, side: int = 0) -> int:
    tensors = [
        tensor
        for key, layout in layouts.items()
        for tensor in _layout.flatten(trace, layout, variables.get(state, key), side)
    ]
    return trace.tuple_of([trace.value(tensor) for tensor in tensors])


def _unpack(trace: Trace, layouts: Layouts, packed: int) -> State:
    tensors = map(trace.tensor, _apply.items_of(packed))
    return {key: _layout.rebuild(layout, tensors) for key, layout in layouts.items()}


def _join(
    trace: Trace, variables: Variables, ends: list[State], site: str
) -> tuple[Layouts, list[set[int]]]:
    """The layouts of what two branches leave, and which values of each are to be zeros."""
    layouts: Layouts = {}
    unread: list[set[int]] = [set(), set()]
    for key in ends[0] | ends[1]:
        pair = [variables.get(end, key) for end in ends]
        try:
            layouts[key] = _layout.unify(pair[0], pair[1], variables.since)
            continue
        except Mismatch as mismatch:
            first, second = mismatch.args
            reason = f"is {first} on one side of the branch at {site}, and {second} on the other"
        if any(value is MISSING for value in pair):
            reason = f"is set on only one side of the branch at {site}"
        sides = [side for side in (0, 1) if variables.is_unread(ends[side], key)]
        if len(sides) == 1:
            kept = pair[1 - sides[0]]
            layouts[key] = _layout.unify(kept, kept, variables.since)
            unread[sides[0]].add(key)
        else:
            layouts[key] = _lose(trace, variables, key, reason)
    return layouts, unread


def branch(
    trace: Trace, condition: Tensor, sides: Sequence[Callable[[], Any]], variables: Variables
) -> Any:
    """Leaves the variables as the chosen side would, and gives its result."""
    chosen = trace.value(condition)
    start = variables.save()

    def run(side: int) -> State:
        variables.restore(start)
        return variables.save(sides[side]())

    with _capturing(trace) as site:
        # Within a trial only types matter, so nothing is run again. Otherwise the time would double
        # with each level of nesting.
        was_trial, trace.is_trial = trace.is_trial, True
        try:
            with contextlib.nullcontext() if was_trial else trace.inner_scope():
                ends = [run(0), run(1)]
        finally:
            trace.is_trial = was_trial
        layouts, unread = _join(trace, variables, ends, site)

        def code(side: int) -> int:
            end = (ends[side] if was_trial else run(side)) | dict.fromkeys(unread[side], MISSING)
            return _pack(trace, variables, layouts, end, side)

        then, otherwise = (
            trace.function("then", lambda _: code(0)),
            trace.function("else", lambda _: code(1)),
        )
        merged = _unpack(trace, layouts, trace.checked(lib.if_(chosen, then, otherwise)))
    variables.restore(merged)
    return merged[EXTRA]


def _widen(
    trace: Trace, variables: Variables, tried: Layouts, packed: int, after: State, site: str
) -> Layouts:
    before = _unpack(
        trace, tried, packed
    )  # afresh, since the trip may have changed a list in place
    layouts = dict(tried)
    for key in before | after:
        if tried.get(key) is _LOST:
            continue
        old, new = variables.get(before, key), variables.get(after, key)
        try:
            if old is MISSING and variables.is_result(key):
                old = new
            layouts[key] = _layout.unify(old, new, variables.since, in_loop=True)
        except Mismatch as mismatch:
            reason = f"is not set before the loop at {site}, which may make no trip"
            if old is not MISSING:
                first, second = mismatch.args
                reason = f"is {first} before a trip of the loop at {site}, and {second} after it"
            layouts[key] = _lose(trace, variables, key, reason)
    return layouts


def loop(
    trace: Trace,
    first: tuple[Tensor, ...],
    trip: Callable[..., tuple[Any, ...]],
    variables: Variables,
) -> None:
    """`first` holds the condition, and then tensors that `trip` takes and gives back likewise.

    Each attempt carries the variables that the one before saw change, until no more do.
    """
    start = variables.save(first)
    layouts: Layouts = {EXTRA: _layout.unify(first, first, -1)}
    layouts |= {key: Same(value) for key, value in start.items() if key != EXTRA}
    wider = layouts
    raised: list[BaseException] = []

    def body(arguments: Sequence[int]) -> int:
        nonlocal wider
        packed = arguments[0]
        try:
            before = _unpack(trace, layouts, packed)
            variables.restore(before)
            after = variables.save(trip(*before[EXTRA][1:]))
            wider = _widen(trace, variables, layouts, packed, after, site)
            return _pack(trace, variables, layouts, after) if wider == layouts else packed
        except BaseException as error:  # kept from the library, so that the net stays usable
            raised.append(error)
            return packed

    with _capturing(trace) as site:
        while True:
            variables.restore(start)
            packed = _pack(trace, variables, layouts, start)
            goes = trace.function("condition", lambda arguments: lib.item(arguments[0], 0))
            result = lib.while_(goes, trace.function("body", body), packed)
            if raised:
                variables.restore(start)
                raise raised[0]
            trace.checked(result)
            if wider == layouts:
                break
            layouts = wider
    variables.restore(_unpack(trace, layouts, result))
