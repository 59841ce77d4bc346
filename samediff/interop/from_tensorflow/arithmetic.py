"""Mappings for elementwise ops."""

from typing import Any

import numpy as np

from samediff.core.types import FLOAT64, FLOATS, INT32, INT64, INTEGERS, as_dtype
from samediff.graph.variable import SDVariable
from samediff.interop.from_tensorflow.table import mapping
from samediff.interop.importer import Importer
from samediff.interop.mappings import Unsupported

mapping.one_to_one(
    "Abs Neg Sign Ceil Floor Round Square Sqrt Rsqrt Exp Expm1 Log Log1p Erf Erfc Erfinv Lgamma Digamma "
    "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh IsNan IsInf IsFinite StopGradient "
    "Elu Selu Sigmoid Softplus Softsign LogicalNot LogicalAnd LogicalOr "
    "AddV2 Sub Mul Pow FloorMod TruncateMod Maximum Minimum SquaredDifference Atan2 ClipByValue "
    "Less LessEqual Greater GreaterEqual SelectV2 BitwiseAnd BitwiseOr BitwiseXor Invert "
    "Igamma Igammac Betainc Zeta"
)
mapping("Add")(lambda im, x, y: x + y)
mapping("Mod")(lambda im, x, y: im.sd.math.fmod(x, y))
mapping("Relu")(lambda im, x: im.sd.nn.relu(x) if x.dtype in FLOATS else im.sd.math.max(x, 0))
mapping("Relu6")(lambda im, x: im.sd.nn.relu6(x) if x.dtype in FLOATS else im.sd.clip_by_value(x, 0, 6))
mapping("Rint")(lambda im, x: im.sd.math.round(x))
mapping("LeakyRelu")(lambda im, x, *, alpha=0.2: im.sd.nn.leaky_relu(x, alpha))
mapping("ApproximateEqual")(lambda im, x, y, *, tolerance=1e-5: abs(x - y) < tolerance)
mapping("AddN")(lambda im, *inputs: im.sd.math.merge_add(inputs))
mapping("AccumulateNV2")(lambda im, *inputs, shape: im.sd.math.merge_add(inputs))


@mapping("Div RealDiv")
def divide(im: Importer, x: Any, y: SDVariable) -> SDVariable:
    """Integers are divided as in C, towards 0."""
    return im.sd.math.div(x, y) if y.dtype in FLOATS else im.sd.math.floor_div(x - im.sd.math.fmod(x, y), y)


@mapping("Reciprocal Inv")
def reciprocal(im: Importer, x: SDVariable) -> SDVariable:
    return im.sd.math.reciprocal(x) if x.dtype in FLOATS else divide(im, 1, x)


@mapping("Polygamma")
def polygamma(im: Importer, n: SDVariable, x: SDVariable) -> SDVariable:
    is_order = (n == im.sd.math.floor(n)) & (n >= 0)
    return im.sd.where(is_order, im.sd.math.polygamma(im.sd.where(is_order, n, 0).cast_to(INT32), x), np.nan)


@mapping("FloorDiv")
def floor_div(im: Importer, x: SDVariable, y: SDVariable) -> SDVariable:
    """TensorFlow rounds the quotient first, so that 1 // 0.1 is 10, and not 9."""
    return im.sd.math.floor(_quotient(im, x, y)) if y.dtype in FLOATS else x // y


@mapping("TruncateDiv")
def truncate_div(im: Importer, x: SDVariable, y: SDVariable) -> SDVariable:
    return im.sd.math.trunc(_quotient(im, x, y)) if y.dtype in FLOATS else divide(im, x, y)


def _quotient(im: Importer, x: SDVariable, y: SDVariable) -> SDVariable:
    """`x / y`, good to its last bit. XLA multiplies by the reciprocal, which leaves 41 / 41 just below 1."""
    quotient = (x.cast_to(FLOAT64) / y.cast_to(FLOAT64)).cast_to(x.dtype)
    return im.sd.where(im.sd.math.fmod(x, y) == 0, im.sd.math.round(quotient), quotient)


mapping("DivNoNan")(lambda im, x, y: im.sd.where(y == 0, 0, x / y))
mapping("MulNoNan")(lambda im, x, y: _zero_wins(im, y, x * y))
mapping("Xdivy")(lambda im, x, y: _zero_wins(im, x, x / y))
mapping("Xlogy")(lambda im, x, y: _zero_wins(im, x, x * im.sd.math.log(y)))
mapping("Xlog1py")(lambda im, x, y: _zero_wins(im, x, x * im.sd.math.log1p(y)))


