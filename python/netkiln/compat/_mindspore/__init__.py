"""The modules of `mindspore`, and the names in each."""

from types import ModuleType
from typing import Any

import numpy as np

import netkiln
from netkiln import Parameter, ParameterTuple, Tensor, initializer, nn, ops
from netkiln.compat._absent import DATA, TRAINING, absent, absent_names
from netkiln.compat._importing import Alias, Table
from netkiln.compat._mindspore import compiling, context, serialization
from netkiln.compat._mindspore.numpy import NAMES as NUMPY


def _named(module: ModuleType, names: str | None = None) -> dict[str, Any]:
    return {name: getattr(module, name) for name in (names.split() if names else module.__all__)}


_TYPES = _named(
    netkiln, "bool_ float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
)
_TYPES |= {"half": netkiln.float16, "single": netkiln.float32, "double": netkiln.float64}
_TYPES |= {"Type": np.dtype, "dtype_to_nptype": lambda dtype: dtype.type}
_TYPES |= {"pytype_to_dtype": np.dtype}

_CONTEXT = _named(netkiln, "GRAPH_MODE PYNATIVE_MODE")
_CONTEXT |= _named(context, "set_context get_context get_auto_parallel_context ParallelMode")
_CONTEXT |= absent_names("mindspore", "set_auto_parallel_context reset_auto_parallel_context")

_FILES = _named(serialization, "export load load_checkpoint save_checkpoint")
_FILES |= _named(netkiln, "load_param_into_net")

_PARAMETERS = {"Parameter": Parameter, "ParameterTuple": ParameterTuple}
_JIT: dict[str, Any] = {"jit": compiling.jit, "ms_function": compiling.jit}
_JIT |= dict.fromkeys(("lazy_inline", "jit_class"), compiling.unchanged)
_COMMON = _TYPES | _PARAMETERS | _JIT | {"Tensor": Tensor, "set_seed": initializer.set_seed}
_COMMON |= absent_names("mindspore", "RowTensor")

_TRAIN = _FILES | {"Model": serialization.Model}
_TRAIN |= absent_names(
    "mindspore.train",
    "Callback CheckpointConfig DynamicLossScaleManager FixedLossScaleManager LossMonitor "
    "ModelCheckpoint SummaryCollector SummaryRecord TimeMonitor",
)

_NN = _named(nn) | {"GraphCell": serialization.GraphCell}
# Subclasses redefine the setter of `target`.
_NN["Optimizer"] = absent("mindspore.nn.Optimizer", target=property())
_NN |= absent_names(
    "mindspore.nn",
    "Accuracy Adagrad Adam AdamWeightDecay BCELoss BCEWithLogitsLoss CrossEntropyLoss "
    "DistributedGradReducer DynamicLossScaleUpdateCell FixedLossScaleUpdateCell L1Loss Lamb "
    "LossBase Metric Momentum MSELoss NLLLoss RMSProp SGD SmoothL1Loss "
    "SoftmaxCrossEntropyWithLogits SyncBatchNorm Top1CategoricalAccuracy Top5CategoricalAccuracy "
    "TrainOneStepCell TrainOneStepWithLossScaleCell WithEvalCell WithLossCell",
)

# Other names for the same operators, most of them from MindSpore 1.
_ALIASES = (
    "TensorAdd=Add Pack=Stack Unpack=Unstack GatherV2=Gather Gelu=GeLU tensor_add=add "
    "tensor_sub=sub tensor_mul=mul tensor_div=div reduce_mean=mean select=where "
    "permute=transpose clip=clamp bmm=matmul"
)
_OPS = _named(ops) | _named(compiling, "constexpr Map MultitypeFuncGraph")
_OPS |= {old: getattr(ops, new) for old, new in (pair.split("=") for pair in _ALIASES.split())}
_OPS |= {"HyperMap": compiling.Map, "dtype": ops.DType(), "fill": ops.Fill()}
_OPS |= {"reduce_sum": ops.ReduceSum()}
_OPS |= {"stop_gradient": lambda value: value, "depend": lambda value, expr: value}
_OPS |= absent_names(
    "mindspore.ops", "AllGather AllReduce GradOperation ReduceOp clip_by_global_norm"
)

_TOP = _COMMON | _CONTEXT | _TRAIN | {"__version__": "2.10.0", "set_device": context.set_device}
_TOP |= absent_names("mindspore", "grad value_and_grad")

_LAYER_MODULES = "activation basic container conv normalization pooling"
_TRAINING_MODULES = (
    "amp boost communication experimental nn.learning_rate_schedule nn.loss nn.metrics nn.optim "
    "nn.wrap parallel profiler train.amp train.callback train.loss_scale_manager train.metrics "
    "train.summary"
)

MODULES: Table = {
    "mindspore": _TOP | {"dtype": Alias("mindspore.common.dtype")},
    "mindspore.common": _COMMON,
    "mindspore.common.api": _JIT,
    "mindspore.common.dtype": _TYPES,
    "mindspore.common.initializer": _named(initializer),
    "mindspore.common.parameter": _PARAMETERS,
    "mindspore.common.tensor": {"Tensor": Tensor},
    "mindspore.context": _CONTEXT,
    "mindspore.nn": _NN,
    "mindspore.nn.cell": {"Cell": nn.Cell, "GraphCell": serialization.GraphCell},
    "mindspore.nn.layer": _NN,
    **{f"mindspore.nn.layer.{name}": _NN for name in _LAYER_MODULES.split()},
    "mindspore.numpy": NUMPY | _TYPES,
    "mindspore.ops": _OPS,
    "mindspore.ops.composite": _OPS,
    "mindspore.ops.functional": _OPS,
    "mindspore.ops.operations": _OPS,
    "mindspore.ops.primitive": {"Primitive": ops.Primitive, "constexpr": compiling.constexpr},
    "mindspore.train": _TRAIN,
    "mindspore.train.model": {"Model": serialization.Model, "ParallelMode": context.ParallelMode},
    "mindspore.train.serialization": _FILES | {"context": Alias("mindspore.context")},
    **dict.fromkeys((f"mindspore.{name}" for name in _TRAINING_MODULES.split()), TRAINING),
    # A decorator, so it is called as a module of optimisers is imported.
    "mindspore.nn.optim.optimizer": {
        "Optimizer": _NN["Optimizer"],
        "opt_init_args_register": compiling.unchanged,
    },
    "mindspore.dataset": DATA,
    "mindspore.mindrecord": DATA,
}
