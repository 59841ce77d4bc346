"""The table of op cases. `test_ops.py` runs every check on each of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import references as ref
from scipy import special, stats

rng = np.random.default_rng(0)


@dataclass
class Case:
    """`reference(*inputs, **attributes)` computes what the op should. An input may be a list of arrays."""

    op: str
    reference: Callable
    inputs: tuple
    attributes: dict


def case(op, reference, *inputs, **attributes):
    return Case(op, reference, inputs, attributes)


def normal(*shape):
    return rng.normal(size=shape)


def between(low, high, *shape):
    return rng.uniform(low, high, shape)


def integers(low, high, *shape):
    return rng.integers(low, high, shape, "int32")


def bools(*shape):
    return rng.random(shape) < 0.5


ANY_NUMBER = {
    "identity": np.copy,
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.round,
    "exp": np.exp,
    "expm1": np.expm1,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": special.erf,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard_tanh": lambda x: np.clip(x, -1, 1),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "gelu": lambda x: x * stats.norm.cdf(x),
    "sigmoid": special.expit,
    "log_sigmoid": special.log_expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + abs(x)),
    "swish": lambda x: x * special.expit(x),
    "zeros_like": np.zeros_like,
    "ones_like": np.ones_like,
    "shape": lambda x: np.array(x.shape),
    "size": lambda x: np.array(x.size),
}
POSITIVE = {
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": np.reciprocal,
    "tan": np.tan,
}
TESTS = {"is_nan": np.isnan, "is_infinite": np.isinf, "is_finite": np.isfinite}
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "squared_difference": lambda x, y: (x - y) ** 2,
}
COMPARISONS = {
    "eq": np.equal,
    "neq": np.not_equal,
    "lt": np.less,
    "lte": np.less_equal,
    "gt": np.greater,
    "gte": np.greater_equal,
}
LOGIC = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "variance": np.var,
    "standard_deviation": np.std,
    "norm1": lambda x, **options: abs(x).sum(**options),
    "norm2": lambda x, **options: np.sqrt((x**2).sum(**options)),
    "squared_norm": lambda x, **options: (x**2).sum(**options),
    "logsumexp": special.logsumexp,
}
ALONG_AXIS = {
    "argmax": np.argmax,
    "argmin": np.argmin,
    "cumsum": np.cumsum,
    "cumprod": np.cumprod,
    "softmax": special.softmax,
    "log_softmax": special.log_softmax,
    "reverse": np.flip,
    "expand_dims": np.expand_dims,
}
WINDOWS = [
    {},
    {"padding": "same"},
    {"padding": "same", "stride": 2, "data_format": "NHWC"},
    {"padding": ((0, 2), (1, 0)), "stride": (3, 1), "dilation": (1, 2)},
    {"padding": 4, "stride": (1, 2)},
    {"padding": (2, 1), "dilation": 2},
]
POOLS = [
    {"kernel": 2},
    {"kernel": (3, 2), "padding": "same", "data_format": "NHWC"},
    {"kernel": 3, "stride": 2, "padding": 1},
]
ELEMENT_LOSSES = {
    "mean_squared_error": lambda y, p: (p - y) ** 2,
    "absolute_difference": lambda y, p: abs(p - y),
    "huber_loss": lambda y, p: special.huber(1, p - y),
    "hinge_loss": lambda y, p: np.maximum(0, 1 - (2 * y - 1) * p),
    "sigmoid_cross_entropy": ref.sigmoid_cross_entropy,
    "softmax_cross_entropy": ref.softmax_cross_entropy,
}
sparse_loss = ref.loss(ref.sparse_softmax_cross_entropy)


def images(options):
    return normal(2, 7, 8, 4) if options.get("data_format") == "NHWC" else normal(2, 4, 7, 8)


def gelu_tanh(x, approximate):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


CASES = [
    *(case(op, f, 3 * normal(3, 4)) for op, f in ANY_NUMBER.items()),
    *(case(op, f, between(0.2, 1.2, 3, 4)) for op, f in POSITIVE.items()),
    *(case(op, f, np.array([1.0, np.nan, -np.inf])) for op, f in TESTS.items()),
    *(case(op, f, normal(2, 1, 4), between(0.5, 2, 3, 1)) for op, f in ARITHMETIC.items()),
    *(case(op, ARITHMETIC[op], integers(-9, 9, 6), integers(1, 4)) for op in ("add", "floor_div", "mod")),
    *(case(op, f, integers(0, 3, 3, 4), integers(0, 3, 4)) for op, f in COMPARISONS.items()),
    *(case(op, f, bools(3, 4), bools(4)) for op, f in LOGIC.items()),
    *(case(op, f, normal(3, 4)) for op, f in REDUCTIONS.items()),
    *(case(op, f, normal(2, 3, 4), axis=(0, -1), keepdims=True) for op, f in REDUCTIONS.items()),
    *(case(op, f, normal(3, 4, 2), axis=-2) for op, f in ALONG_AXIS.items()),
    *(case("conv2d", ref.conv2d, images(o), normal(3, 2, 4, 3), normal(3), **o) for o in WINDOWS),
    *(case("depthwise_conv2d", ref.depthwise_conv2d, images(o), normal(3, 2, 4, 2), **o) for o in WINDOWS),
    *(case(op, getattr(ref, op), images(o), **o) for op in ("max_pooling2d", "avg_pooling2d") for o in POOLS),
    *(case(op, ref.loss(f), between(0.1, 0.9, 4, 3), 2 * normal(4, 3)) for op, f in ELEMENT_LOSSES.items()),
    *(
        case(op, ref.loss(f), between(0.1, 0.9, 4, 3), normal(4, 3), between(1, 2, 4), reduction=reduction)
        for op, f in ELEMENT_LOSSES.items()
        for reduction in ("mean_by_weight", "none")
    ),
    case("not", np.logical_not, bools(5)),
    case("all", np.all, bools(4, 2), axis=1),
    case("any", np.any, integers(0, 2, 4, 2), axis=1),
    case("sum", np.sum, normal(0, 3), axis=0),
    case("variance", np.var, normal(3, 4), axis=1, ddof=1),
    case("cumsum", np.cumsum, normal(2, 3)),
    case("pow", np.power, between(0.5, 2, 3, 4), normal(4)),
    case("pow", np.power, integers(-3, 4, 5), integers(0, 4, 5)),
    case("integer_power", lambda x, exponent: x**exponent, normal(5), exponent=-3),
    case("log", lambda x, base: np.log2(x), between(1, 9, 5), base=2),
    case("cast_to", lambda x, dtype: x.astype(dtype), 9 * normal(5), dtype="int16"),
    case("clip_by_value", np.clip, normal(3, 4), between(-0.6, -0.4, 4), between(0.4, 0.6)),
    case("where", np.where, bools(3, 1), normal(3, 4), normal(4)),
    case("leaky_relu", lambda x, alpha: np.maximum(x, alpha * x), normal(6), alpha=0.2),
    case("elu", lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), normal(6), alpha=0.7),
    case("gelu", gelu_tanh, normal(6), approximate="tanh"),
    case("gelu", lambda x, approximate: x * special.expit(1.702 * x), normal(6), approximate="sigmoid"),
    case("dropout", lambda x, rate: x, normal(6), rate=0.5),
    case("matmul", np.matmul, normal(70, 64), normal(64, 65)),
    case("matmul", np.matmul, normal(2, 1, 3, 4), normal(5, 4, 2)),
    case("matmul", np.matmul, normal(4), normal(4, 2)),
    case(
        "matmul", lambda a, b, **_: a.T @ b.T, normal(4, 3), normal(2, 4), transpose_a=True, transpose_b=True
    ),
    case("linear", lambda x, w, b: x @ w + b, normal(2, 3, 4), normal(4, 5), normal(5)),
    case("bias_add", lambda x, b, axis: x + b[:, None], normal(2, 3, 4), normal(3), axis=1),
    case("fill", lambda shape, value: np.full(shape, value), shape=(2, 3), value=1.5),
    case("reshape", lambda x, shape: x.reshape(shape), normal(2, 7, 3), shape=(-1, 14)),
    case("flatten_from", lambda x: x.reshape(2, 12), normal(2, 3, 4)),
    case("transpose", np.transpose, normal(2, 3, 4), axes=(1, 2, 0)),
    case("squeeze", np.squeeze, normal(3, 1, 2), axis=1),
    case("broadcast_to", np.broadcast_to, normal(3, 1), shape=(2, 3, 4)),
    case("tile", np.tile, normal(2, 3), reps=(2, 1, 2)),
    case(
        "pad",
        lambda x, padding, value: np.pad(x, padding, constant_values=value),
        normal(2, 3),
        padding=((1, 0), (2, 1)),
        value=7,
    ),
    case(
        "pad",
        lambda x, padding, mode: np.pad(x, padding, mode),
        normal(3, 4),
        padding=((2, 0), (1, 3)),
        mode="symmetric",
    ),
    case("max_pooling2d", ref.max_pooling2d, normal(2, 2, 6, 7), kernel=2, dilation=(2, 3), padding=1),
    case(
        "avg_pooling2d",
        ref.avg_pooling2d,
        normal(2, 2, 6, 7),
        kernel=2,
        dilation=2,
        padding=1,
        count_padding=True,
    ),
    case("concat", np.concatenate, [normal(2, 3), normal(2, 1)], axis=-1),
    case("stack", np.stack, [normal(2, 3), normal(2, 3)], axis=1),
    case("split", lambda x, parts: tuple(np.split(x, parts)), normal(6, 2), parts=3),
    case(
        "index", lambda x, key: x[-1, ..., None, 3:0:-2], normal(2, 3, 5), key=(-1, "...", None, (3, 0, -2))
    ),
    case("gather", np.take, normal(3, 4), np.array([[0, -1], [0, 2]]), axis=1),
    case("embedding_lookup", lambda table, ids: table[ids], normal(4, 3), integers(0, 4, 2, 5)),
    case("one_hot", lambda indices, depth: np.eye(depth)[indices], integers(0, 4, 5), depth=4),
    case("conv2d", ref.conv2d, normal(2, 4, 5, 5), normal(3, 3, 2, 6), groups=2),
    case("conv2d", ref.conv2d, normal(2, 3, 5, 5), normal(1, 1, 3, 2), stride=3),
    case("conv2d", ref.conv2d, normal(2, 64, 9, 9), normal(3, 3, 64, 64) / 24, padding="same"),
    case("layer_norm", ref.layer_norm, normal(3, 5), normal(5), normal(5)),
    case("layer_norm", ref.layer_norm, normal(2, 3, 4), normal(3, 4), axis=(1, 2), epsilon=0.1),
    case("batch_norm", ref.batch_norm, normal(2, 3, 4), normal(3), between(1, 2, 3), normal(3), normal(3)),
    case("batch_norm", ref.batch_norm, normal(2, 3, 4), normal(4), between(1, 2, 4), axis=-1),
    case("dot_product_attention", ref.attention, *normal(3, 2, 4, 2, 3), causal=True),
    case(
        "dot_product_attention",
        ref.attention,
        normal(2, 3, 2, 4),
        *normal(2, 2, 2, 2, 4),
        bools(2, 1, 3, 2),
        scale=0.3,
    ),
    case("l2_loss", lambda x: (x**2).sum() / 2, normal(3, 2)),
    case("log_loss", ref.loss(ref.log_loss), *between(0.1, 0.9, 2, 5), epsilon=0.01),
    case("huber_loss", ref.loss(lambda y, p, delta: special.huber(delta, p - y)), *normal(2, 9), delta=0.4),
    case(
        "sigmoid_cross_entropy", ref.loss(ref.sigmoid_cross_entropy), bools(6), normal(6), label_smoothing=0.2
    ),
    case(
        "sparse_softmax_cross_entropy",
        sparse_loss,
        integers(0, 4, 2, 3),
        normal(2, 3, 4),
        label_smoothing=0.1,
    ),
    case("sparse_softmax_cross_entropy", sparse_loss, integers(0, 4, 3), normal(3, 4), np.array([2, 0, 1])),
    case("sparse_softmax_cross_entropy", sparse_loss, integers(0, 4, 3), normal(3, 4), reduction="sum"),
]

# These act on stored values or on gradients, which a reference function cannot express.
TESTED_ELSEWHERE = {
    "assign": "test_running.py",
    "running_batch_norm": "test_layers.py",
    "stop_gradient": "test_gradients.py",
    "backward": "test_gradients.py",
    **dict.fromkeys(
        ["batched", "basis", "unflatten_like", "repeat_like", "shaped_like"], "test_higher_orders.py"
    ),
    "weight_mask": "test_gradients.py",
    "reduce_mask": "test_gradients.py",
}
