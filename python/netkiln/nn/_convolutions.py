"""Convolutions, with MindSpore's signatures and defaults."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln import ops
from netkiln._errors import Error
from netkiln._tensor import Tensor
from netkiln.nn._cell import Cell
from netkiln.nn._layers import BatchNorm2d, _activation, _bias, _BnAct, _weight, require_nchw
from netkiln.ops._nn import Sizes, convolve, padding_of, sizes
from netkiln.ops._resampling import convolve_transposed


class _Convolution(Cell):
    """As in MindSpore, one of rank 1 has the weight and the window of an image with one row."""

    _rank: int
    _is_transposed = False
    output_padding: Sizes = 0

    def _set_window(
        self, kernel_size: Sizes, stride: Sizes, pad_mode: str, padding: Sizes, dilation: Sizes
    ) -> None:
        padding_of(pad_mode, padding, self._rank)
        row = (1,) if self._rank == 1 else ()
        self.kernel_size, self.stride, self.dilation = (
            row + sizes(each, self._rank) for each in (kernel_size, stride, dilation)
        )
        self.pad_mode = pad_mode
        self.padding = (0, 0, *sizes(padding, 2)) if row else padding

    def _set_weights(
        self,
        channels: tuple[int, int],
        group: int,
        has_bias: bool,
        inits: tuple[Any, Any],
        dtype: DTypeLike,
    ) -> None:
        if group < 1 or channels[0] % group or channels[1] % group:
            raise Error(f"{group} groups do not divide {channels[0]} and {channels[1]} channels")
        (self.in_channels, self.out_channels), self.group, self.has_bias = channels, group, has_bias
        weight_init, bias_init = inits
        if self._rank == 1 and isinstance(weight_init, Tensor) and weight_init.ndim == 3:
            weight_init = weight_init.expand_dims(2)
        whole, grouped = channels if self._is_transposed else channels[::-1]
        self.weight = _weight(weight_init, (whole, grouped // group, *self.kernel_size), dtype)
        self.bias = _bias(bias_init, self.out_channels, self.weight) if has_bias else None

    def construct(self, x: Tensor) -> Tensor:
        x = x.expand_dims(2) if self._rank == 1 else x
        given = (x, self.weight, self.bias, self.stride, self.pad_mode, self.padding)
        if self._is_transposed and self._rank == 2:
            # Unlike other frameworks, and its own Conv3dTranspose, MindSpore appends zeros here.
            x = convolve_transposed(*given, 0, self.dilation, self.group)
            rows, columns = sizes(self.output_padding, 2)
            x = ops.pad(x, (0, columns, 0, rows)) if rows or columns else x
        elif self._is_transposed:
            x = convolve_transposed(*given, self.output_padding, self.dilation, self.group)
        else:
            x = convolve(*given, self.dilation, self.group)
        return x.squeeze(2) if self._rank == 1 else x


def _require_ncdhw(data_format: str) -> None:
    if data_format != "NCDHW":
        raise Error(f"data_format is {data_format!r}, and netkiln has only NCDHW", "unsupported")


class Conv1d(_Convolution):
    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self._set_window(kernel_size, stride, pad_mode, padding, dilation)
        inits = (weight_init, bias_init)
        self._set_weights((in_channels, out_channels), group, has_bias, inits, dtype)


class Conv2d(_Convolution):
    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCHW",
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        require_nchw(data_format)
        self._set_window(kernel_size, stride, pad_mode, padding, dilation)
        inits = (weight_init, bias_init)
        self._set_weights((in_channels, out_channels), group, has_bias, inits, dtype)

    def conv2d(self, x: Tensor, weight: Tensor) -> Tensor:
        """Subclasses written for MindSpore call this and `bias_add`."""
        window = (self.stride, self.pad_mode, self.padding, self.dilation)
        return convolve(x, weight, None, *window, self.group)

    bias_add = ops.BiasAdd()


class Conv3d(_Convolution):
    _rank = 3

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCDHW",
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        _require_ncdhw(data_format)
        self._set_window(kernel_size, stride, pad_mode, padding, dilation)
        inits = (weight_init, bias_init)
        self._set_weights((in_channels, out_channels), group, has_bias, inits, dtype)


class Conv1dTranspose(_Convolution):
    _rank, _is_transposed = 1, True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self._set_window(kernel_size, stride, pad_mode, padding, dilation)
        inits = (weight_init, bias_init)
        self._set_weights((in_channels, out_channels), group, has_bias, inits, dtype)


class Conv2dTranspose(_Convolution):
    _rank, _is_transposed = 2, True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self.output_padding = output_padding
        self._set_window(kernel_size, stride, pad_mode, padding, dilation)
        inits = (weight_init, bias_init)
        self._set_weights((in_channels, out_channels), group, has_bias, inits, dtype)


class Conv3dTranspose(_Convolution):
    _rank, _is_transposed = 3, True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        output_padding: Sizes = 0,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCDHW",
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        _require_ncdhw(data_format)
        self.output_padding = output_padding
        self._set_window(kernel_size, stride, pad_mode, padding, dilation)
        inits = (weight_init, bias_init)
        self._set_weights((in_channels, out_channels), group, has_bias, inits, dtype)


class Conv2dBnAct(_BnAct):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = "normal",
        bias_init: Any = "zeros",
        has_bn: bool = False,
        momentum: float = 0.997,
        eps: float = 1e-5,
        activation: Any = None,
        alpha: float = 0.2,
        after_fake: bool = True,
    ) -> None:
        super().__init__()
        window = (kernel_size, stride, pad_mode, padding, dilation)
        self.conv = Conv2d(
            in_channels, out_channels, *window, group, has_bias, weight_init, bias_init
        )
        self.has_bn = has_bn
        if has_bn:
            self.batchnorm = BatchNorm2d(out_channels, eps, momentum)
        self.activation = _activation(activation, alpha)

    def construct(self, x: Tensor) -> Any:
        return self._finish(self.conv(x))
