"""Small ONNX models that between them reach every kernel and layout rule of the CUDA back end.

Usage: operator_cases.py FOLDER

A case is ONNX's text form of some nodes, after a list of declarations:

    x:N,8,9     a float32 input; N is dynamic. i:int64:N,3 is of another type, and holds 0 and 1
    w~16,8,3    seeded weights, scaled by their fan-in. v+16 is positive
    k=1,2       an int64 list; s=0.5 is a float32 scalar, and f=1.,2. a list; n==1 an int64 scalar

Results whose names begin with "out" are the outputs. Only cases named cpu_... may leave the GPU.
"""

import re
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx

NORM = "g+16 h~16 m~16 v+16"
ACTIVATIONS = "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Selu Sigmoid Softplus ThresholdedRelu"
FUNCTIONS = "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor Neg Round Sign Sin Sinh Tanh"


def each(names, argument):
    """One kernel for them all: each result is weighted by its own seeded array, and summed."""
    names = names.split()
    nodes = [f"a{n} = {n}({argument}) b{n} = Mul(a{n}, w{n})" for n in names]
    total = f"out = Sum({', '.join(f'b{n}' for n in names)})"
    return " ".join(f"w{n}+12" for n in names), " ".join([*nodes, total])


CASES = {
    "conv_fused": (
        f"x:N,16,7,6 w~16,16,3,3 b~16 p~16,16,1,1 {NORM}",
        """c = Conv<pads=[1,1,1,1]>(x, w, b) n = BatchNormalization(c, g, h, m, v) r = Relu(n)
        d = Conv<pads=[2,2,2,2], dilations=[2,2]>(r, w) s = Add(r, d) t = Relu(s)
        e = Conv(t, p, b) u = Add(e, t) out = Relu(u)""",
    ),
    "conv_stem": (
        "x:N,3,13,12 w~8,3,5,5 b~8 p~5,8,1,1 q~6,5,1,3 s+8,1,1",
        """c = Conv<pads=[2,1,1,2], strides=[2,2]>(x, w, b) k = Mul(c, s) r = Relu(k)
        d = Conv<strides=[2,1]>(r, p) out = Conv<auto_pad="SAME_UPPER">(d, q)""",
    ),
    "conv_groups_and_ranks": (
        "x:N,8,5,5 w~12,2,3,3 u~16,1,2,2 y:N,4,11 a~6,4,3 z:N,2,4,5,3 d~8,2,2,3,1 b~8",
        """out = Conv<group=4>(x, w) out_multiplied = Conv<group=8>(x, u)
        out_line = Conv<pads=[1,0], strides=[2]>(y, a)
        out_cube = Conv<pads=[1,1,0,0,1,0]>(z, d, b)""",
    ),
    "conv_computed_weights": (
        "x:N,4,6,5 w:8,4,3,3 b:8 d:4,1,3,3 e:4",
        "c = Conv(x, w, b) out = Relu(c) out_depthwise = Conv<group=4>(x, d, e)",
    ),
    "inverted_residual": (
        f"x:N,8,7,7 e~16,8,1,1 d~16,1,3,3 p~8,16,1,1 lo=0. hi=1.5 {NORM}",
        """a = Conv(x, e) b = Clip(a, lo, hi) c = Conv<group=16, pads=[1,1,1,1]>(b, d)
        n = BatchNormalization(c, g, h, m, v) k = Clip(n, lo, hi) q = Conv(k, p) out = Add(q, x)""",
    ),
    "depthwise_tails": (
        "x:N,6,9,8 d~6,1,5,5 b~6 y:N,3,10 l~3,1,3",
        """c = Conv<group=6, pads=[2,1,2,2], strides=[2,1]>(x, d, b) s = Sigmoid(c) out = Mul(c, s)
        k = Conv<group=3, pads=[2,2], dilations=[2]>(y, l) a = Add(k, y) out_shared = Tanh(a)
        out_too = Neg(a)""",
    ),
    "conv_transpose": (
        "x:N,4,4,3 w~4,8,3,3 b~8 u~4,3,2,2",
        """c = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,0]>(x, w, b)
        out = Relu(c) out_groups = ConvTranspose<group=2, dilations=[2,1], strides=[1,3]>(x, u)""",
    ),
    "inception": (
        "x:N,8,6,6 a~8,8,1,1 b~16,8,3,3 c~8,8,1,3 p~4,40,1,1 bias~8",
        """s = Conv(x, a, bias) r = Relu(s) i = Conv<pads=[1,1,1,1]>(r, b)
        j = Conv<pads=[0,1,0,1]>(r, c, bias) k = Relu(j) l = Conv(r, a, bias)
        inner = Concat<axis=1>(k, l) o = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(r)
        whole = Concat<axis=1>(i, inner, o) out = Conv(whole, p)
        t = Conv(r, a) u = Add(t, r) e = Tanh(r) out_mixed = Concat<axis=1>(u, r, e)""",
    ),
    "squeeze_excite": (
        f"x:N,16,6,7 a~4,16,1,1 b~16,4,1,1 c~16,16,1,1 slope~16,1,1 {NORM}",
        """y = Conv(x, c) p = GlobalAveragePool(y) s = Conv(p, a) r = Relu(s) e = Conv(r, b)
        gate = HardSigmoid(e) z = Mul(y, gate) n = BatchNormalization(z, g, h, m, v)
        out = PRelu(n, slope)""",
    ),
    "pools": (
        "x:N,8,8,7 y:N,3,9 z:N,2,4,4,4",
        """out = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)
        out_ceil = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,
                               count_include_pad=1>(x)
        out_wide = AveragePool<kernel_shape=[7,6], pads=[1,0,2,1]>(x)
        out_line = MaxPool<kernel_shape=[2], dilations=[3], ceil_mode=1, strides=[2]>(y)
        out_cube = AveragePool<kernel_shape=[2,3,2]>(z)""",
    ),
    "classifier": (
        f"x:N,4,3,3 c~8,4,2,2 w~16,32 b~16 u~16,10 {NORM}",
        """y = Conv(x, c) f = Flatten(y) d = Gemm<transB=1>(f, w, b)
        n = BatchNormalization(d, g, h, m, v) r = Relu(n) l = Gemm(r, u) out = Softmax(l)""",
    ),
    "gemm_forms": (
        "a:5,3 b:4,5 c:3,1 d:5,4 w~5,4 k~1",
        """p = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(a, b, c) out = Relu(p)
        out_scalar = Gemm<transA=1, beta=0.5>(a, w, k) out_plain = Gemm<transA=1>(a, d)""",
    ),
    "matmul_forms": (
        "x:N,3,4,8 w~8,6 b~6 r:N,3,4,6 y:3,8,5 z:N,1,8,2 v:8 l~7,4",
        """p = MatMul(x, w) q = Add(b, p) out = Add(q, r) out_stack = MatMul(x, y)
        out_spread = MatMul(x, z) out_column = MatMul(x, v) out_row = MatMul(v, y)
        out_left = MatMul(l, x) out_dot = MatMul(v, v)""",
    ),
    "attention": (
        "x:N,5,16 w~16,48 g+16 h~16 mask:N,1,1,5 heads=0,5,2,8 flat=0,5,16 scale=0.35",
        """n = LayerNormalization(x, g, h) p = MatMul(n, w)
        q, k, v = Split<axis=2, num_outputs=3>(p)
        q1 = Reshape(q, heads) k1 = Reshape(k, heads) v1 = Reshape(v, heads)
        q2 = Transpose<perm=[0,2,1,3]>(q1) k2 = Transpose<perm=[0,2,3,1]>(k1)
        v2 = Transpose<perm=[0,2,1,3]>(v1) s = MatMul(q2, k2) t = Mul(s, scale) u = Add(t, mask)
        a = Softmax(u) o = MatMul(a, v2) o1 = Transpose<perm=[0,2,1,3]>(o) o2 = Reshape(o1, flat)
        e = Gelu<approximate="tanh">(o2) out = Add(e, x)""",
    ),
    "activations": ("x:N,12 " + each(ACTIVATIONS, "x")[0], each(ACTIVATIONS, "x")[1]),
    "functions": ("x:N,12 " + each(FUNCTIONS, "x")[0], each(FUNCTIONS, "x")[1]),
    "domains": (
        "x:N,12 y:N,12 half=0.5 two=2. " + each("Acos Asin Atanh Tan", "u")[0],
        "u = Mul(x, half) "
        + each("Acos Asin Atanh Tan", "u")[1]
        + """ p = Add(x, two) q = Add(p, two) a = Acosh(q) r = Reciprocal(p) w = Pow(p, y)
        s = Pow(x, two) d = Div(s, q) out_positive = Sum(a, r, w, d)
        l = Log(x) t = Sqrt(y) k = Max(l, t, x) out_nan = Min(k, two) out_is = IsNaN(k)""",
    ),
    "broadcasts": (
        "x:N,3,1,6 y:5,1 z:6 lo:1 g:3 h:3 m:3 v+3 s: axes=0",
        """a = Sub(x, y) b = Mul(a, z) low = Squeeze(lo, axes) c = Clip(b, low)
        out = BatchNormalization(c, g, h, m, v) out_scalar = Exp(s)""",
    ),
    "integers": (
        "i:int64:N,6 j:int32:6 b:bool:N,1 x:N,6 k=3,-4,5,70000,1,0 big=1e10 hundred=100.",
        """j1 = Cast<to=7>(j) a = Mul(i, k) s = Sub(a, j1) n = Neg(s) p = Abs(s) g = Sign(s)
        m = Max(n, g) l = Min(p, k) t = Add(m, l) o = BitwiseOr(t, i) q = BitwiseXor(o, k)
        e = BitwiseAnd(q, s) out = Where(b, e, t) out_wrapped = Cast<to=3>(t)
        c1 = Less(s, i) c2 = GreaterOrEqual(i, j1) c3 = Equal(i, j1) f = Cast<to=1>(s)
        c4 = Greater(x, f) c5 = LessOrEqual(x, f) d1 = And(c2, c4) d2 = Or(d1, c1)
        d3 = Xor(d2, c3) d4 = Not(c5) out_logic = Xor(d3, d4)
        y = Mul(x, big) out_saturated = Cast<to=6>(y) z = Mul(x, hundred) out_byte = Cast<to=2>(z)
        out_half = Cast<to=10>(x)""",
    ),
    "long_chain": (
        "x0:N,4 y:N,4",
        " ".join(
            f"t{i} = Tanh(x{i}) a{i} = Mul(t{i}, y) x{i + 1} = Sub(x{i}, a{i})" for i in range(7)
        )
        + " out = Identity(x7)",
    ),
    "reductions": (
        "x:N,5,7,12 last=-1 middle=1,2 ends=0,3 y:N,1100",
        """out = ReduceSum(x, last) out_mean = ReduceMean<keepdims=0>(x, middle)
        out_max = ReduceMax(x, ends) out_all = ReduceMin<keepdims=0>(x)
        out_prod = ReduceProd(x, last) out_l2 = ReduceL2(y, last)
        out_lse = ReduceLogSumExp(x, middle)""",
    ),
    "arg_extremes": (
        "x:N,20,4",
        """r = Round(x) out = ArgMax<axis=1>(r) l = Sqrt(r)
        out_last = ArgMin<axis=1, select_last_index=1, keepdims=0>(l)
        out_nan = ArgMax<axis=2>(l)""",
    ),
    "softmax_and_norms": (
        "x:N,8,5,6 c~8,8,1,1 g+8 h~8 w+5,6 y:N,300 far=100. u+300",
        """k = Conv(x, c) out = Softmax<axis=1>(k) n = InstanceNormalization(k, g, h)
        out_instance = Relu(n) out_layer = LayerNormalization<axis=2>(x, w)
        out_log = LogSoftmax<axis=1>(x) z = Add(y, far) out_far = LayerNormalization(z, u, u)""",
    ),
    # Fused with the subtraction, the product's rounding error would be left in the exponent.
    "rounded_products": (
        "x:N,40 y:N,40 large=3.3e9",
        """p = Mul(x, large) out = Softmax(p)
        a = Mul(x, y) b = Mul(y, x) d = Sub(a, b) out_zero = Abs(d)""",
    ),
    "views": (
        "x:N,4,6,8 from=-1,1 to=-99,7 axes=2,3 steps=-2,3 one=1 five=5 three=3 shape=0,-1,3"
        " y:3,1 wide=2,3,4 d:double:2,3 pick==-2",
        """s = Slice(x, from, to, axes, steps) out = Relu(s) o = Slice(x, one, five, three)
        out_shifted = Neg(o) t = Transpose<perm=[0,3,1,2]>(x) out_reshaped = Reshape(t, shape)
        out_expanded = Expand(y, wide) out_double = Transpose(d) out_same = Identity(x)
        out_picked = Gather<axis=2>(x, pick) out_longer = Unsqueeze(o, one)
        out_joined = Concat<axis=-1>(o, x, o)""",
    ),
    "sampling": (
        "x:N,4,3,5 pads=0,0,2,-1,0,0,4,6 fill=1.5 times=1,2,1,3 i:int64:N,3 table~7,8 k=4,0,-1",
        """out = Pad(x, pads, fill) out_reflect = Pad<mode="reflect">(x, pads)
        out_edge = Pad<mode="edge">(x, pads) out_wrap = Pad<mode="wrap">(x, pads)
        out_tile = Tile(x, times) j = Mul(i, k) out_rows = Gather(table, j)
        out_columns = Gather<axis=3>(x, k) out_dcr = DepthToSpace<blocksize=2>(x)
        out_crd = DepthToSpace<blocksize=2, mode="CRD">(x)""",
    ),
    "resize": (
        "x:N,4,5,6 c~8,4,1,1 up=1.,1.,2.,2. odd=1.,1.,0.6,1.7",
        """y = Conv(x, c) n = Resize<mode="nearest">(y, , up) out = Relu(n)
        out_linear = Resize<mode="linear",
                            coordinate_transformation_mode="align_corners">(y, , odd)
        out_cubic = Resize<mode="cubic", antialias=1>(x, , odd)""",
    ),
    "empty": (
        "x:N,0,3 y:N,2,3 unused:4",
        "out = Relu(x) out_joined = Concat<axis=1>(out, y)",
    ),
    "control_flow": (
        "x:N,8 w~8,8 flag:bool: trips==3",
        """y = If(flag) <then_branch = yes () => (float[N,8] a) { a = MatMul(x, w) },
                        else_branch = no () => (float[N,8] b) { b = Sigmoid(x) }>
        out = Loop(trips, , y) <
            body = trip (int64 n, bool go, float[N,8] s) => (bool on, float[N,8] t) {
            on = Identity(go) p = MatMul(s, w) t = Tanh(p) }>""",
    ),
    "cpu_between": (
        "x:N,4,5,5 w~8,4,3,3 p~4,8,1,1 axis==2 k=2",
        """c = Conv(x, w) s = CumSum(c, axis) r = Relu(s) out = Conv(r, p)
        out_top, out_places = TopK(x, k)""",
    ),
}


