"""The operator classes for what _arranging, _resampling and _statistics do."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from netkiln._apply import apply
from netkiln._tensor import Axes, Tensor, as_tensor
from netkiln.ops import _arranging, _array, _math, _resampling, _statistics
from netkiln.ops._primitives import Primitive, _plain

Identity = _plain("Identity", Tensor)
DType = _plain("DType", lambda x: x.dtype)
Rank = _plain("Rank", _arranging.rank)
Eye = _plain("Eye", _arranging.eye)
GatherD = _plain("GatherD", _arranging.gather_elements)
Fill = _plain("Fill", lambda dtype, shape, value: _array.full(shape, value, dtype=dtype))
Reciprocal = _plain("Reciprocal", _math.reciprocal)
Sin = _plain("Sin", _math.sin)
Cos = _plain("Cos", _math.cos)
Softplus = _plain("Softplus", lambda x: apply("Softplus", x))


class Slice(Primitive):
    def __call__(self, x: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
        spans = zip(begin, size, strict=True)
        return x[tuple(slice(start, None if n == -1 else start + n) for start, n in spans)]


class StridedSlice(Primitive):
    def __init__(
        self,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> None:
        self._masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)

    def __call__(self, x: Any, begin: Any, end: Any, strides: Any) -> Tensor:
        return _arranging.strided_slice(x, begin, end, strides, *self._masks)


class Unstack(Primitive):
    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        self.axis = axis

    def __call__(self, x: Any) -> tuple[Tensor, ...]:
        return _arranging.unstack(x, self.axis)


class BroadcastTo(Primitive):
    def __init__(self, shape: Sequence[Any]) -> None:
        self.shape = shape

    def __call__(self, x: Any) -> Tensor:
        return _array.broadcast_to(x, self.shape)


class OneHot(Primitive):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, indices: Any, depth: int, on_value: Any, off_value: Any) -> Tensor:
        return _arranging.one_hot(indices, depth, on_value, off_value, self.axis)


class Argmax(Primitive):
    def __init__(self, axis: int = -1, output_type: DTypeLike = "int32") -> None:
        self.axis, self.output_type = axis, output_type

    def __call__(self, x: Any) -> Tensor:
        return _math.argmax(x, self.axis).astype(self.output_type)


class TopK(Primitive):
    def __init__(self, sorted: bool = True) -> None:
        self.sorted = sorted

    def __call__(self, x: Any, k: int) -> tuple[Tensor, Tensor]:
        return _arranging.topk(x, k)


class Sort(Primitive):
    def __init__(self, axis: int = -1, descending: bool = False) -> None:
        self.axis, self.descending = axis, descending

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _arranging.topk(x, int(x.shape[self.axis]), self.axis, self.descending)


class CumSum(Primitive):
    def __call__(self, x: Any, axis: int) -> Tensor:
        return _statistics.cumsum(x, axis)


class L2Normalize(Primitive):
    """`epsilon` bounds the sum of squares from below."""

    def __init__(self, axis: Axes = 0, epsilon: float = 1e-4) -> None:
        self.axis, self.epsilon = axis, epsilon

    def __call__(self, x: Any) -> Tensor:
        squares = _math.sum(_math.square(x), self.axis, True)
        return _math.div(x, _math.maximum(squares, self.epsilon).sqrt())


class LpNorm(Primitive):
    def __init__(
        self, axis: Axes, p: int = 2, keep_dims: bool = False, epsilon: float = 1e-12
    ) -> None:
        self.axis, self.p, self.keep_dims, self.epsilon = axis, p, keep_dims, epsilon

    def __call__(self, x: Any) -> Tensor:
        if self.p == 2:
            norm = _math.sum(_math.square(x), self.axis, self.keep_dims).sqrt()
        else:
            norm = _math.sum(as_tensor(x).abs() ** self.p, self.axis, self.keep_dims) ** (
                1 / self.p
            )
        return _math.maximum(norm, self.epsilon)


class LRN(Primitive):
    def __init__(
        self, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
    ) -> None:
        self.depth_radius, self.bias, self.alpha, self.beta = depth_radius, bias, alpha, beta

    def __call__(self, x: Any) -> Tensor:
        size = 2 * self.depth_radius + 1  # ONNX divides alpha by it
        terms = {"alpha": self.alpha * size, "beta": self.beta, "bias": self.bias}
        return apply("LRN", x, size=size, **{name: float(n) for name, n in terms.items()})


class ResizeNearestNeighbor(Primitive):
    def __init__(
        self, size: Sequence[Any], align_corners: bool = False, half_pixel_centers: bool = False
    ) -> None:
        self.size, self._alignment = size, (align_corners, half_pixel_centers)

    def __call__(self, x: Any) -> Tensor:
        return _resampling.resize(x, self.size, "nearest", *self._alignment)


class ResizeBilinearV2(Primitive):
    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self._alignment = (align_corners, half_pixel_centers)

    def __call__(self, x: Any, size: Sequence[Any]) -> Tensor:
        return _resampling.resize(x, size, "linear", *self._alignment)


class ResizeBilinear(Primitive):
    def __init__(
        self, size: Sequence[Any], align_corners: bool = False, half_pixel_centers: bool = False
    ) -> None:
        self.size, self._alignment = size, (align_corners, half_pixel_centers)

    def __call__(self, x: Any) -> Tensor:
        return _resampling.resize(x, self.size, "linear", *self._alignment)
