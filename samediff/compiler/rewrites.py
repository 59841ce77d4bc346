"""Replaces pieces of a graph by better ones with the same value. The user's graph is not changed."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from samediff.graph.building import derive
from samediff.graph.nodes import SameDiffOp, Variable
from samediff.graph.walk import ancestors
from samediff.ops import DifferentialFunction
from samediff.ops.catalogue.activations import LogSigmoid, LogSoftmax, Relu, Sigmoid, Softmax
from samediff.ops.catalogue.convolution import Conv2D
from samediff.ops.catalogue.linalg import BiasAdd
from samediff.ops.catalogue.pooling import MaxPooling2D
from samediff.ops.catalogue.unary import Log
from samediff.ops.catalogue.windows import channel_axis

# A rule sees an op and the op that makes its first input, with variables in their input fields. It gives
# a replacement, whose input fields may hold further new ops, or None where it does not apply.
Rule: TypeAlias = Callable[[Any, Any], DifferentialFunction | None]


class _Rewrite(NamedTuple):
    rule: Rule
    for_speed: bool


_REWRITES: dict[tuple[type, type], _Rewrite] = {}


def rewrite(outer: type, inner: type, *, for_speed: bool) -> Callable[[Rule], Rule]:
    """Register a rule for `outer(inner(...))`. One for speed applies only if nothing else uses `inner`."""

    def register(rule: Rule) -> Rule:
        _REWRITES[outer, inner] = _Rewrite(rule, for_speed)
        return rule

    return register


@rewrite(Log, Softmax, for_speed=False)
def fuse_log_softmax(log: Log, softmax: Softmax) -> LogSoftmax | None:
    """A probability can underflow to 0, and its log to -inf; the fused op stays finite."""
    return LogSoftmax(softmax.x, softmax.axis, softmax.mask) if log.base is None else None


@rewrite(Log, Sigmoid, for_speed=False)
def fuse_log_sigmoid(log: Log, sigmoid: Sigmoid) -> LogSigmoid | None:
    """As for softmax."""
    return LogSigmoid(sigmoid.x) if log.base is None else None


@rewrite(MaxPooling2D, Relu, for_speed=True)
def pool_before_relu(pool: MaxPooling2D, relu: Relu) -> Relu:
    """Relu keeps the order of its inputs, so it can run on the smaller, pooled image."""
    return Relu(pool.replace(x=relu.x))


@rewrite(MaxPooling2D, Conv2D, for_speed=True)
def pool_before_bias(pool: MaxPooling2D, conv: Conv2D) -> BiasAdd | None:
    """So can a bias, which is the same all over a window."""
    if conv.bias is None or conv.data_format != pool.data_format:
        return None
    return BiasAdd(pool.replace(x=conv.replace(bias=None)), conv.bias, channel_axis(conv.data_format))


def rewritten(
    outputs: Sequence[Variable], *, for_speed: bool, watched: Sequence[Variable] = ()
) -> tuple[list[Variable], list[Variable]]:
    """What stands for `outputs` and for `watched` after rewriting.

    No rule looks through a watched variable, so the outputs' gradients with respect to it are kept.
    """
    ops = ancestors(outputs)
    rewriter = _Rewriter(for_speed, collections.Counter([*outputs, *(v for op in ops for v in op.inputs)]))
    rewriter.watched.update(watched)
    current: dict[Variable, Variable] = {}
    for op in ops:
        inputs = tuple(current.get(variable, variable) for variable in op.inputs)
        new = op if inputs == op.inputs else _with_inputs(op, inputs)
        for old, replacement in zip(op.outputs, rewriter.improve(new), strict=True):
            if replacement is not old:
                current[old] = replacement
                rewriter.uses[replacement] = rewriter.uses[old]
                if old in rewriter.watched:
                    rewriter.watched.add(replacement)
    return [current.get(v, v) for v in outputs], [current.get(v, v) for v in watched]


@dataclasses.dataclass
class _Rewriter:
    for_speed: bool
    uses: collections.Counter[Variable]
    watched: set[Variable] = dataclasses.field(default_factory=set)

    def improve(self, op: SameDiffOp) -> tuple[Variable, ...]:
        """The outputs of `op`, or of what replaces it."""
        inner = op.inputs[0].producer if op.inputs else None
        found = _REWRITES.get((type(op.op), type(inner.op))) if inner else None
        if inner is None or found is None or op.inputs[0] in self.watched:
            return op.outputs
        if found.for_speed and (not self.for_speed or self.uses[op.inputs[0]] > 1):
            return op.outputs
        replacement = found.rule(_view(op), _view(inner))
        return op.outputs if replacement is None else (self._build(replacement, op),)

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


def _with_inputs(op: SameDiffOp, inputs: tuple[Variable, ...]) -> SameDiffOp:
    copy = dataclasses.replace(op, inputs=inputs)
    copy.outputs = tuple(dataclasses.replace(output, producer=copy, handle=None) for output in op.outputs)
    return copy
