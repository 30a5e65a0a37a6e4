"""mindspore.numpy, whose default types are 32 bits wide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln import Tensor, ops
from netkiln._errors import Error


def array(obj: Any, dtype: DTypeLike | None = None) -> Tensor:
    x = Tensor(obj, dtype)
    narrow = {"int64": np.int32, "float64": np.float32}.get(x.dtype.name)
    return x.astype(narrow) if narrow and dtype is None and not isinstance(obj, Tensor) else x


def arange(
    start: Any, stop: Any = None, step: Any = None, dtype: DTypeLike | None = None
) -> Tensor:
    x = ops.arange(start, stop, 1 if step is None else step)
    return x.astype((np.int32 if x.dtype.kind == "i" else x.dtype) if dtype is None else dtype)


def zeros(shape: Any, dtype: DTypeLike = np.float32) -> Tensor:
    return ops.zeros(shape, dtype)


def tile(a: Any, reps: int | Sequence[int]) -> Tensor:
    return ops.tile(a, [reps] if isinstance(reps, int) else reps)


def roll(a: Any, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    return ops.roll(a, shift, axis)


def split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, int) and x.shape[axis] % indices_or_sections:
        raise Error(f"cannot split {x.shape[axis]} into {indices_or_sections} equal parts", "type")
    return list(ops.tensor_split(x, indices_or_sections, axis))


_SAME = (
    "abs broadcast_to cos exp expand_dims log matmul maximum minimum ones ones_like reshape sin "
    "sqrt squeeze stack swapaxes tanh where zeros_like"
)
NAMES: dict[str, Any] = {name: getattr(ops, name) for name in _SAME.split()}
NAMES |= {f.__name__: f for f in (array, arange, zeros, tile, roll, split)}
NAMES |= {"asarray": array, "concatenate": ops.concat, "pi": np.pi}
