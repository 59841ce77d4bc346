"""Spares convolutions the transpose of weights that are stored in another layout, as those of ONNX are."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from samediff.compiler.rewrites.engine import note
from samediff.core import xla
from samediff.core.types import is_wide
from samediff.graph.building import copy_op
from samediff.graph.nodes import SameDiffOp, Variable, VariableType
from samediff.graph.patterns import rebuild
from samediff.graph.walk import ancestors
from samediff.ops.catalogue.convolution import Conv2D, Convolution
from samediff.ops.catalogue.shapes import Transpose
from samediff.ops.cpu.convolution import OutputsFirstConv2D

# By the identity of an array and the axes. All programs share an entry, and it goes when its array does.
_TRANSPOSES: dict[tuple[int, Any], Array] = {}


class _Transposed(Variable):
    """A stored value that follows another one."""

    def __init__(self, transpose: SameDiffOp) -> None:
        (self._source,), (like,) = transpose.inputs, transpose.outputs
        self._axes = transpose.op.field_values()["axes"]
        super().__init__(like.name, like.type, VariableType.CONSTANT, like.origin)

    @property
    def value(self) -> Array:
        array = self._source.value
        key = id(array), self._axes
        if key not in _TRANSPOSES:
            with xla.tracing(is_wide(array.dtype)):
                _TRANSPOSES[key] = jnp.transpose(array, self._axes).copy()
            weakref.finalize(array, _TRANSPOSES.pop, key, None)
        return _TRANSPOSES[key]

    @value.setter
    def value(self, _: None) -> None:
        """The base class sets it once, to None."""


def with_prepared_weights(outputs: Sequence[Variable]) -> list[Variable]:
    """What stands for `outputs` if stored weights are transposed once, and not at each call.

    It is only for a program that reads each variable's `value` at each call, and takes no gradient.
    """

    def prepared_weights(conv: SameDiffOp, transpose: SameDiffOp) -> SameDiffOp | None:
        if transpose.waits_for or not isinstance(transpose.inputs[0].value, Array):
            return None
        return copy_op(conv, {transpose.outputs[0]: _Transposed(transpose)})

    current = _replace_convolutions(outputs, prepared_weights)
    return [current.get(variable, variable) for variable in outputs]


def with_weights_in_place(outputs: Sequence[Variable]) -> dict[Variable, Variable]:
    """What stands for each variable, once convolutions know that their weights lie outputs first."""

    def weights_in_place(conv: SameDiffOp, transpose: SameDiffOp) -> SameDiffOp | None:
        if type(conv.op) is not Conv2D or transpose.op.field_values()["axes"] != (2, 3, 1, 0):
            return None
        return copy_op(conv, {}, OutputsFirstConv2D(**conv.op.field_values()))

    return _replace_convolutions(outputs, weights_in_place)


def _replace_convolutions(
    outputs: Sequence[Variable], rule: Callable[[SameDiffOp, SameDiffOp], SameDiffOp | None]
) -> dict[Variable, Variable]:
    """Offer `rule` each convolution whose weights are a transpose, with that transpose."""

    def replace(op: SameDiffOp, copy: SameDiffOp) -> Sequence[Variable]:
        weights = copy.operand("weights").producer if isinstance(op.op, Convolution) else None
        new = rule(copy, weights) if weights and type(weights.op) is Transpose else None
        if new is None:
            return copy.outputs
        new.waits_for, new.rewrites = (), ()
        note(new, rule.__name__, [copy])
        return new.outputs

    current: dict[Variable, Variable] = {}
    rebuild(ancestors(outputs), current, replace)
    return current