def declare(word):
    """An input's description, or a constant."""
    name, kind, rest = re.fullmatch(r"(\w+)(==|[:~+=])(.*)", word).groups()
    if kind == ":":
        dtype, _, shape = rest.rpartition(":")
        dims = [int(dim) if dim.isdigit() else dim for dim in shape.split(",") if dim]
        code = getattr(onnx.TensorProto, (dtype or "float").upper())
        return onnx.helper.make_tensor_value_info(name, code, dims)
    if kind in "~+":
        shape = [int(dim) for dim in rest.split(",")]
        random = np.random.default_rng(zlib.crc32(word.encode()))
        fan_in = max(shape) if len(shape) == 2 else np.prod(shape[1:])
        values = (
            random.uniform(0.5, 1.5, shape)
            if kind == "+"
            else random.standard_normal(shape) / np.sqrt(fan_in)
        )
        return onnx.numpy_helper.from_array(values.astype(np.float32), name)
    is_real = bool(re.search("[.e]", rest))
    values = np.array([float(n) for n in rest.split(",")], np.float32 if is_real else np.int64)
    is_scalar = kind == "==" or (is_real and len(values) == 1)
    return onnx.numpy_helper.from_array(values.reshape(()) if is_scalar else values, name)


def build(declarations, nodes):
    graph = onnx.parser.parse_graph(f"case () => () {{ {nodes} }}")
    for declared in map(declare, declarations.split()):
        is_constant = isinstance(declared, onnx.TensorProto)
        (graph.initializer if is_constant else graph.input).append(declared)
    for node in graph.node:
        node.name = node.output[0]
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in node.output if n.startswith("out"))
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)])
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def write_all(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, case in CASES.items():
        onnx.save(build(*case), folder / f"{name}.onnx")


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
