"""The layers of networks against ONNX Runtime and NumPy, where ONNX's node tests do not reach:
dynamic shapes, unusual attributes, old opsets, and what is written for other readers."""

import itertools
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_support import Builder, assert_agree, export, run_ort, try_run
from onnxruntime import quantization

CASES = []


def case(opset, oldest=11, newest=21):
    """Registers a function that fills a model at `opset`, which can be written at the other two."""

    def register(fill):
        CASES.append(pytest.param(fill, opset, (oldest, newest), id=fill.__name__))
        return fill

    return register


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def dynamic(b, array):
    """An input of which only the rank is known."""
    return b.feed(array, [f"d{len(b.feeds)}_{axis}" for axis in range(array.ndim)])


def outputs(b, count, op, *inputs, **attributes):
    extra = [f"{op}{len(b.nodes)}_{i}" for i in range(1, count)]
    b.output(op, *inputs, extra_outputs=extra, **attributes)
    b.outputs += extra


def quantised(b, dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(b.rng.integers(limits.min, limits.max, shape, endpoint=True), dtype)


@case(13)
def resize_modes(b):
    x = dynamic(b, b.random(1, 2, 14, 9))
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    modes = [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}]
    modes += [{"nearest_mode": f"round_prefer_{end}"} for end in ("floor", "ceil")]
    modes += [{"nearest_mode": "floor"}, {"nearest_mode": "ceil"}]
    for mapping, mode in itertools.product(mappings, modes):
        attributes = {"coordinate_transformation_mode": mapping, **mode}
        b.output("Resize", x, "", floats(1, 1, 2, 3), **attributes)
        b.output("Resize", x, "", floats(1, 1, 0.75, 1.7), **attributes)
        b.output("Resize", x, "", "", ints(1, 2, 7, 20), **attributes)


@case(18)
def resize_some_axes(b):
    x = dynamic(b, b.random(2, 2, 5, 6))
    b.output("Resize", x, "", floats(3, 2), axes=[3, 2], mode="linear")
    b.output("Resize", x, "", "", ints(7, 4), axes=[2, 3], mode="linear")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    b.output("Resize", x, floats(0.1, 0.2, 0.7, 1.3), "", ints(4, 5), axes=[2, 3], **crop)


@case(19, oldest=19)
def resize_antialiased(b):
    x = dynamic(b, b.random(1, 2, 17, 23))
    for mode, outside in itertools.product(["linear", "cubic"], [0, 1]):
        attributes = {"mode": mode, "antialias": 1, "exclude_outside": outside}
        b.output("Resize", x, "", "", ints(1, 2, 5, 30), **attributes)
    mapping = "half_pixel_symmetric"
    b.output(
        "Resize",
        x,
        "",
        floats(1, 1, 0.7, 1.3),
        mode="linear",
        coordinate_transformation_mode=mapping,
    )


@case(11)
def resize_as_tensorflow(b):
    mapping = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    b.output("Resize", b.input(1, 1, 4, 5), floats(), floats(), ints(1, 1, 6, 2), **mapping)


@case(10)
def resize_at_first(b):
    x = b.input("N", 2, 7, 5)
    for mode in ("nearest", "linear"):
        b.output("Resize", x, floats(1, 1, 0.6, 2.5), mode=mode)
        b.output("Resize", x, b.feed(floats(1, 1, 2, 0.4)), mode=mode)


