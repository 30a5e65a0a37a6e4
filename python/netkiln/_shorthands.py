"""The methods of Tensor that only pass it to a function of netkiln.ops, or to another method."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import netkiln
from netkiln._errors import Error

if TYPE_CHECKING:
    from netkiln._tensor import Tensor


def _function(name: str) -> Callable[..., Any]:
    def method(self: "Tensor", /, *args: Any, **kwargs: Any) -> Any:
        return getattr(netkiln.ops, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"See netkiln.ops.{name}."
    return method


def _conversion(dtype: str) -> Callable[[Any], "Tensor"]:
    def method(self: "Tensor") -> "Tensor":
        return self.astype(dtype)

    return method


class Shorthands:
    add, sub, mul, div = _function("add"), _function("sub"), _function("mul"), _function("div")
    pow, square, rsqrt = _function("pow"), _function("square"), _function("rsqrt")
    sin, cos, erf = _function("sin"), _function("cos"), _function("erf")
    floor, ceil, round = _function("floor"), _function("ceil"), _function("round")
    matmul, softmax, clamp = _function("matmul"), _function("softmax"), _function("clamp")
    var, std, to = _function("var"), _function("std"), _function("cast")
    split, chunk, topk = _function("split"), _function("chunk"), _function("topk")
    tile, flip, roll = _function("tile"), _function("flip"), _function("roll")
    gather_elements, masked_fill = _function("gather_elements"), _function("masked_fill")

    def repeat_interleave(self, repeats: int | Sequence[int], dim: int | None = None) -> "Tensor":
        return netkiln.ops.repeat_interleave(self, repeats, dim)

    def unbind(self, dim: int = 0) -> tuple["Tensor", ...]:
        return netkiln.ops.unstack(self, dim)

    def expand_as(self, x: "Tensor") -> "Tensor":
        return netkiln.ops.broadcast_to(self, x.shape)

    def reshape_as(self, other: "Tensor") -> "Tensor":
        return netkiln.ops.reshape(self, other.shape)

    def t(self) -> "Tensor":
        if self.dim() > 2:
            raise Error(f"t() is for matrices, not rank {self.dim()}; use swapaxes", "type")
        return netkiln.ops.swapaxes(self, 0, -1)

    def dim(self) -> int:
        return netkiln.ops.rank(self)

    # Last, since they hide the built-in names from the annotations above.
    half, long = _conversion("float16"), _conversion("int64")
    float, int, bool = _conversion("float32"), _conversion("int32"), _conversion("bool")
