"""Replaces pieces of a graph by better ones with the same value. The user's graph is not changed."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from samediff.graph.building import derive
from samediff.graph.nodes import AppliedRewrite, SameDiffOp, Variable
from samediff.graph.ordering import sequenced
from samediff.graph.patterns import Pattern, rebuild
from samediff.graph.walk import ancestors
from samediff.ops import DifferentialFunction
from samediff.ops.catalogue.activations import LogSigmoid, LogSoftmax, Relu, Sigmoid, Softmax
from samediff.ops.catalogue.convolution import Conv2D
from samediff.ops.catalogue.linalg import BiasAdd
from samediff.ops.catalogue.pooling import MaxPooling2D
from samediff.ops.catalogue.unary import Log
from samediff.ops.catalogue.windows import channel_axis

# A rule sees the ops that its pattern has matched, with variables in their input fields. It gives a
# replacement, whose input fields may hold further new ops, or None where it does not apply.
Rule: TypeAlias = Callable[..., DifferentialFunction | None]


class _Rewrite(NamedTuple):
    pattern: Pattern
    rule: Rule
    for_speed: bool


_REWRITES: dict[type, list[_Rewrite]] = {}


def rewrite(pattern: Pattern, *, for_speed: bool) -> Callable[[Rule], Rule]:
    """Register a rule. One for speed applies only if nothing else uses the inner ops of the match."""

    def register(rule: Rule) -> Rule:
        for op_class in pattern.classes:
            _REWRITES.setdefault(op_class, []).append(_Rewrite(pattern, rule, for_speed))
        return rule

    return register


@rewrite(Pattern(Log, Pattern(Softmax)), for_speed=False)
def fuse_log_softmax(log: Log, softmax: Softmax) -> LogSoftmax | None:
    """A probability can underflow to 0, and its log to -inf; the fused op stays finite."""
    return LogSoftmax(softmax.x, softmax.axis, softmax.mask) if log.base is None else None


@rewrite(Pattern(Log, Pattern(Sigmoid)), for_speed=False)
def fuse_log_sigmoid(log: Log, sigmoid: Sigmoid) -> LogSigmoid | None:
    """As for softmax."""
    return LogSigmoid(sigmoid.x) if log.base is None else None


@rewrite(Pattern(MaxPooling2D, Pattern(Relu)), for_speed=True)
def pool_before_relu(pool: MaxPooling2D, relu: Relu) -> Relu:
    """Relu keeps the order of its inputs, so it can run on the smaller, pooled image."""
    return Relu(pool.replace(x=relu.x))


@rewrite(Pattern(MaxPooling2D, Pattern(Conv2D)), for_speed=True)
def pool_before_bias(pool: MaxPooling2D, conv: Conv2D) -> BiasAdd | None:
    """So can a bias, which is the same all over a window."""
    if conv.bias is None or conv.data_format != pool.data_format:
        return None
    return BiasAdd(pool.replace(x=conv.replace(bias=None)), conv.bias, channel_axis(conv.data_format))


def rewritten(
    outputs: Sequence[Variable], *, for_speed: bool, watched: Sequence[Variable] = ()
) -> tuple[list[Variable], list[Variable]]:
    """What stands for `outputs` and for `watched` once control dependencies and rules have been applied.

    No rule looks through a watched variable, so the outputs' gradients with respect to it are kept.
    """
    ordered = sequenced(outputs)
    outputs = [ordered.get(variable, variable) for variable in outputs]
    watched = [ordered.get(variable, variable) if variable.producer else variable for variable in watched]
    ops = ancestors(outputs)
    uses = collections.Counter([*outputs, *(variable for op in ops for variable in op.needed)])
    current: dict[Variable, Variable] = {}
    rebuild(ops, current, _Rewriter(for_speed, uses, set(watched)).replace)
    return [current.get(v, v) for v in outputs], [current.get(v, v) for v in watched]


@dataclasses.dataclass
class _Rewriter:
    for_speed: bool
    uses: collections.Counter[Variable]
    watched: set[Variable]

    def replace(self, op: SameDiffOp, copy: SameDiffOp) -> tuple[Variable, ...]:
        """What stands for the outputs of `op`. It takes over their uses."""
        outputs = self.improve(copy)
        for old, new in zip(op.outputs, outputs, strict=True):
            self.uses[new] = self.uses[old]
            if old in self.watched:
                self.watched.add(new)
        return outputs

    def improve(self, op: SameDiffOp) -> tuple[Variable, ...]:
        """The outputs of `op`, or of what replaces it."""
        for pattern, rule, for_speed in _REWRITES.get(type(op.op), ()):
            found = pattern.match(op)
            if found is None:
                continue
            inner = [output for matched in found.ops[1:] for output in matched.outputs]
            shared = any(self.uses[output] > 1 for output in inner)
            if self.watched.intersection(inner) or (for_speed and (shared or not self.for_speed)):
                continue
            if (replacement := rule(*map(_view, found.ops))) is not None:
                result = self._build(replacement, op)
                assert result.producer is not None
                result.producer.waits_for += tuple(v for matched in found.ops for v in matched.waits_for)
                applied = AppliedRewrite(rule.__name__, tuple(matched.name for matched in found.ops))
                result.producer.rewrites += (*(r for matched in found.ops for r in matched.rewrites), applied)
                return (result,)
        return op.outputs

    def _build(self, op: DifferentialFunction, replaced: SameDiffOp) -> Variable:
        nested = {
            name: self._build(value, replaced)
            for name, value in op.field_values().items()
            if isinstance(value, DifferentialFunction)
        }
        node = derive(op.replace(**nested), replaced).producer
        assert node is not None
        return self.improve(node)[0]


def _view(op: SameDiffOp) -> DifferentialFunction[Any]:
    names = [field.name for field in op.op.input_fields()]
    return op.op.replace(**dict(zip(names, op.op.arguments(op.inputs), strict=True)))