@case(7)
def opset_7(b):
    x = b.input("N", 2, 3, 4)
    b.output("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5])
    b.output("Upsample", x, scales=[1.0, 1.0, 3.0, 2.0], mode="linear")
    statistics = [b.random(2, 3, 4), b.random(2, 3, 4), b.random(2, 3, 4), b.random(2, 3, 4) ** 2]
    b.output("BatchNormalization", x, *statistics, spatial=0)
    b.output("Hardmax", x, axis=2)
    b.output("LpPool", x, kernel_shape=[2, 2], p=3, pads=[1, 0, 0, 1])
    b.output("GlobalLpPool", x, p=3)
    b.output("GlobalMaxPool", x)


@case(13)
def transposed_convolution(b):
    x = b.input("N", 4, 5, 6)
    for attributes in [
        {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2]},
        {"strides": [2, 2], "dilations": [2, 3]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [3, 2], "output_shape": [12, 12]},
    ]:
        b.output("ConvTranspose", x, b.random(4, 3, 3, 2), b.random(6), group=2, **attributes)
    long = dynamic(b, b.random(1, 2, 300))
    b.output("ConvTranspose", long, b.random(2, 1, 5), strides=[3], pads=[2, 1])
    b.output("Conv", long, dynamic(b, b.random(3, 2, 4)), pads=[3, 2])
    b.output("ConvTranspose", b.input(1, 2, 2, 3, 4), b.random(2, 2, 2, 3, 2), strides=[2, 1, 2])


@case(14)
def recurrent_layers(b):
    x = b.feed(b.random(5, 3, 4), ["T", "N", 4])
    lengths = b.feed(np.array([5, 2, 3], np.int32), ["N"])
    for direction, count in [("reverse", 1), ("bidirectional", 2)]:
        h, c = b.input(count, "N", 6), b.input(count, "N", 6)
        shared = {"direction": direction, "hidden_size": 6}

        def inputs(gates, count=count, h=h):
            weights = [b.random(count, gates * 6, 4), b.random(count, gates * 6, 6) / 2]
            return [x, *weights, b.random(count, gates * 12), lengths, h]

        outputs(b, 3, "LSTM", *inputs(4), c, b.random(count, 18), **shared)
        outputs(b, 3, "LSTM", *inputs(4), c, input_forget=1, clip=0.7, **shared)
        outputs(b, 2, "GRU", *inputs(3), **shared)
        outputs(b, 2, "GRU", *inputs(3), linear_before_reset=1, clip=1.5, **shared)
        outputs(b, 2, "RNN", *inputs(1), **shared)
        chosen = {
            "activations": ["HardSigmoid", "LeakyRelu", "Softsign"] * count,
            "activation_alpha": [0.3, 0.1] * count,
            "activation_beta": [0.4] * count,
        }
        outputs(b, 3, "LSTM", *inputs(4), **chosen, **shared)


@case(21)
def norms_and_activations(b):
    x = b.feed(b.random(2, 6, 3, 5) * 2 + 1, ["N", 6, "H", 5])
    outputs(b, 3, "LayerNormalization", x, b.random(5), b.random(5), epsilon=1e-2)
    b.output("LayerNormalization", x, b.random(3, 5), axis=2)
    b.output("InstanceNormalization", x, b.random(6), b.random(6))
    b.output("GroupNormalization", x, b.random(6), b.random(6), num_groups=3)
    b.output("MeanVarianceNormalization", x, axes=[1, 2])
    b.output("LpNormalization", x, axis=1, p=1)
    b.output("LRN", x, size=3, alpha=0.5)
    b.output("Gelu", x, approximate="tanh")
    b.output("Celu", x, alpha=0.5)
    b.output("Shrink", x, bias=0.2, lambd=1.0)
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        b.output(op, x, axis=2)
    for op in ("Gelu", "Mish", "Softplus", "Softsign", "Selu", "Elu", "HardSwish"):
        b.output(op, x)


@case(23)
def attention(b):
    q, k, v = (b.feed(b.random(2, 3, width), ["N", "S", width]) for width in (16, 8, 12))
    pasts = [b.feed(b.random(2, 2, 4, width), ["N", 2, "P", width]) for width in (4, 6)]
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    b.output("Attention", q, k, v, is_causal=1, **heads)
    b.output("Attention", q, k, v, b.feed(np.tri(3, 3, 1, bool), ["S", "S"]), scale=0.7, **heads)
    outputs(b, 3, "Attention", q, k, v, dynamic(b, b.random(3, 7)), *pasts, is_causal=1, **heads)
    b.output("RMSNormalization", q, b.random(16))
    positions = b.feed(ints([0, 4, 2], [1, 1, 3]), ["N", "S"])
    for interleaved in (0, 1):
        turned = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 6}
        b.output("RotaryEmbedding", q, b.random(5, 3), b.random(5, 3), positions, **turned)


