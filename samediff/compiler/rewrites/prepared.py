"""Transposes a convolution's stored weights once, where a model keeps them in another layout.

Only for programs that read each variable's `value` at each call, and take no gradient by it.
"""

import weakref
from collections.abc import Sequence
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
from samediff.ops.catalogue.convolution import Convolution
from samediff.ops.catalogue.shapes import Transpose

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
    """What stands for `outputs` if no convolution transposes its weights at each call."""

    def prepare(op: SameDiffOp, copy: SameDiffOp) -> Sequence[Variable]:
        transpose = copy.operand("weights").producer if isinstance(op.op, Convolution) else None
        if not transpose or type(transpose.op) is not Transpose or transpose.waits_for:
            return copy.outputs
        if not isinstance(transpose.inputs[0].value, Array):
            return copy.outputs
        copy = copy_op(copy, {transpose.outputs[0]: _Transposed(transpose)})
        copy.rewrites = ()
        note(copy, "prepared_weights", [op, transpose])
        return copy.outputs

    current: dict[Variable, Variable] = {}
    rebuild(ancestors(outputs), current, prepare)
    return [current.get(variable, variable) for variable in outputs]
