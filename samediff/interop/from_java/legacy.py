"""Mappings for the families that ND4J calls legacy: transforms, scalar forms, reductions and draws."""

import math
from typing import Any

from samediff.core.types import FLOATS
from samediff.graph.variable import SDVariable
from samediff.interop.from_java.tables import (
    CUSTOM,
    RANDOM,
    REDUCTION,
    SCALAR,
    TRANSFORM,
    apply_named,
    as_native,
    listed,
)
from samediff.interop.importer import Importer
from samediff.interop.mappings import Unsupported
from samediff.ops.native.elementwise import SCALAR_FORMS

as_native(
    TRANSFORM,
    """abs acos acosh asin asinh atan atanh ceil cos cosh cube erf erfc exp expm1 floor hardtanh isfinite
    isinf isnan log log1p logsigmoid mish neg rational_tanh Reciprocal rectified_tanh rsqrt selu sigmoid sign
    sin sinh softplus softsign sqrt square swish tan tanh rint=round hardtanhderivative softsignderivative
    and or xor bool_not=not fmod""",
)
TRANSFORM("gelu")(lambda im, x: im.sd.nn.gelu(x, approximate="sigmoid"))
TRANSFORM("hard_sigmoid")(lambda im, x: im.sd.nn.hard_sigmoid(x, slope=0.2))
TRANSFORM("oneminus")(lambda im, x: 1 - x)
TRANSFORM("timesoneminus")(lambda im, x: x * (1 - x))


@TRANSFORM("precise_gelu")
def _precise_gelu(im: Importer, x: SDVariable) -> SDVariable:
    """ND4J cubes the coefficient too, and the weights were trained with that."""
    return x / 2 * (1 + im.sd.math.tanh(math.sqrt(2 / math.pi) * (x + (0.044715 * x) ** 3)))


@TRANSFORM("round")
def _round(im: Importer, x: SDVariable) -> SDVariable:
    """Halves go away from zero."""
    if x.dtype not in FLOATS:
        return x
    whole = im.sd.math.trunc(x)
    return im.sd.where(abs(x - whole) == 0.5, whole + im.sd.math.sign(x), im.sd.math.round(x))


# The second operand of these is in `t`.

as_native(SCALAR, " ".join([*SCALAR_FORMS, "leakyrelu leakyreluderivative set_scalar log_x"]))
SCALAR("relu")(lambda im, x, *, t: im.sd.math.max(x, x.dtype.type(*t)) if any(t) else im.sd.nn.relu(x))
SCALAR("relu6")(lambda im, x, *, t: im.sd.math.clip_by_value(x, *t, 6) if any(t) else im.sd.nn.relu6(x))
SCALAR("step")(lambda im, x, *, t: im.sd.math.step(x, *t))
SCALAR("pow")(lambda im, x, *, t: x ** t[0])


@CUSTOM("divide realdiv truncatediv")
def divide(im: Importer, x: Any, y: Any) -> SDVariable:
    """A quotient of integers is cut towards zero."""
    sd = im.sd
    if all(getattr(part, "dtype", None) not in FLOATS for part in (x, y)):
        return sd.math.floor_div(x - sd.math.fmod(x, y), y)
    return sd.math.trunc(x / y) if im.node.op == "truncatediv" else sd.math.div(x, y)


@SCALAR("div_scalar rdiv_scalar")
def _divide_scalar(im: Importer, x: SDVariable, *, t: tuple[float]) -> SDVariable:
    scalar = t[0] if x.dtype in FLOATS else int(t[0])
    return divide(im, x, scalar) if im.node.op == "div_scalar" else divide(im, scalar, x)


# Reductions. Their axes are in `i`, and what `t` holds is the kernel's scratch space.


def _reduced(im: Importer, *inputs: Any, axis: Any, b: tuple[bool, ...], **options: Any) -> Any:
    name = {"imax": "argmax", "imin": "argmin"}.get(im.node.op, im.node.op)
    return apply_named(im, name, *inputs, axis=axis, keepdims=b[0], **options)


@REDUCTION("""all amax amean amin any asum countNonZero countZero entropy iamax iamin imax imin logentropy
    reduce_max reduce_mean reduce_min reduce_norm1 reduce_norm2 reduce_normmax reduce_prod reduce_sqnorm
    reduce_sum""")
def _reduction(
    im: Importer, x: Any, axes: Any = None, *, b: Any, i: Any = None, t: Any = (), **options: Any
) -> Any:
    """An empty input of axes reduces nothing, as in TensorFlow."""
    return _reduced(im, x, axis=listed(im, axes, i), b=b, **options)


@REDUCTION("var std")
def _spread(im: Importer, x: Any, axes: Any = None, *, corrected: Any = None, **lists: Any) -> Any:
    if corrected is None:
        raise Unsupported("the file does not say whether it is bias-corrected")
    return _reduction(im, x, axes, ddof=int(corrected), **lists)


@REDUCTION("cosinedistance cosinesimilarity dot euclidean hammingdistance jaccarddistance manhattan")
def _distance(im: Importer, x: Any, y: Any, *, b: Any, i: Any = None, t: Any = ()) -> Any:
    return _reduced(im, x, y, axis=i, b=b)


# Draws follow the graph's seed. Their shape is in `i`.


@RANDOM("""distribution_bernoulli distribution_gaussian distribution_lognormal distribution_truncated
    distribution_uniform""")
def _draw(im: Any, *, t: Any, i: Any = ()) -> Any:
    return apply_named(im, im.node.op, i, *t, dtype=im.dtype)


RANDOM("linspace")(lambda im, start, stop, count, **_: im.sd.linspace(start, stop, count))


@RANDOM("dropout dropout_inverted")
@CUSTOM("dropout")
def _dropout(im: Importer, x: SDVariable, *, t: tuple[float], i: Any = ()) -> SDVariable:
    """The number is the share that is kept, and there is no inference mode. One kernel does not rescale."""
    (keep,) = t
    if not 0 < keep <= 1:
        raise Unsupported(f"the probability {keep}")
    is_kept = im.sd.random.uniform(im.sd.shape(x)) < keep
    rescales = im.node.op == "dropout_inverted" or im.node.version != 20
    return im.sd.where(is_kept, x / keep if rescales else x, 0)
