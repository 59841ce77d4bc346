"""Plain descriptions of ops that run together: in a `GridOp`, or in one of XLA's kernels."""

from dataclasses import dataclass, field
from typing import Any

from samediff.core.types import DType
from samediff.ops.function import DifferentialFunction

_Shapes = tuple[tuple[int | None, ...], ...]


@dataclass(frozen=True)
class GridPointers:
    """One op of a grid: what it is, and what it reads and writes.

    `kind` is "elementwise", "reduction" or "custom". `dimensions` are the axes that it works along, and None
    means all of them or none in particular. The dtypes and shapes are empty where they are not known.
    Pointers that come from a grid also hold the `op`, with its operands and settings.
    """

    op_name: str
    kind: str = "custom"
    input_dtypes: tuple[DType, ...] = ()
    input_shapes: _Shapes = ()
    output_dtypes: tuple[DType, ...] = ()
    output_shapes: _Shapes = ()
    dimensions: tuple[int, ...] | None = None
    op: DifferentialFunction[Any] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class GridDescriptor:
    """A grid of `depth` ops: their `pointers` in order, and the `op_names` that they have in the graph."""

    depth: int
    pointers: tuple[GridPointers, ...]
    op_names: tuple[str, ...] = ()
