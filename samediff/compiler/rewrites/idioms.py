"""Rules that recognise layers which are written out by hand, so that their tuned lowerings apply."""

import math

from samediff.compiler.rewrites.engine import Site, either_way, number, rewrite
from samediff.graph.nodes import Variable
from samediff.graph.patterns import Pattern
from samediff.ops.catalogue.activations import Softmax
from samediff.ops.catalogue.attention import AttentionFormula
from samediff.ops.catalogue.binary import Add, Div, Mul, Sub, Where
from samediff.ops.catalogue.linalg import Matmul
from samediff.ops.catalogue.normalization import LayerNorm, RmsNorm
from samediff.ops.catalogue.reductions import Mean, Reduction, Variance
from samediff.ops.catalogue.unary import IntegerPower, Rsqrt, Sqrt, Square

_NORM = Pattern((LayerNorm, RmsNorm))


def _is_last_axis(axis: object, x: Variable) -> bool:
    return axis in (-1, (-1,), len(x.type.shape) - 1, (len(x.type.shape) - 1,))


def _over_rows(variable: Variable, kind: type[Reduction], site: Site) -> Variable | None:
    """What `variable` is the mean or the variance of, over the last axis and with that axis kept."""
    op = site.made_by(variable, kind)
    return (
        op.x if op and op.keepdims and _is_last_axis(op.axis, op.x) and not getattr(op, "ddof", 0) else None
    )


def _is_square_of(variable: Variable | None, x: Variable, site: Site) -> bool:
    if power := site.made_by(variable, IntegerPower):
        return power.x is x and power.exponent == 2
    if product := site.made_by(variable, Mul):
        return product.x is product.y is x
    square = site.made_by(variable, Square)
    return square is not None and square.x is x


@rewrite(Pattern(Div, None, Pattern(Sqrt, Pattern(Add))), for_speed=True)
@rewrite(Pattern(Mul, None, Pattern(Rsqrt, Pattern(Add))), for_speed=True)
def written_out_norm(op: Div | Mul, site: Site) -> LayerNorm | RmsNorm | None:
    """`x / sqrt(mean(x ** 2) + epsilon)`, and the same of `x - mean(x)`."""
    root = site.made_by(op.y, Sqrt) or site.made_by(op.y, Rsqrt)
    total = site.made_by(root.x, Add) if root else None
    for power, small in either_way(total) if total else ():
        epsilon = number(small)
        if epsilon is None or epsilon < 0:
            continue
        is_mean_square = _is_square_of(_over_rows(power, Mean, site), op.x, site)
        centring = site.made_by(op.x, Sub)
        is_centred = centring and _over_rows(centring.y, Mean, site) is centring.x
        if centring and is_centred and (is_mean_square or _over_rows(power, Variance, site) is centring.x):
            return LayerNorm(centring.x, epsilon=epsilon)
        return RmsNorm(op.x, epsilon=epsilon) if is_mean_square else None
    return None


def _is_one_per_feature(vector: Variable, norm: LayerNorm | RmsNorm) -> bool:
    features = norm.x.type.shape[-1:]
    return (
        _is_last_axis(norm.axis, norm.x)
        and vector.type == norm.x.type._replace(shape=features)
        and None not in features
    )


@rewrite(Pattern(Mul, _NORM), for_speed=True)
@rewrite(Pattern(Mul, None, _NORM), for_speed=True)
def gain_into_norm(product: Mul, site: Site) -> LayerNorm | RmsNorm | None:
    """The norm's own backward pass sums the gain's gradient faster than a product's does."""
    for x, gain in either_way(product):
        norm = site.made_by(x, LayerNorm) or site.made_by(x, RmsNorm)
        if norm and not (norm.gain or getattr(norm, "bias", None)) and _is_one_per_feature(gain, norm):
            return norm.replace(gain=gain)
    return None


@rewrite(Pattern(Add, Pattern(LayerNorm)), for_speed=True)
def bias_into_norm(total: Add, site: Site) -> LayerNorm | None:
    """As for the gain."""
    norm = site.made_by(total.x, LayerNorm)
    return (
        norm.replace(bias=total.y) if norm and not norm.bias and _is_one_per_feature(total.y, norm) else None
    )


@rewrite(Pattern(Matmul, Pattern(Softmax)), for_speed=True)
def written_out_attention(product: Matmul, site: Site) -> AttentionFormula | None:
    """`softmax(scale * q @ k) @ v`, with or without a mask."""
    softmax = site.made_by(product.a, Softmax)
    if not softmax or not product.is_plain() or not _is_last_axis(softmax.axis, softmax.x):
        return None
    scores, mask, scale = softmax.x, softmax.mask, 1.0
    if not mask and (masking := site.made_by(scores, Where)) and number(masking.y) == -math.inf:
        scores, mask = masking.x, masking.condition
    if (quotient := site.made_by(scores, Div)) and (divisor := number(quotient.y)):
        scores, scale = quotient.x, 1 / divisor
    elif scaling := site.made_by(scores, Mul):
        scores, scale = next(((x, n) for x, y in either_way(scaling) if (n := number(y))), (scores, scale))
    inner = site.made_by(scores, Matmul)
    if not inner or not inner.replace(transpose_b=False).is_plain():
        return None
    if len({len(each.type.shape) for each in (inner.a, inner.b, product.b)} - {3, 4}):
        return None
    return AttentionFormula(inner.a, inner.b, product.b, mask, scale, inner.transpose_b)
