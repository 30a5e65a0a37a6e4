"""The operators of neural networks. Images are NCHW."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from netkiln import _apply
from netkiln._apply import apply
from netkiln._errors import Error
from netkiln._tensor import Tensor, as_tensor
from netkiln.ops import _math

Sizes: TypeAlias = int | Sequence[int]


def sizes(value: Sizes, rank: int) -> tuple[int, ...]:
    """One for each spatial axis. A list that begins with the batch and channels loses those."""
    items = (value,) if isinstance(value, int | np.integer) else tuple(value)
    if len(items) not in (1, rank, rank + 2):
        raise Error(f"expected a number or {rank} numbers, not {value}")
    return tuple(map(int, items * rank if len(items) == 1 else items[-rank:]))


def padding_of(pad_mode: str, padding: Sizes, rank: int) -> dict[str, Any]:
    """ONNX's attributes. `padding` has one number, one for each axis, or a pair for each axis."""
    mode = pad_mode.lower()
    if mode not in ("same", "valid", "pad"):
        raise Error(f"pad_mode is {pad_mode!r}; choose from same, valid and pad")
    if not isinstance(padding, int | np.integer) and len(padding) == 2 * rank:
        pads = [*padding[::2], *padding[1::2]]
    else:
        pads = [*sizes(padding, rank)] * 2
    if mode != "pad" and any(pads):
        raise Error(f"padding is {padding}, and must be 0 unless pad_mode is 'pad'")
    return {"auto_pad": "SAME_UPPER"} if mode == "same" else {"pads": pads}


def convolve(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Sizes,
    pad_mode: str,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    rank = as_tensor(weight).ndim - 2
    window = {"strides": sizes(stride, rank), "dilations": sizes(dilation, rank)}
    return apply(
        "Conv", x, weight, bias, group=groups, **window, **padding_of(pad_mode, padding, rank)
    )


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    pad_mode: str = "valid",
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    return convolve(input, weight, bias, stride, pad_mode, padding, dilation, groups)


def pool(
    op: str,
    x: Any,
    rank: int,
    kernel: Sizes,
    stride: Sizes,
    pad_mode: str,
    padding: Sizes = 0,
    **attributes: Any,
) -> Tensor:
    x = as_tensor(x)
    if x.ndim == rank + 1:
        batch = pool(op, x.expand_dims(0), rank, kernel, stride, pad_mode, padding, **attributes)
        return batch.squeeze(0)
    window = {"kernel_shape": sizes(kernel, rank), "strides": sizes(stride, rank)}
    return apply(op, x, **window, **padding_of(pad_mode, padding, rank), **attributes)


def max_pool2d(
    x: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    options = {"dilations": sizes(dilation, 2), "ceil_mode": ceil_mode}
    return pool("MaxPool", x, 2, kernel_size, stride or kernel_size, "pad", padding, **options)


def avg_pool2d(
    input_x: Any,
    kernel_size: Sizes = 1,
    stride: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return pool("AveragePool", input_x, 2, kernel_size, stride, "pad", padding, **options)


def adaptive_avg_pool2d(input: Any, output_size: int | Sequence[int | None]) -> Tensor:
    x = as_tensor(input)
    wanted = [output_size] * 2 if isinstance(output_size, int) else list(output_size)
    if wanted == [1, 1]:
        return apply("GlobalAveragePool", x) if x.ndim == 4 else x.mean((-2, -1), True)
    have = [int(size) for size in x.shape[-2:]]
    want = [new or old for new, old in zip(wanted, have, strict=True)]
    if all(old % new == 0 for new, old in zip(want, have, strict=True)):
        window = [old // new for new, old in zip(want, have, strict=True)]
        return avg_pool2d(x, window, window)
    for axis, new, old in zip((-2, -1), want, have, strict=True):
        spans = [slice(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
        keys = [(..., span, *[slice(None)] * (-1 - axis)) for span in spans]
        x = apply("Concat", *(x[key].mean(axis, True) for key in keys), axis=axis)
    return x


def dense(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """`weight` is [out, in]."""
    x = as_tensor(input)
    if x.ndim == 2:
        return apply("Gemm", x, weight, bias, transB=1)
    product = _math.matmul(x, as_tensor(weight).T)
    return product if bias is None else product + bias


def bias_add(input_x: Any, bias: Any) -> Tensor:
    return _math.add(input_x, as_tensor(bias).reshape(-1, *[1] * (as_tensor(input_x).ndim - 2)))


def batch_norm(
    input_x: Any, running_mean: Any, running_var: Any, weight: Any, bias: Any, *, eps: float = 1e-5
) -> Tensor:
    """It computes in the type of the statistics, whatever the fp16 flags say."""
    x = as_tensor(input_x)
    statistics = [Tensor(each) for each in (weight, bias, running_mean, running_var)]
    wide = _apply.cast(x, statistics[0].dtype)
    return apply("BatchNormalization", wide, *statistics, epsilon=float(eps)).astype(x.dtype)


def relu(input: Any) -> Tensor:
    return apply("Relu", input)


def relu6(x: Any) -> Tensor:
    return _math.clamp(x, 0, 6)


def leaky_relu(input: Any, alpha: float = 0.2) -> Tensor:
    return apply("LeakyRelu", input, alpha=float(alpha))


def prelu(input: Any, weight: Any) -> Tensor:
    x = as_tensor(input)
    return apply("PRelu", x, Tensor(weight, x.dtype).reshape(-1, *[1] * (x.ndim - 2)))


def elu(input_x: Any, alpha: float = 1.0) -> Tensor:
    return apply("Elu", input_x, alpha=float(alpha))


def gelu(input: Any, approximate: str = "none") -> Tensor:
    return apply("Gelu", input, approximate=approximate)


def silu(input: Any) -> Tensor:
    return _math.mul(input, _math.sigmoid(input))


def hardsigmoid(input: Any) -> Tensor:
    return apply("HardSigmoid", input, alpha=1 / 6, beta=0.5)


def hardswish(input: Any) -> Tensor:
    return apply("HardSwish", input)


def softmax(input: Any, axis: int = -1) -> Tensor:
    return apply("Softmax", input, axis=axis)


def log_softmax(logits: Any, axis: int = -1) -> Tensor:
    return apply("LogSoftmax", logits, axis=axis)


def softplus(input: Any, beta: float = 1, threshold: float = 20) -> Tensor:
    x = as_tensor(input)
    scaled = x if beta == 1 else x * beta
    smooth = apply("Softplus", scaled)
    return _math.where(scaled > threshold, x, smooth if beta == 1 else smooth / beta)


def mish(x: Any) -> Tensor:
    return _math.mul(x, apply("Softplus", x).tanh())


def selu(input_x: Any) -> Tensor:
    return apply("Selu", input_x)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return _math.clamp(input, min_val, max_val)


def dropout(input: Any, p: float = 0.5, training: bool = True, seed: int | None = None) -> Tensor:
    if training and p:
        raise Error(
            "dropout with training=True is training, which netkiln does not do", "unsupported"
        )
    return as_tensor(input)
