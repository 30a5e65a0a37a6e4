"""Operators that cut, repeat, reorder and pick elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln._apply import apply, apply_many, operands
from netkiln._errors import Error
from netkiln._tensor import Tensor, as_tensor
from netkiln.ops import _array, _math
from netkiln.ops._array import _axis


def _along(x: Tensor, axis: int, part: slice) -> Tensor:
    return x[(*[slice(None)] * _axis(axis, x.ndim), part)]


def _listed(value: int | Sequence[int]) -> list[int]:
    return [int(value)] if isinstance(value, int | np.integer) else list(value)


def cat(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    return _array.concat(tensors, axis)


def rank(input_x: Any) -> int:
    return as_tensor(input_x).ndim


def unsqueeze(input: Any, dim: int) -> Tensor:
    return _array.expand_dims(input, dim)


def unstack(input_x: Any, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(part.squeeze(axis) for part in _array.split(input_x, 1, axis))


def chunk(input: Any, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Parts of one size but for the last, so there may be fewer than `chunks`."""
    return _array.split(input, -(-int(as_tensor(input).shape[axis]) // chunks), axis)


def tensor_split(
    input: Any, indices_or_sections: int | Sequence[int], axis: int = 0
) -> tuple[Tensor, ...]:
    """As numpy.array_split."""
    x, cuts = as_tensor(input), indices_or_sections
    if isinstance(cuts, int):
        size, rest = divmod(int(x.shape[axis]), cuts)
        cuts = [part * size + min(part, rest) for part in range(1, cuts)]
    return tuple(_along(x, axis, slice(*span)) for span in itertools.pairwise([0, *cuts, None]))


def flip(input: Any, dims: Sequence[int]) -> Tensor:
    x = as_tensor(input)
    axes = {_axis(axis, x.ndim) for axis in _listed(dims)}
    return x[tuple(slice(None, None, -1 if axis in axes else None) for axis in range(x.ndim))]


def roll(
    input: Any, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Tensor:
    x = as_tensor(input)
    if dims is None:
        return roll(x.reshape(-1), shifts, 0).reshape(x.shape)
    for shift, axis in np.broadcast(_listed(shifts), _listed(dims)):
        cut = -int(shift) % max(int(x.shape[axis]), 1)
        if cut:
            x = cat([_along(x, axis, slice(cut, None)), _along(x, axis, slice(cut))], int(axis))
    return x


def repeat_interleave(input: Any, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
    """As numpy.repeat."""
    x = as_tensor(input)
    if axis is None:
        x, axis = x.reshape(-1), 0
    return _array.gather(x, np.repeat(np.arange(int(x.shape[axis])), repeats), axis)


def repeat_elements(x: Any, rep: int, axis: int = 0) -> Tensor:
    return repeat_interleave(x, rep, axis)


def gather_elements(input: Any, dim: int, index: Any) -> Tensor:
    return apply("GatherElements", input, index, axis=dim)


def masked_fill(input_x: Any, mask: Any, value: Any) -> Tensor:
    x = as_tensor(input_x)
    return _math.where(mask, Tensor(value, x.dtype), x)


def one_hot(
    indices: Any, depth: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1
) -> Tensor:
    """An index outside 0 to depth - 1 gives `off_value` throughout."""
    x = as_tensor(indices)
    axis = _axis(axis, x.ndim + 1)
    classes = np.arange(depth, dtype=x.dtype).reshape(-1, *[1] * (x.ndim - axis))
    return apply("Where", x.expand_dims(axis) == classes, *operands(on_value, off_value))


def eye(n: int, m: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    return Tensor(np.eye(n, m), np.float32 if dtype is None else dtype)


def topk(
    input: Any, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The values and their int32 positions, always sorted."""
    values, places = apply_many("TopK", input, [k], axis=dim, largest=largest)
    return values, places.astype(np.int32)


def pixel_shuffle(input: Any, upscale_factor: int) -> Tensor:
    return apply("DepthToSpace", input, blocksize=upscale_factor, mode="CRD")


def strided_slice(
    input_x: Any,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Bit i of a mask is about entry i."""
    if not len(begin) == len(end) == len(strides):
        raise Error(f"begin {begin}, end {end} and strides {strides} differ in length")
    key: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << place
        if ellipsis_mask & bit:
            key.append(...)
        elif new_axis_mask & bit:
            key.append(None)
        elif shrink_axis_mask & bit:
            key.append(start)
        else:
            start, stop = None if begin_mask & bit else start, None if end_mask & bit else stop
            key.append(slice(start, stop, step))
    return as_tensor(input_x)[tuple(key)]
