"""Makes graph records from ops, and adds them to a graph."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.arrays import to_device
from samediff.core.errors import ArgumentError, DTypeError, GraphError, warn
from samediff.core.origin import Origin, current_origin
from samediff.core.types import NDArray, TensorType, as_dtype
from samediff.graph.blame import about, blaming
from samediff.graph.graph import Graph
from samediff.graph.nodes import Handle, SameDiffOp, Variable, VariableType
from samediff.graph.static import known_values, static_graph, static_inputs
from samediff.graph.walk import ancestors
from samediff.ops import DifferentialFunction
from samediff.ops.function import Field
from samediff.ops.inference import infer
from samediff.ops.operands import PROMOTED, Kind, Slot, literal_array

# Literals up to this size are compiled in, where XLA can simplify with them. Larger ones are arguments.
_MAX_COMPILED_IN = 256


def record(graph: Graph, op: DifferentialFunction[Any]) -> SameDiffOp:
    """Add an op, whose input fields hold variables, numbers or arrays, to the graph."""
    if not isinstance(op, DifferentialFunction):
        raise DTypeError(f"Expected an op with its inputs, such as Softmax(x), but got {op!r}.")
    with graph.editing():
        origin = current_origin()
        name = graph.names.scoped(op.op_name if op.name is None else op.name)
        if op.name is None:
            name = graph.names.unused(name)
        bound, inputs = _Binder(graph, op, name, origin).bind()
        graph.randomness.streams += 1
        node = make_op(bound, inputs, name, origin, graph.randomness.streams)
        for variable in inputs:
            if variable.serial < 0:
                _add_under_free_name(graph, variable)
        for output in node.outputs:
            output.generated_name = op.name is None
        register(graph, node)
        if caution := bound.caution(*(variable.type for variable in inputs)):
            warn(about(node, caution))
    return node


def make_op(
    op: DifferentialFunction[Any], inputs: Sequence[Variable], name: str, origin: Origin, stream: int = 0
) -> SameDiffOp:
    """A record for `op`, whose fields hold slots, with its outputs inferred. It is in no graph yet."""
    op = _shared(op)
    node = SameDiffOp(op, tuple(inputs), origin, stream)
    # Until the outputs are known, this one gives the op its name in errors.
    node.outputs = (Variable(name, TensorType((), np.dtype(bool)), VariableType.ARRAY, origin),)
    with blaming(node):
        pairs = zip(inputs, op.input_kinds, strict=True)
        statics = tuple(known_values(variable) if kind is Kind.STATIC else None for variable, kind in pairs)
        types, node.returns_tuple = infer(op, tuple(variable.type for variable in inputs), statics)
    node.outputs = tuple(
        Variable(f"{name}:{index}" if index else name, output_type, VariableType.ARRAY, origin, node)
        for index, output_type in enumerate(types)
    )
    return node


@functools.lru_cache(maxsize=4096)
def _shared(op: DifferentialFunction[Any]) -> DifferentialFunction[Any]:
    """One object for all equal ops. In a large graph, that spares the garbage collector most of its work."""
    return op


def derive(op: DifferentialFunction[Any], like: SameDiffOp | Variable, name: str | None = None) -> Variable:
    """The output of `op`, whose input fields hold records, at the defining line of `like`; in no graph."""
    inputs: list[Variable] = []

    def slots(value: Any) -> Any:
        if isinstance(value, Variable):
            inputs.append(value)
            return Slot(len(inputs) - 1)
        return tuple(map(slots, value)) if isinstance(value, tuple) else value

    bound = op.replace(**{field.name: slots(getattr(op, field.name)) for field in op.input_fields()})
    return make_op(bound, inputs, name or like.name, like.origin).outputs[0]


def register(graph: Graph, node: SameDiffOp) -> None:
    """Add an op whose inputs are in the graph."""
    for output in node.outputs:
        if output.generated_name:
            _add_under_free_name(graph, output)
        else:
            graph.names.add(output)
    for variable in node.inputs:
        graph.names.require_kept(variable, node.name)
    if node.op.writes or Kind.STATIC in node.op.input_kinds:
        with blaming(node):
            _note_fixed_and_changing(graph, node)


def adopt(graph: Graph, variable: Variable) -> None:
    """Add the ops behind `variable` that are in no graph yet, under generated names."""
    for node in ancestors([variable], lambda op: [v for v in op.inputs if not graph.names.holds(v)]):
        if not graph.names.holds(node.outputs[0]):
            for output in node.outputs:
                output.generated_name = True
            register(graph, node)


def make_literal(array: NDArray, name: str, origin: Origin) -> Variable:
    """A constant for an operand that was written in place."""
    value = np.array(array) if array.size <= _MAX_COMPILED_IN else to_device(array)
    tensor_type = TensorType(array.shape, array.dtype)
    return Variable(name, tensor_type, VariableType.CONSTANT, origin, value=value, literal=True)


def stand_in(like: Variable, name: str, tensor_type: TensorType | None = None) -> Variable:
    """A placeholder that is in no graph, with the type of `like` unless another is given."""
    return Variable(name, tensor_type or like.type, VariableType.PLACEHOLDER, like.origin)


def _add_under_free_name(graph: Graph, variable: Variable) -> None:
    if variable.name in graph.names:
        variable.name = graph.names.unused(variable.name)
    variable.generated_name = True
    graph.names.add(variable)


def _note_fixed_and_changing(graph: Graph, node: SameDiffOp) -> None:
    """Shapes are inferred once, so a stored value may steer them or change, but not both."""
    for variable in node.written():
        graph.require_changeable(variable)
        variable.writers += (node,)
    for variable in static_graph(static_inputs(node))[1]:
        for writer in graph.present(variable.writers):
            raise GraphError(f"A size cannot depend on {variable}, which {writer.name!r} changes.")
        variable.steers += (node,)


class _Binder:
    """Moves the operands out of an op's fields, leaving slots, and tidies its attributes."""

    def __init__(self, graph: Graph, op: DifferentialFunction[Any], name: str, origin: Origin) -> None:
        self.graph, self.op, self.name, self.origin = graph, op, name, origin
        self.operands: list[tuple[Field, Any]] = []

    def bind(self) -> tuple[DifferentialFunction[Any], list[Variable]]:
        fields = {field.name: self._field(field, getattr(self.op, field.name)) for field in self.op.fields()}
        inputs = [
            value if isinstance(value, Variable) else self._literal(field, value)
            for field, value in self.operands
        ]
        return type(self.op)(**fields), inputs

    def _field(self, field: Field, value: Any) -> Any:
        if field.kind is Kind.DTYPE:
            return as_dtype(value)
        if field.kind in (None, Kind.STATIC):
            return self._attribute(field, value)
        if not field.variadic:
            return self._slot(field, value)
        if not isinstance(value, list | tuple):
            raise DTypeError(f"{self._what(field)} must be a list of variables.")
        return tuple(self._slot(field, item) for item in value)

    def _slot(self, field: Field, value: Any) -> Slot | None:
        if value is None:
            if not field.optional:
                raise DTypeError(f"{self._what(field)} must be a variable or an array, not None.")
            return None
        if isinstance(value, str) and value in self.graph.names:
            value = self.graph.names[value]
        self.operands.append((field, self.graph.resolve(value) if isinstance(value, Handle) else value))
        return Slot(len(self.operands) - 1)

    def _attribute(self, field: Field, value: Any) -> Any:
        if isinstance(value, Handle):
            if field.kind is None:
                raise ArgumentError(f"{self._what(field)} is a fixed setting, so it cannot be {value.node}.")
            return self._slot(field, value)
        if isinstance(value, np.generic | np.ndarray):
            if field.kind is None and value.ndim > 1:
                raise ArgumentError(f"{self._what(field)} is a fixed setting. Make an array an Operand.")
            value = value.tolist()
        if isinstance(value, list | tuple | range):
            return tuple(self._attribute(field, item) for item in value)
        if type(value).__hash__ is None:
            raise ArgumentError(
                f"{self._what(field)} cannot be a {type(value).__name__}, which could change."
            )
        return value

    def _literal(self, field: Field, value: Any) -> Variable:
        assert field.kind is not None
        kinds = PROMOTED if field.kind in PROMOTED else (*PROMOTED, Kind.ANY)
        beside = [v.type.dtype for f, v in self.operands if isinstance(v, Variable) and f.kind in kinds]
        array = literal_array(value, field.kind, beside, self._what(field))
        return make_literal(array, f"{self.name}/{field.name}", self.origin)

    def _what(self, field: Field) -> str:
        return f"The argument {field.name} of {self.op.op_name}"