@case(20, oldest=16)
def grid_sampling(b):
    x, grid = dynamic(b, b.random(2, 3, 4, 5)), dynamic(b, b.random(2, 6, 7, 2) * 1.5)
    for mode, padding, corners in itertools.product(
        ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
    ):
        b.output("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)
    b.output("AffineGrid", b.input("N", 2, 3), b.feed(ints(3, 1, 4, 5)))
    b.output("AffineGrid", b.input("N", 3, 4), ints(3, 1, 2, 4, 3), align_corners=1)


def regions(b, count):
    corners = b.rng.uniform(-4, 30, (count, 2))
    return np.hstack([corners, corners + b.rng.uniform(0.1, 20, (count, 2))]).astype(np.float32)


@case(11)
def detection(b):
    x, rois = dynamic(b, b.random(2, 19, 14, 15)), b.feed(regions(b, 6), ["R", 4])
    images = b.feed(ints(0, 1, 1, 0, 1, 0), ["R"])
    for ratio in (0, 2):
        size = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
        b.output("RoiAlign", x, rois, images, sampling_ratio=ratio, **size)
    boxes = b.feed(regions(b, 160).reshape(2, 80, 4), [2, "B", 4])
    scores = b.feed(b.random(2, 3, 80).round(1), [2, 3, "B"])  # with ties
    for centred, most, least in [(0, 1000, 0.2), (1, 7, -9), (0, 5, 9)]:
        settings = [ints(most), floats(0.3), floats(least)]
        b.output("NonMaxSuppression", boxes, scores, *settings, center_point_box=centred)


@case(13)
def pooling_with_indices(b):
    x = b.feed(b.random(2, 2, 6, 8), ["N", 2, "H", "W"])
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    outputs(b, 2, "MaxPool", x, **window)
    b.output("MaxUnpool", *b.outputs, **window)
    outputs(b, 2, "MaxPool", b.input(1, 2, 3, 4, 5), kernel_shape=[2, 3, 2], storage_order=1)


@case(13)
def pools_larger_than_their_input(b):
    x = dynamic(b, b.random(2, 20, 1, 6))
    for op in ("MaxPool", "AveragePool"):
        b.output(op, x, kernel_shape=[2, 2], strides=[2, 2])


@case(21)
def quantisation(b):
    x = dynamic(b, b.random(2, 3, 8) * 40)
    for dtype in (np.uint8, np.int8, np.int16):
        for scale, attributes in [
            (np.array(0.25, np.float32), {}),
            (floats(0.1, 0.5, 2), {"axis": -2}),
            (b.random(2, 3, 3) ** 2 + 0.1, {"axis": 2, "block_size": 3}),
        ]:
            zero = quantised(b, dtype, *scale.shape)
            y = b.output("QuantizeLinear", x, scale, zero, **attributes)
            b.output("DequantizeLinear", y, scale, zero, **attributes)
    b.output("QuantizeLinear", x, floats(0.1, 0.5, 2), output_dtype=3)
    outputs(b, 3, "DynamicQuantizeLinear", x)
    outputs(b, 3, "DynamicQuantizeLinear", b.feed(np.zeros(3, np.float32)))


@case(13)
def integer_products(b):
    def scalar(value, dtype=np.float32):
        return np.array(value, dtype)

    x, zero = dynamic(b, quantised(b, np.uint8, 2, 4, 5, 300)), scalar(120, np.uint8)
    filters, matrix = quantised(b, np.uint8, 6, 2, 3, 3), quantised(b, np.uint8, 300, 5)
    b.output("ConvInteger", x, filters, zero, scalar(3, np.uint8), group=2, pads=[1, 1, 1, 1])
    b.output("MatMulInteger", x, matrix, zero, quantised(b, np.uint8, 5))
    scaled, result = [x, scalar(2**-6), zero], [scalar(2**-3), scalar(99, np.uint8)]
    scales, bias = floats(*[2**-7, 2**-8] * 3), np.arange(6, dtype=np.int32) * 500
    b.output("QLinearConv", *scaled, filters, scales, zero, *result, bias, group=2, strides=[2, 9])
    b.output("QLinearMatMul", *scaled, matrix, scalar(2**-9), zero, *result)
    b.output("MatMul", b.feed(ints([2**40 + 1, 3], [-5, 7])), ints([2**20 + 1], [-1]))


@case(13)
def losses(b):
    scores, labels = dynamic(b, b.random(3, 4, 2)), dynamic(b, ints([0, 3], [-100, 1], [2, 2]))
    for reduction in ("mean", "sum", "none"):
        shared = {"ignore_index": -100, "reduction": reduction}
        outputs(b, 2, "SoftmaxCrossEntropyLoss", scores, labels, b.random(4) ** 2, **shared)
        b.output("NegativeLogLikelihoodLoss", scores, labels, **shared)


@case(18, oldest=18)
def signals(b):
    x = b.feed(b.random(2, 50, 1), ["N", "L", 1])
    window = b.node("HannWindow", np.array(16))
    b.output("STFT", x, np.array(5), window)
    b.output("DFT", x, np.array(32), onesided=1)
    b.output("DFT", dynamic(b, b.random(2, 21, 2)), inverse=1)
    blocks = b.input("M", 12, 12)
    b.output("Col2Im", blocks, ints(5, 6), ints(2, 3), strides=[2, 1], pads=[1, 0, 0, 0])


@pytest.mark.parametrize(("fill", "opset", "written"), CASES)
def test_layers_agree_with_onnx_runtime(netkiln, tmp_path, fill, opset, written):
    b = Builder(opset)
    fill(b)
    path = b.save(tmp_path)
    expected = run_ort(path, b.feeds)
    for mode in ("fast", "reference"):
        assert_agree(try_run(netkiln, path, b.feeds, tmp_path, "--mode", mode), expected)
    for target in written:
        # The export's own check would feed it noise for sizes and indices.
        exported = export(netkiln, path, "--opset", target, "--no-verify")
        assert_agree(run_ort(exported, b.feeds), expected)


EQUATIONS = [
    ("bhid,bhjd->bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("bqc,bchw->bqhw", (2, 3, 4), (2, 4, 5, 6)),
    ("bmchw,bnmc->bmhwn", (2, 3, 4, 2, 5), (2, 6, 3, 4)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("ijk,jkl,lm->mi", (2, 3, 4), (3, 4, 5), (5, 6)),
    ("iji,kj->ki", (3, 2, 3), (4, 2)),
    ("iii", (3, 3, 3)),
    ("i,j->ji", (2,), (3,)),
    ("i , i", (4,), (4,)),
    (",ab->b", (), (2, 3)),
    ("bA", (2, 3)),
    ("ij,jk->k", (2, 1), (3, 4)),
]


@pytest.mark.parametrize("known", [True, False])
def test_einsum_agrees_with_numpy(netkiln, tmp_path, known):
    b, expected = Builder(13), {}
    for equation, *shapes in EQUATIONS if known else EQUATIONS[:-1]:
        arrays = [b.random(*shape) for shape in shapes]
        names = [b.feed(array) if known else dynamic(b, array) for array in arrays]
        name = b.output("Einsum", *names, equation=equation)
        expected[name] = np.asarray(np.einsum(equation, *arrays))
    path = b.save(tmp_path)
    assert_agree(try_run(netkiln, path, b.feeds, tmp_path), expected)
    assert_agree(run_ort(export(netkiln, path, "--opset", 11, "--no-verify"), b.feeds), expected)


def test_fourier_transforms_agree_with_numpy(netkiln, tmp_path):
    def parts(z):
        return np.stack([z.real, z.imag], -1)

    b, expected = Builder(20), {}
    for length in (1, 2, 13, 49, 60):
        x = b.rng.standard_normal((2, 20, 3, 2))
        z, inputs = x[..., 0] + 1j * x[..., 1], [b.feed(x), np.array(length), np.array(1)]
        expected[b.output("DFT", *inputs)] = parts(np.fft.fft(z, length, 1))
        expected[b.output("DFT", *inputs, inverse=1)] = parts(np.fft.ifft(z, length, 1))
        real = np.fft.irfft(z, length, 1)[..., None]
        expected[b.output("DFT", *inputs, inverse=1, onesided=1)] = real
    # The input of ONNX's test_dft_inverse, whose stored result has rounding noise for some zeros.
    ramp = np.arange(100.0).reshape(1, 10, 10)
    name = b.output("DFT", b.feed(parts(ramp)), "", np.array(1), inverse=1)
    expected[name] = parts(np.fft.ifft(ramp, axis=1))
    actual = try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, 0, 1e-12, strict=True)


def test_deformable_convolution_agrees_with_onnx_reference(netkiln, tmp_path):
    b = Builder(19)
    x, offsets, mask = b.input(2, 4, 4, 5), b.input(2, 16, 2, 4), b.input(2, 8, 2, 4)
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0]}
    name = b.output("DeformConv", x, b.random(2, 2, 2, 2), offsets, b.random(2), mask, **attributes)
    (expected,) = ReferenceEvaluator(b.model()).run(None, b.feeds)
    assert_agree(try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path), {name: expected})


