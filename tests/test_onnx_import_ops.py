"""Single ops beside ONNX Runtime: older opsets, settings as constants, and sizes that are not known."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from onnx import ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_support import assert_as_in_runtime, normal

from samediff.interop import import_onnx


class Fixed(NamedTuple):
    """An input that is an initializer."""

    value: np.ndarray


def ints(*values):
    return Fixed(np.array(values, "int64"))


def floats(*values):
    return Fixed(np.array(values, "float32"))


def scalar(value, dtype="float32"):
    return Fixed(np.array(value, dtype))


def weights(*shape):
    return Fixed(normal(*shape) / 2)


def case(op, opset, *inputs, outputs=1, **attributes):
    return pytest.param(op, opset, inputs, outputs, attributes, id=f"{op}-{opset}")


def one_op(op, opset, inputs, outputs, attributes, known):
    """The model, and its feeds."""
    names = ["" if value is None else f"in{n}" for n, value in enumerate(inputs)]
    feeds = {name: v for name, v in zip(names, inputs, strict=True) if isinstance(v, np.ndarray)}
    results = [f"out{n}" for n in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape if known else [None] * v.ndim
            )
            for name, v in feeds.items()
        ],
        [ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(v.value, n)
            for n, v in zip(names, inputs, strict=True)
            if isinstance(v, Fixed)
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), feeds


X, IMAGE, STEPS = normal(2, 3, 4), normal(2, 4, 7, 6), normal(5, 2, 3)
WHOLE = np.array([[-7, 7, 300], [-300, 5, 0]], "int32")
BYTES = np.random.default_rng(0).integers(0, 255, (2, 4, 5, 5), "uint8")
LENGTHS = np.array([5, 2], "int32")
END = np.iinfo("int64").max
NORM = [weights(4), weights(4), weights(4), Fixed(abs(normal(4)))]
ONE_WAY, TWO_WAYS = {"hidden_size": 4}, {"hidden_size": 4, "direction": "bidirectional"}
HALVING = {"kernel_shape": [3, 2], "strides": [2, 2]}
BOXES = np.sort(abs(normal(2, 9, 2, 2)), 2).reshape(2, 9, 4)


def recurrent(gates, count):
    return weights(count, gates * 4, 3), weights(count, gates * 4, 4), weights(count, gates * 8)


# Ops whose definition has changed, in the forms that the node tests no longer have.
OLDER = [
    case("Softmax", 11, X),
    case("LogSoftmax", 7, X, axis=0),
    case("Hardmax", 11, X, axis=-2),
    case("Clip", 9, X, min=-0.5),
    case("Clip", 11, X, None, scalar(0.5)),
    case("Pad", 9, X, pads=[0, 1, -1, 1, 0, 2], value=1.5),
    case("Pad", 11, X, ints(0, 1, 2, 0, 2, 1), mode="reflect"),
    case("Slice", 9, X, starts=[1, -3], ends=[END, -1], axes=[1, 2]),
    case("Slice", 10, X, ints(-100, -1), ints(-END, -END), ints(1, 2), ints(-1, -2)),
    case("Split", 11, X, outputs=2, axis=-1, split=[1, 3]),
    case("Split", 7, X, outputs=2, axis=2),
    case("Squeeze", 11, X[:, :1], axes=[-2]),
    case("Unsqueeze", 11, X, axes=[4, 0]),
    case("ReduceSum", 11, WHOLE, axes=[-1], keepdims=0),
    case("ReduceMean", 12, WHOLE, axes=[1]),
    case("ReduceL2", 7, X),
    case("ReduceLogSumExp", 13, X, axes=[0, 2], keepdims=0),
    case("ArgMax", 7, X, axis=1),
    case("TopK", 9, X, outputs=2, k=2, axis=1),
    case("TopK", 10, X, ints(3), outputs=2),
    case("BatchNormalization", 7, IMAGE, *NORM),
    case("BatchNormalization", 7, X, *[Fixed(abs(normal(3, 4))) for _ in range(4)], spatial=0),
    case("Dropout", 10, X, ratio=0.3),
    case("Gemm", 7, X[0], weights(5, 4), weights(5), transB=1, alpha=0.5, beta=2.0),
    case("OneHot", 9, np.array([[0, 2], [7, 1]]), scalar(3, "int64"), floats(-1, 2), axis=1),
    case("Scatter", 9, X[0], np.array([[2, 0]]), normal(1, 2)),
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", 9, IMAGE, floats(1, 1, 2, 2.5), mode="linear"),
    case("Resize", 10, IMAGE, floats(1, 1, 0.6, 1.7)),
    case("Resize", 10, IMAGE, floats(1, 1, 0.6, 1.7), mode="linear"),
    case("Resize", 11, IMAGE, floats(), floats(), ints(2, 4, 5, 9), mode="cubic"),
    case(
        "Resize",
        11,
        IMAGE,
        floats(),
        floats(1, 1, 0.5, 1.5),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        nearest_mode="floor",
    ),
    case("MeanVarianceNormalization", 9, IMAGE),
    case("Celu", 12, X, alpha=2.0),
    case("Shrink", 9, X, bias=0.2),
    case("ThresholdedRelu", 10, X),
    case("SoftmaxCrossEntropyLoss", 12, X[0], np.array([1, 3, 2]), Fixed(abs(normal(4)))),
    case("DynamicQuantizeLinear", 11, X, outputs=3),
    case("DepthToSpace", 7, IMAGE, blocksize=2),
    case("MaxPool", 8, IMAGE, outputs=2, storage_order=1, **HALVING),
    case("AveragePool", 7, IMAGE, pads=[1, 0, 1, 1], count_include_pad=1, **HALVING),
    case("LpPool", 11, IMAGE, p=3, **HALVING),
    case("GridSample", 16, IMAGE, normal(2, 3, 3, 2), mode="bicubic", padding_mode="reflection"),
    case("DFT", 17, normal(2, 6, 1), onesided=1),
    case("QuantizeLinear", 10, X * 100, scalar(0.7), scalar(3, "int8")),
]
OTHERS = [
    case("Div", 14, WHOLE, scalar(-2, "int32")),
    case("Cast", 13, WHOLE, to=3),
    case("Cast", 13, np.array([65519, 65520, -3e38, 0.1], "float32"), to=10),
    case("Sub", 14, X[0, 0, :, None], weights(4)),
    case("Pow", 15, X, scalar(3)),
    case("Reshape", 13, X, ints(0, -1, 2)),
    case("Flatten", 13, X, axis=2),
    case("Expand", 13, X[:, :1], ints(2, 1, 5, 1)),
    case("Tile", 13, X, ints(2, 1, 2)),
    case("Split", 18, normal(2, 7), outputs=3, axis=1, num_outputs=3),
    case("Pad", 18, X, ints(1, 2), normal(1).reshape(()), ints(-1)),
    case("Trilu", 14, X, scalar(1, "int64"), upper=0),
    case("Gather", 13, X, scalar(-1, "int64"), axis=1),
    case("GatherElements", 13, X, np.array([[[3, -1, 0]]]), axis=2),
    case("ScatterElements", 18, X, np.array([[[3, -1, 0]]]), normal(1, 1, 3), axis=2, reduction="add"),
    case("TopK", 11, WHOLE, ints(2), outputs=2, largest=0),
    case("CumSum", 14, WHOLE, scalar(-1, "int32"), reverse=1),
    case("Unique", 11, np.array([3, 1, 3, 0, 1]), outputs=4, sorted=0),
    case("NonZero", 13, WHOLE),
    case("LayerNormalization", 17, X, weights(3, 4), weights(3, 4), axis=1),
    case("LayerNormalization", 17, X, weights(4), outputs=3),
    case("InstanceNormalization", 7, IMAGE, *NORM[:2]),
    case("GroupNormalization", 21, IMAGE, *NORM[:2], num_groups=2),
    case("LRN", 13, IMAGE, size=3, alpha=0.5),
    case("Conv", 11, IMAGE, weights(6, 2, 3, 2), weights(6), group=2, pads=[1, 0, 2, 1], dilations=[2, 1]),
    case("Conv", 11, IMAGE, weights(6, 4, 2, 2), auto_pad="SAME_LOWER"),
    case("Conv", 11, X, weights(2, 3, 2), pads=[2, 0], strides=[2]),
    case("ConvTranspose", 11, IMAGE, weights(4, 3, 3, 2), group=2, strides=[2, 2], output_padding=[1, 0]),
    case("ConvTranspose", 11, X, weights(3, 2, 3), strides=[2], auto_pad="SAME_LOWER"),
    case("MaxPool", 12, IMAGE, ceil_mode=1, pads=[1, 1, 1, 1], **HALVING),
    case(
        "AveragePool", 19, IMAGE[..., :6, :], ceil_mode=1, pads=[1, 1, 1, 1], count_include_pad=1, **HALVING
    ),
    case("Resize", 18, IMAGE, None, floats(0.7, 1.5), axes=[2, 3], mode="linear", antialias=1),
    case(
        "LSTM",
        7,
        STEPS,
        *recurrent(4, 2),
        LENGTHS,
        normal(2, 2, 4),
        normal(2, 2, 4),
        weights(2, 12),
        outputs=3,
        **TWO_WAYS,
    ),
    case(
        "LSTM", 14, STEPS, *recurrent(4, 1), outputs=3, activations=["Sigmoid", "Relu", "Softsign"], **ONE_WAY
    ),
    case(
        "GRU",
        7,
        STEPS,
        *recurrent(3, 2),
        LENGTHS,
        normal(2, 2, 4),
        outputs=2,
        linear_before_reset=1,
        **TWO_WAYS,
    ),
    case("GRU", 14, STEPS, *recurrent(3, 1), LENGTHS, outputs=2, direction="reverse", **ONE_WAY),
    case("RNN", 7, STEPS, *recurrent(1, 2), LENGTHS, normal(2, 2, 4), outputs=2, **TWO_WAYS),
    case("MatMulInteger", 10, BYTES, Fixed(BYTES[0, 0]), scalar(9, "uint8"), Fixed(BYTES[1, 1, 1])),
    case("ConvInteger", 10, BYTES, Fixed(BYTES[..., :2, :2]), scalar(9, "uint8"), pads=[1, 1, 1, 1]),
    case("Attention", 23, normal(2, 4, 3, 8), normal(2, 2, 3, 8), normal(2, 2, 3, 8), is_causal=1),
    case(
        "RotaryEmbedding",
        23,
        normal(2, 2, 3, 8),
        weights(9, 4),
        weights(9, 4),
        np.array([[0, 4, 8], [1, 2, 3]]),
    ),
    case("SoftmaxCrossEntropyLoss", 13, X[0], np.array([1, 3, 2]), ignore_index=3),
]
EACH = "op, opset, inputs, outputs, attributes"


def check(*description, known):
    model, feeds = one_op(*description, known)
    assert_as_in_runtime(import_onnx(model), model, feeds)


@pytest.mark.parametrize(EACH, OLDER)
def test_older_opsets(op, opset, inputs, outputs, attributes):
    check(op, opset, inputs, outputs, attributes, known=True)


@pytest.mark.slow
@pytest.mark.parametrize(EACH, [each for each in OLDER if each.id != "DFT-17"] + OTHERS)
def test_unknown_sizes(op, opset, inputs, outputs, attributes):
    check(op, opset, inputs, outputs, attributes, known=False)


def test_suppression_of_boxes():
    inputs = BOXES, normal(2, 2, 9), ints(3), floats(0.2), floats(-0.5)
    check("NonMaxSuppression", 11, inputs, 1, {}, known=True)


@pytest.mark.slow
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_ceil_mode_at_every_size(op):
    for kernel, stride, pad in [(3, 2, 1), (2, 3, 0), (2, 2, 1), (3, 3, 2)]:
        counts = {"count_include_pad": 1} if op == "AveragePool" else {}
        options = {"kernel_shape": [kernel], "strides": [stride], "pads": [pad, pad], "ceil_mode": 1} | counts
        model, _ = one_op(op, 22, [X], 1, options, known=False)
        sd = import_onnx(model)
        for size in range(3, 7):
            assert_as_in_runtime(sd, model, {"in0": normal(1, 2, size)})


@pytest.mark.slow
def test_the_ties_of_nearest_resizing():
    grids = ["half_pixel", "asymmetric", "align_corners"]
    for grid, rounding in itertools.product(
        grids, ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    ):
        options = {"coordinate_transformation_mode": grid, "nearest_mode": rounding}
        check("Resize", 19, [normal(10, 4, 6), None, floats(0.6, 1.5, 2)], 1, options, known=True)
        # From sizes, ONNX Runtime rounds their ratio to float32, and then misses some exact ties.
        model, feeds = one_op("Resize", 19, [normal(10, 4, 6), None, None, ints(6, 8, 3)], 1, options, True)
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
        np.testing.assert_array_equal(import_onnx(model)["out0"].eval(feeds), expected)
