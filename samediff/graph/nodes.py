"""The records that a graph is made of.

An op's inputs never change, so a variable stands for the same computation for as long as it lives. That
is why compiled programs can be cached by variable, and why gradients and rewrites can be built on top of
a graph without being added to it.
"""

import enum
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from samediff.core.origin import Origin
from samediff.core.types import TensorType
from samediff.ops import DifferentialFunction

if TYPE_CHECKING:
    from samediff.graph.graph import Graph


class VariableType(enum.StrEnum):
    """Where a variable's value comes from."""

    VARIABLE = "variable"  # stored, and trained
    CONSTANT = "constant"  # stored
    PLACEHOLDER = "placeholder"  # fed
    ARRAY = "array"  # computed by an op


@dataclass(eq=False, repr=False, slots=True)
class Variable:
    """A value in a graph. `origin` is the line that gave it its name."""

    name: str
    type: TensorType
    kind: VariableType
    origin: Origin
    producer: "SameDiffOp | None" = None
    value: Any = None
    frozen: bool = False
    literal: bool = False  # a number or raw array that was used as an operand, and never changes
    generated_name: bool = False
    serial: int = -1  # orders a graph's variables, inputs first
    steers: "tuple[SameDiffOp, ...]" = ()  # ops whose shapes were worked out from this value
    writers: "tuple[SameDiffOp, ...]" = ()  # ops that may store a new value
    handle: Any = None

    @property
    def trainable(self) -> bool:
        """Whether `fit` changes it."""
        return self.kind is VariableType.VARIABLE and not self.frozen

    def __repr__(self) -> str:
        if self.literal:
            return f"the array {self.type}" if self.type.shape else f"the number {self.value}"
        return f"{self.name!r} {self.type}"


@dataclass(eq=False, repr=False, slots=True)
class SameDiffOp:
    """One use of an op in a graph.

    `op` holds the attributes and `origin` the defining line. `stream` tells its random draws from those of
    other ops. The three control lists hold names: of ops that must run first, of variables that must be
    ready first, and of ops that wait for this one.
    """

    op: DifferentialFunction[Any]
    inputs: tuple[Variable, ...]
    origin: Origin
    stream: int = 0
    outputs: tuple[Variable, ...] = ()
    returns_tuple: bool = False
    control_deps: list[str] = field(default_factory=list)
    var_control_deps: list[str] = field(default_factory=list)
    control_dep_for: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The op's name, which is also that of its first output."""
        return self.outputs[0].name

    @property
    def inputs_to_op(self) -> list[str]:
        """The names of the inputs, in order."""
        return [variable.name for variable in self.inputs]

    @property
    def outputs_of_op(self) -> list[str]:
        """The names of the outputs, in order."""
        return [variable.name for variable in self.outputs]

    def operand(self, field_name: str) -> Variable:
        """The variable in one of the op's input fields."""
        position: int = getattr(self.op, field_name).position
        return self.inputs[position]

    def written(self) -> list[Variable]:
        """The stored variables that the op may change."""
        return [self.operand(field_name) for field_name in self.op.writes]

    def __repr__(self) -> str:
        return f"<SameDiffOp {self.name!r} = {self.op.op_name}({', '.join(self.inputs_to_op)})>"


class Handle:
    """A user's reference to a variable of a graph."""

    __slots__ = ("graph", "node")

    def __init__(self, graph: "Graph", node: Variable) -> None:
        self.graph = graph
        self.node = node