def test_float16_is_rounded_once(netkiln, tmp_path):
    """Sums of 600 terms, and statistics of values near 100, which float16 itself would spoil."""

    def model(dtype):
        b = Builder(17)

        def values(*shape, around=0):
            return (b.random(*shape) + around).astype(np.float16).astype(dtype)

        x, far = b.feed(values(1, 2, 600)), b.feed(values(1, 2, 600, around=100))
        b.output("MatMul", x, values(600, 3))
        b.output("Gemm", b.feed(values(2, 600)), values(3, 600), values(3), transB=1)
        b.output("Conv", x, values(2, 2, 300))
        b.output("ConvTranspose", x, values(2, 1, 300))
        b.output("AveragePool", far, kernel_shape=[300])
        b.output("LayerNormalization", far, values(600))
        b.output("InstanceNormalization", far, values(2), values(2))
        return b.save(tmp_path), b.feeds

    wide = run_ort(*model(np.float32))
    for mode in ("fast", "reference"):
        actual = try_run(netkiln, *model(np.float16), tmp_path, "--mode", mode)
        for name, array in wide.items():
            assert actual[name].dtype == np.float16
            np.testing.assert_allclose(actual[name], array, 2**-11, 1e-4 * abs(array).max())


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_models_from_onnx_runtimes_quantiser(netkiln, tmp_path, form):
    b = Builder(17)
    x = b.node("Conv", b.input("N", 3, 8, 8), b.random(4, 3, 3, 3) / 5, b.random(4), pads=[1] * 4)
    x = b.node("Add", b.node("Mul", x, b.node("Sigmoid", x)), b.node("LeakyRelu", x, alpha=0.2))
    x = b.node("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2])
    x = b.node("Concat", x, b.node("Conv", x, b.random(2, 4, 1, 1)), axis=1)
    x = b.node("MatMul", b.node("Flatten", b.node("GlobalAveragePool", x)), b.random(6, 7))
    b.output("Softmax", b.output("Gemm", x, b.random(5, 7) / 4, b.random(5), transB=1))
    model = onnx.shape_inference.infer_shapes(b.model())
    path, unsigned = tmp_path / "model.onnx", {"weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, **unsigned)
    else:
        batches = iter([b.feeds])
        quantization.quantize_static(
            model,
            path,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            **unsigned,
        )
    expected = run_ort(path, b.feeds)
    assert_agree(try_run(netkiln, path, b.feeds, tmp_path), expected)
    # With dynamic scales a row depends on its batch, which the export's check would object to.
    exported = export(netkiln, path, *(["--no-verify"] if form == "dynamic" else []))
    assert_agree(run_ort(exported, b.feeds), expected)


IMAGE = np.ones((1, 2, 4, 4), np.float32)
LSTM = [np.ones(shape, np.float32) for shape in [(2, 1, 3), (1, 8, 3), (1, 8, 2)]]
BOXES = [np.ones((1, 3, 4), np.float32), np.ones((1, 1, 3), np.float32)]
BAD = [
    ("a scale of -1", "Resize", [IMAGE, "", floats(1, 1, -1, 1)], {}),
    ("a scale of 1e+30", "Resize", [IMAGE, "", floats(1, 1, 1e30, 1)], {}),
    ("a size of -3", "Resize", [IMAGE, "", "", ints(1, 2, -3, 1)], {}),
    ("`scales` must be 4 floats", "Resize", [IMAGE, "", floats(2, 2)], {}),
    ("either `scales` or `sizes`", "Resize", [IMAGE], {}),
    ("leaves nothing", "ConvTranspose", [IMAGE, IMAGE.reshape(2, 1, 4, 4)], {"pads": [4] * 4}),
    ("sequence length of 3", "LSTM", [*LSTM, "", np.array([3], np.int32)], {}),
    ("`W` is float32[1,8,3]", "GRU", LSTM, {}),
    ("batch index 1", "RoiAlign", [IMAGE, floats([0, 0, 1, 1]), ints(1)], {}),
    ("far larger", "RoiAlign", [IMAGE, floats([0, 0, 1e30, 1]), ints(0)], {}),
    ("`iou_threshold` is 2", "NonMaxSuppression", [*BOXES, ints(1), floats(2)], {}),
    ("does not fit the input", "GridSample", [IMAGE, IMAGE], {}),
    ("into 3 groups", "GroupNormalization", [IMAGE, floats(1), floats(1)], {"num_groups": 3}),
    ("does not fit axis 1", "QuantizeLinear", [IMAGE, floats(1, 2, 3)], {}),
    ("stray '1'", "Einsum", [IMAGE], {"equation": "ab1d"}),
    ("does not fit the number", "Einsum", [IMAGE], {"equation": "abcd,ab"}),
    ("each once", "Einsum", [IMAGE], {"equation": "abcd->aa"}),
    ("`q_num_heads`", "Attention", [IMAGE[0]] * 3, {}),
    ("out of range", "SoftmaxCrossEntropyLoss", [IMAGE[0, 0], ints(0, 1, 2, 4)], {}),
]


@pytest.mark.parametrize(("cause", "op", "inputs", "attributes"), BAD, ids=[row[0] for row in BAD])
def test_bad_values_are_refused(netkiln, tmp_path, cause, op, inputs, attributes):
    b = Builder(23)
    b.output(op, *(x if isinstance(x, str) else b.feed(x) for x in inputs), **attributes)
    message = try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path)
    assert cause in message
    assert f"'/{op}0'" in message


def test_antialiased_corners_at_a_fractional_length_are_refused(netkiln, tmp_path):
    b = Builder(18)
    settings = {"mode": "linear", "antialias": 1, "coordinate_transformation_mode": "align_corners"}
    x = b.feed(np.ones((1, 1, 9, 9), np.float32))
    b.output("Resize", x, "", np.float32([1, 1, 0.5, 0.5]), **settings)
    assert "give `sizes`" in try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path)
