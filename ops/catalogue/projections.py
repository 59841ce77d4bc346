"""Matrices of weights that are applied to the last axis, inside larger ops."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from samediff.core.types import Shape, TensorType
from samediff.ops.catalogue.linalg import Linear, add_bias
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import promoted_dtype


class ReluLayer(Linear):
    """`relu(x @ weights + bias)`, for `x` [..., in], `weights` [in, out] and `bias` [out].

    The slope of relu at 0 is 0.
    """

    def forward(self, x: Array, weights: Array, bias: Array | None) -> Array:
        return jax.nn.relu(super().forward(x, weights, bias))


def project(x: Array, weights: Array, bias: Array | None) -> Array:
    """`x @ weights + bias`."""
    return add_bias(x @ weights, bias)


def types_despite_unknown_weights(
    op: DifferentialFunction[Any],
    inputs: Sequence[TensorType | None],
    weights: Sequence[TensorType | None],
    shapes: Sequence[Shape],
) -> TensorType | tuple[TensorType, ...] | None:
    """Output types of these `shapes` if a size of the `weights` is unknown, and else None.

    Inference by trial cannot find sizes that must be in ratios such as [n, 4n].
    """
    if all(part is None or None not in part.shape for part in weights):
        return None
    dtype = promoted_dtype(op.input_kinds, [part.dtype for part in inputs if part is not None])
    assert dtype is not None
    types = tuple(TensorType(shape, dtype) for shape in shapes)
    return types if len(types) > 1 else types[0]
