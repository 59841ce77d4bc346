"""Ops: `DifferentialFunction`, which defines one, and the built-in catalogue."""

# Importing a module of the catalogue registers its ops.
from samediff.ops import (  # noqa: F401
    activations,
    attention,
    backward,
    binary,
    convolution,
    dropout,
    indexing,
    linalg,
    losses,
    normalization,
    pooling,
    reductions,
    shapes,
    state,
    unary,
)
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import (
    ConditionOperand,
    DTypeAttribute,
    FloatOperand,
    IndexOperand,
    NumberOperand,
    Operand,
    StaticOperand,
    ValueOperand,
)
from samediff.ops.registry import find_op, list_ops

__all__ = [
    "ConditionOperand",
    "Context",
    "DTypeAttribute",
    "DifferentialFunction",
    "FloatOperand",
    "IndexOperand",
    "NumberOperand",
    "Operand",
    "StaticOperand",
    "ValueOperand",
    "find_op",
    "list_ops",
]
