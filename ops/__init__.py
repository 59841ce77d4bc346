"""Ops: `DifferentialFunction`, which defines one, the built-in catalogue, and running ops by name."""

from samediff.core.errors import NoOpNameFoundError
from samediff.core.types import TensorType
from samediff.ops import cpu  # noqa: F401 (registers the tuned lowerings)
from samediff.ops.context import Context
from samediff.ops.descriptor import OpDeclarationDescriptor, OpDeclarationType, describe
from samediff.ops.execution import execute
from samediff.ops.function import DifferentialFunction
from samediff.ops.grid import (
    FreeGridOp,
    GridOp,
    InvertedPredicateMetaOp,
    MetaOp,
    PostulateMetaOp,
    PredicateMetaOp,
    ReduceMetaOp,
)
from samediff.ops.grid_records import GridDescriptor, GridPointers
from samediff.ops.grid_steps import OpDescriptor, OutputOf
from samediff.ops.host import NumPyFunction
from samediff.ops.op_context import ExecutionMode, OpContext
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
    "ExecutionMode",
    "FloatOperand",
    "FreeGridOp",
    "GridDescriptor",
    "GridOp",
    "GridPointers",
    "IndexOperand",
    "InvertedPredicateMetaOp",
    "MetaOp",
    "NoOpNameFoundError",
    "NumPyFunction",
    "NumberOperand",
    "OpContext",
    "OpDeclarationDescriptor",
    "OpDeclarationType",
    "OpDescriptor",
    "Operand",
    "OutputOf",
    "PostulateMetaOp",
    "PredicateMetaOp",
    "ReduceMetaOp",
    "StaticOperand",
    "TensorType",
    "ValueOperand",
    "describe",
    "execute",
    "find_op",
    "list_ops",
]
