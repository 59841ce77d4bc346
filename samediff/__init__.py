"""Define-then-run automatic differentiation, compiled by XLA."""

from samediff import _checkout  # noqa: F401 (must come first: it may be what makes samediff.ops importable)

# isort: split
from samediff.core.errors import (
    ArgumentError,
    DTypeError,
    FeedError,
    FileFormatError,
    GraphError,
    NonFiniteError,
    NoOpNameFoundError,
    RangeError,
    SameDiffError,
    SameDiffWarning,
    ShapeError,
    UnknownNameError,
)
from samediff.graph.nodes import SameDiffOp, VariableType
from samediff.graph.variable import SDVariable
from samediff.model import SameDiff
from samediff.training import History, TrainingConfig

__all__ = [
    "ArgumentError",
    "DTypeError",
    "FeedError",
    "FileFormatError",
    "GraphError",
    "History",
    "NoOpNameFoundError",
    "NonFiniteError",
    "RangeError",
    "SDVariable",
    "SameDiff",
    "SameDiffError",
    "SameDiffOp",
    "SameDiffWarning",
    "ShapeError",
    "TrainingConfig",
    "UnknownNameError",
    "VariableType",
]
