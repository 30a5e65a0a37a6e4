"""Layers with weights, with MindSpore's signatures and defaults."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln import ops
from netkiln._apply import apply
from netkiln._errors import Error
from netkiln._parameter import Parameter
from netkiln._tensor import Tensor
from netkiln.initializer import HeUniform, Uniform, initializer
from netkiln.nn._activations import LeakyReLU, get_activation
from netkiln.nn._cell import Cell


def _weight(init: Any, shape: Sequence[int], dtype: DTypeLike) -> Parameter:
    if min(shape) < 1:
        raise Error(f"channels and kernel sizes must be positive, and these give {list(shape)}")
    init = HeUniform(math.sqrt(5)) if init is None else init
    return Parameter(initializer(init, shape, dtype), "weight")


def _bias(init: Any, size: int, weight: Parameter) -> Parameter:
    init = Uniform(1 / math.sqrt(math.prod(weight.shape[1:]))) if init is None else init
    return Parameter(initializer(init, size, weight.dtype), "bias")


def _activation(given: Any, alpha: float = 0.2) -> Any:
    if given == "leakyrelu":
        return LeakyReLU(alpha)
    return get_activation(given) if isinstance(given, str) else given


def require_nchw(data_format: str) -> None:
    if data_format != "NCHW":
        raise Error(f"data_format is {data_format!r}, and netkiln has only NCHW", "unsupported")


class Dense(Cell):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Any = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.has_bias = in_channels, out_channels, has_bias
        self.weight = _weight(weight_init, (out_channels, in_channels), dtype)
        self.bias = _bias(bias_init, out_channels, self.weight) if has_bias else None
        self.activation = _activation(activation)

    def construct(self, x: Tensor) -> Any:
        x = ops.dense(x, self.weight, self.bias)
        return x if self.activation is None else self.activation(x)


class _BatchNorm(Cell):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        require_nchw(data_format)
        if use_batch_statistics:
            raise Error(
                "use_batch_statistics=True is training, which netkiln does not do", "unsupported"
            )
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.moving_mean = Parameter(
            initializer(moving_mean_init, num_features, dtype), "mean", False
        )
        self.moving_variance = Parameter(
            initializer(moving_var_init, num_features, dtype), "variance", False
        )
        self.gamma = Parameter(initializer(gamma_init, num_features, dtype), "gamma", affine)
        self.beta = Parameter(initializer(beta_init, num_features, dtype), "beta", affine)

    def construct(self, x: Tensor) -> Tensor:
        statistics = (self.moving_mean, self.moving_variance)
        return ops.batch_norm(x, *statistics, self.gamma, self.beta, eps=self.eps)


class BatchNorm1d(_BatchNorm):
    pass


class BatchNorm2d(_BatchNorm):
    pass


class BatchNorm3d(Cell):
    """It takes BatchNorm2d's arguments. MindSpore keeps the parameters in a child."""

    def __init__(self, num_features: int, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.bn2d = BatchNorm2d(num_features, *args, **kwargs)

    def construct(self, x: Tensor) -> Any:
        return self.bn2d(x)


class GroupNorm(Cell):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise Error(f"{num_groups} groups do not divide {num_channels} channels")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.gamma = Parameter(initializer(gamma_init, num_channels, dtype), "gamma", affine)
        self.beta = Parameter(initializer(beta_init, num_channels, dtype), "beta", affine)

    def construct(self, x: Tensor) -> Tensor:
        return ops.group_norm(x, self.num_groups, self.gamma, self.beta, self.eps)


class LayerNorm(Cell):
    def __init__(
        self,
        normalized_shape: Sequence[int],
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.epsilon = normalized_shape, epsilon
        self.begin_norm_axis, self.begin_params_axis = begin_norm_axis, begin_params_axis
        self.gamma = Parameter(initializer(gamma_init, normalized_shape, dtype), "gamma")
        self.beta = Parameter(initializer(beta_init, normalized_shape, dtype), "beta")

    def _normalised(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        options = {"axis": self.begin_norm_axis, "epsilon": float(self.epsilon)}
        return apply(
            "LayerNormalization", x, gamma.astype(x.dtype), beta.astype(x.dtype), **options
        )

    def construct(self, x: Tensor) -> Tensor:
        return self._normalised(x, self.gamma, self.beta)

    def layer_norm(self, x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Subclasses written for MindSpore call this. It also gives the mean and the variance."""
        axes = list(range(x.ndim))[self.begin_norm_axis :]
        return self._normalised(x, gamma, beta), x.mean(axes, True), ops.var(x, axes, 0, True)


class Embedding(Cell):
    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,
        embedding_table: Any = "normal",
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self.vocab_size, self.embedding_size = vocab_size, embedding_size
        table = initializer(embedding_table, (vocab_size, embedding_size), dtype)
        self.embedding_table = Parameter(table, "embedding_table")

    def construct(self, ids: Tensor) -> Tensor:
        return ops.gather(self.embedding_table, ids, 0)


class _BnAct(Cell):
    def _finish(self, x: Tensor) -> Any:
        x = self.batchnorm(x) if self.has_bn else x
        return x if self.activation is None else self.activation(x)


class DenseBnAct(_BnAct):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = "normal",
        bias_init: Any = "zeros",
        has_bias: bool = True,
        has_bn: bool = False,
        momentum: float = 0.9,
        eps: float = 1e-5,
        activation: Any = None,
        alpha: float = 0.2,
        after_fake: bool = True,
    ) -> None:
        super().__init__()
        self.dense = Dense(in_channels, out_channels, weight_init, bias_init, has_bias)
        self.has_bn = has_bn
        if has_bn:
            self.batchnorm = BatchNorm1d(out_channels, eps, momentum)
        self.activation = _activation(activation, alpha)

    def construct(self, x: Tensor) -> Any:
        return self._finish(self.dense(x))
