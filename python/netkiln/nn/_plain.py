"""Layers without weights."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from netkiln import ops
from netkiln._errors import Error
from netkiln._tensor import Tensor
from netkiln.nn._cell import Cell
from netkiln.nn._layers import require_nchw
from netkiln.ops._nn import Sizes, padding_of, pool, sizes


class MaxPool2d(Cell):
    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        require_nchw(data_format)
        padding_of(pad_mode, padding, 2)
        self.kernel_size, self.stride, self.pad_mode = kernel_size, stride, pad_mode
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def construct(self, x: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.pad_mode, self.padding)
        return pool(
            "MaxPool", x, 2, *window, dilations=sizes(self.dilation, 2), ceil_mode=self.ceil_mode
        )


class AvgPool2d(Cell):
    """The padding of the mode "same" never counts toward an average."""

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        require_nchw(data_format)
        padding_of(pad_mode, padding, 2)
        self.kernel_size, self.stride, self.pad_mode = kernel_size, stride, pad_mode
        self.padding, self.ceil_mode, self.count_include_pad = padding, ceil_mode, count_include_pad

    def construct(self, x: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.pad_mode, self.padding)
        counts = self.count_include_pad and self.pad_mode.lower() == "pad"
        return pool(
            "AveragePool", x, 2, *window, ceil_mode=self.ceil_mode, count_include_pad=counts
        )


class AdaptiveAvgPool2d(Cell):
    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size

    def construct(self, x: Tensor) -> Tensor:
        return ops.adaptive_avg_pool2d(x, self.output_size)


class Flatten(Cell):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def construct(self, x: Tensor) -> Tensor:
        return ops.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)


class Pad(Cell):
    def __init__(self, paddings: Sequence[Sequence[int]], mode: str = "CONSTANT") -> None:
        super().__init__()
        if mode not in ("CONSTANT", "REFLECT"):
            raise Error(f"mode is {mode!r}; choose CONSTANT or REFLECT", "unsupported")
        self.paddings, self.mode = paddings, mode

    def construct(self, x: Tensor) -> Tensor:
        return ops.pad(x, [n for pair in reversed(self.paddings) for n in pair], self.mode.lower())


class ConstantPad2d(Cell):
    """`padding` is one number, or left, right, top and bottom."""

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__()
        self.padding, self.value = [padding] * 4 if isinstance(padding, int) else padding, value

    def construct(self, x: Tensor) -> Tensor:
        return ops.pad(x, self.padding, value=self.value)


class ZeroPad2d(ConstantPad2d):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0)


class Upsample(Cell):
    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def construct(self, x: Tensor) -> Tensor:
        return ops.interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)


class PixelShuffle(Cell):
    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def construct(self, x: Tensor) -> Tensor:
        return ops.pixel_shuffle(x, self.upscale_factor)


class OneHot(Cell):
    def __init__(
        self,
        axis: int = -1,
        depth: int = 1,
        on_value: float = 1.0,
        off_value: float = 0.0,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self.axis, self.depth = axis, depth
        self.on_value, self.off_value = Tensor(on_value, dtype), Tensor(off_value, dtype)

    def construct(self, indices: Tensor) -> Tensor:
        return ops.one_hot(indices, self.depth, self.on_value, self.off_value, self.axis)


class Identity(Cell):
    def construct(self, x: Any) -> Any:
        return x


class Dropout(Cell):
    """At inference it does nothing."""

    def __init__(
        self, keep_prob: float = 0.5, p: float | None = None, dtype: DTypeLike | None = None
    ) -> None:
        super().__init__()
        self.keep_prob, self.p = keep_prob, p

    def construct(self, x: Any) -> Any:
        return x


class Dropout2d(Dropout):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)
