"""Cases for the elementwise ops."""

import numpy as np
from scipy import special, stats

from cases.support import between, bools, case, integers, normal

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
    case("not", np.logical_not, bools(5)),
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
]
