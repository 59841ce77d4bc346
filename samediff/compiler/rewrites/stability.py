"""Rules that replace a formula which overflows or cancels by an op that does not. They always apply."""

from samediff.compiler.rewrites.engine import Site, added_to_one, number, rewrite
from samediff.graph.patterns import Pattern
from samediff.ops.catalogue.activations import LogSigmoid, LogSoftmax, Sigmoid, Softmax, Softplus
from samediff.ops.catalogue.binary import Add, Div, Sub
from samediff.ops.catalogue.reductions import Logsumexp, Sum
from samediff.ops.catalogue.unary import Exp, Log, Log1p, Neg


def _natural_log_of(inner: Pattern) -> Pattern:
    return Pattern(Log, inner, where=lambda op: op.op.field_values()["base"] is None)


@rewrite(_natural_log_of(Pattern(Softmax)), for_speed=False)
def log_of_softmax(log: Log, site: Site) -> LogSoftmax | None:
    """A probability can underflow to 0, and its log to -inf; the fused op stays finite."""
    softmax = site.made_by(log.x, Softmax)
    return LogSoftmax(softmax.x, softmax.axis, softmax.mask) if softmax else None


@rewrite(_natural_log_of(Pattern(Sigmoid)), for_speed=False)
def log_of_sigmoid(log: Log, site: Site) -> LogSigmoid | None:
    """As for softmax."""
    sigmoid = site.made_by(log.x, Sigmoid)
    return LogSigmoid(sigmoid.x) if sigmoid else None


@rewrite(_natural_log_of(Pattern(Sub, None, Pattern(Sigmoid))), for_speed=False)
def log_of_one_minus_sigmoid(log: Log, site: Site) -> LogSigmoid | None:
    """A probability rounds to 1 long before it rounds to 0."""
    rest = site.made_by(log.x, Sub)
    sigmoid = site.made_by(rest.y, Sigmoid) if rest and number(rest.x) == 1 else None
    return LogSigmoid(Neg(sigmoid.x)) if sigmoid else None


@rewrite(_natural_log_of(Pattern(Sum, Pattern(Exp))), for_speed=False)
def log_of_sum_of_exp(log: Log, site: Site) -> Logsumexp | None:
    """The powers overflow from 89 on in float32."""
    total = site.made_by(log.x, Sum)
    power = site.made_by(total.x, Exp) if total else None
    return Logsumexp(power.x, total.axis, total.keepdims) if total and power else None


@rewrite(_natural_log_of(Pattern(Add)), for_speed=False)
@rewrite(Pattern(Log1p, Pattern(Exp)), for_speed=False)
def written_out_softplus(log: Log | Log1p, site: Site) -> Softplus | None:
    """`log(1 + exp(x))` overflows where it is simply `x`."""
    power = site.made_by(log.x if isinstance(log, Log1p) else added_to_one(log.x, site), Exp)
    return Softplus(power.x) if power else None


@rewrite(Pattern(Div, None, Pattern(Add)), for_speed=False)
def written_out_sigmoid(ratio: Div, site: Site) -> Sigmoid | None:
    """The gradient of `1 / (1 + exp(-x))` is infinity times zero for very negative `x`."""
    power = site.made_by(added_to_one(ratio.y, site), Exp) if number(ratio.x) == 1 else None
    return Sigmoid(Neg(power.x)) if power else None


@rewrite(Pattern(Div, Pattern(Exp), Pattern(Sum)), for_speed=False)
def written_out_softmax(ratio: Div, site: Site) -> Softmax | None:
    """`exp(x) / sum(exp(x))` is infinity over infinity for large scores."""
    power, total = site.made_by(ratio.x, Exp), site.made_by(ratio.y, Sum)
    if not power or not total or total.x is not ratio.x:
        return None
    axis = 0 if total.axis is None and len(ratio.x.type.shape) == 1 else total.axis
    return Softmax(power.x, axis) if isinstance(axis, int) and (total.keepdims or axis == 0) else None