def _zero_wins(im: Importer, factor: SDVariable, product: SDVariable) -> SDVariable:
    """0 wherever the factor is. Only a NaN is replaced, so that the factor keeps its slope elsewhere."""
    return im.sd.where((factor == 0) & im.sd.math.is_nan(product), 0, product)


@mapping("Equal NotEqual")
def equal(im: Importer, x: Any, y: Any, *, incompatible_shape_error: bool = True) -> Any:
    wanted = im.node.op == "Equal"
    pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
    if not incompatible_shape_error and any(len({*pair} - {1, None}) > 1 for pair in pairs):
        return np.array(not wanted)
    return x == y if wanted else x != y


@mapping("ToBool")
def to_bool(im: Importer, x: SDVariable) -> Any:
    if x.ndim:
        return im.sd.size(x) > 0
    return x if x.dtype == bool else x != 0


@mapping("Select")
def select(im: Importer, condition: SDVariable, x: SDVariable, y: SDVariable) -> SDVariable:
    if condition.ndim == 1 < x.ndim:  # a vector chooses rows
        condition = im.sd.expand_dims(condition, tuple(range(1, x.ndim)))
    return im.sd.where(condition, x, y)


@mapping("LeftShift RightShift")
def shift(im: Importer, x: SDVariable, places: SDVariable) -> SDVariable:
    places = im.sd.clip_by_value(places, 0, 8 * x.dtype.itemsize - 1)
    return x << places if im.node.op == "LeftShift" else x >> places


@mapping("Cast")
def cast(im: Importer, x: SDVariable, *, DstT: Any, Truncate: bool = False) -> SDVariable:
    dtype = as_dtype(DstT)
    if Truncate and x.dtype in FLOATS and dtype in FLOATS and dtype.itemsize <= x.dtype.itemsize:
        raise Unsupported("Truncate")
    return wrapped(im, x, dtype) if x.dtype in INTEGERS and dtype in INTEGERS else x.cast_to(dtype)


def wrapped(im: Importer, x: SDVariable, dtype: Any) -> SDVariable:
    """`x` in `dtype`. As in C, an integer that does not fit loses its high bits."""
    if x.dtype == dtype:
        return x
    # Sizes and indices go this way, and for them, an error serves better than wrapping.
    if x.dtype in FLOATS or np.can_cast(x.dtype, dtype) or (x.dtype, dtype) == (INT64, INT32):
        return x.cast_to(dtype)
    if x.dtype.itemsize < dtype.itemsize:
        x = x.cast_to(f"int{8 * dtype.itemsize}")
    parts = im.sd.bitwise.bitcast(x, dtype)
    return parts if parts.ndim == x.ndim else parts[..., 0]


mapping("Bitcast")(lambda im, x, *, type: im.sd.bitwise.bitcast(x, type))
mapping("PopulationCount")(
    lambda im, x: im.sd.bitwise.bits_hamming_distance(
        x[..., None], im.sd.zeros_like(x)[..., None], -1, dtype="uint8"
    )
)


@mapping("CompareAndBitpack")
def compare_and_bitpack(im: Importer, x: SDVariable, threshold: SDVariable) -> SDVariable:
    bits = x if x.dtype == bool else x > threshold
    octets = im.sd.stack([bits[..., start::8] for start in range(8)], -1).cast_to(INT32)
    return (octets * 2 ** np.arange(7, -1, -1)).sum(-1).cast_to("uint8")


@mapping("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    im: Importer, x: SDVariable, low: Any, high: Any, *, num_bits: int = 8, narrow_range: bool = False
) -> SDVariable:
    """Round to the levels of an integer, in a range that is nudged so that 0 is one of them."""
    sd, math = im.sd, im.sd.math
    if not 2 <= num_bits <= 16:
        raise Unsupported(f"num_bits={num_bits}")
    first, last = int(narrow_range), 2**num_bits - 1
    is_empty = (low == 0) & (high == 0)
    step = sd.where(is_empty, 1, high - low) / (last - first)
    zero = math.floor(sd.clip_by_value(first - low / step, first, last) + 0.5)
    start, end = (first - zero) * step, (last - zero) * step
    levels = (
        math.floor((sd.clip_by_value(x, start, end) - start) * math.reciprocal(step) + 0.5) * step + start
    )
    clipped = sd.where(x < start, low, sd.where(x > end, high, x))  # which gets the gradient
    return sd.where(is_empty, 0, sd.straight_through(levels, clipped))


@mapping("FakeQuantWithMinMaxArgs")
def fake_quant_fixed(
    im: Importer, x: Any, *, min: float = -6, max: float = 6, num_bits: int = 8, narrow_range: bool = False
) -> SDVariable:
    return fake_quant(im, x, np.float32(min), np.float32(max), num_bits=num_bits, narrow_range=narrow_range)
