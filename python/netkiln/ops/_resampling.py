"""Operators that enlarge or shrink an image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netkiln._apply import apply, integers
from netkiln._errors import Error
from netkiln._tensor import Tensor, as_tensor
from netkiln.ops._nn import Sizes, padding_of, sizes

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear"}


def resize(
    input: Any, size: Any, mode: str, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    """`mode` is ONNX's, and `size` is for the spatial axes."""
    if align_corners and half_pixel_centers:
        raise Error("align_corners and half_pixel_centers cannot both be True")
    if half_pixel_centers and mode == "nearest":
        raise Error("half_pixel_centers is not supported with nearest neighbours", "unsupported")
    x = as_tensor(input)
    places = "half_pixel" if half_pixel_centers else "asymmetric"
    rounding = "round_prefer_ceil" if align_corners else "floor"
    return apply(
        "Resize",
        *(x, None, None, integers([*x.shape[:2], *size])),
        mode=mode,
        coordinate_transformation_mode="align_corners" if align_corners else places,
        nearest_mode=rounding if mode == "nearest" else None,
    )


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    x = as_tensor(input)
    if mode not in _MODES:
        raise Error(f"mode is {mode!r}; choose from {', '.join(_MODES)}", "unsupported")
    if (size is None) == (scale_factor is None):
        raise Error("give either size or scale_factor")
    if scale_factor is not None:
        factors = np.broadcast_to(scale_factor, x.ndim - 2).tolist()
        size = [_scaled(old, factor) for old, factor in zip(x.shape[2:], factors, strict=True)]
    elif not isinstance(size, tuple | list):
        size = [size] * (x.ndim - 2)
    is_centred = mode != "nearest" and not align_corners
    return resize(x, size, _MODES[mode], bool(align_corners), is_centred)


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, Tensor):
        return (size.astype(np.float64) * factor).astype(np.int64)
    return math.floor(size * factor)


def convolve_transposed(
    x: Any,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    pad_mode: str,
    padding: Sizes,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """It gives the largest size that the convolution with this window takes to that of `x`, in the
    mode "same", and in "valid" where the stride exceeds the window."""
    rank, mode = weight.ndim - 2, pad_mode.lower()
    strides, dilations = sizes(stride, rank), sizes(dilation, rank)
    pads, extra = padding_of(mode, padding, rank).get("pads"), list(sizes(output_padding, rank))
    if mode != "pad":
        if any(extra):
            raise Error("output_padding must be 0 unless pad_mode is 'pad'")
        window = zip(weight.shape[2:], strides, dilations, strict=True)
        overlaps = [(kernel - 1) * gap + 1 - step for kernel, step, gap in window]
        extra = [max(-overlap, 0) for overlap in overlaps]
        cut = [max(overlap, 0) if mode == "same" else 0 for overlap in overlaps]
        pads = [total // 2 for total in cut] + [total - total // 2 for total in cut]
    options = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra}
    return apply("ConvTranspose", x, weight, bias, group=groups, **options)
