"""Walks a graph, and writes each op through its mapping."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

from samediff.core.errors import NoOpNameFoundError
from samediff.core.types import FLOAT32, HALVES, DType
from samediff.graph.nodes import SameDiffOp, Variable
from samediff.interop.mappings import Unsupported
from samediff.interop.problems import Problems
from samediff.interop.to_onnx.writer import Value, Writer
from samediff.ops import DifferentialFunction, registry
from samediff.ops.catalogue.binary import Broadcasting
from samediff.ops.catalogue.indexing import EmbeddingLookup, Gather, Index
from samediff.ops.invocation import as_tuples
from samediff.ops.operands import PROMOTED, Kind, promoted_dtype

# Called as `write(g, op, *inputs)`, with values in the places of `forward`'s arrays. It gives a value for
# each output, which is then cast to the output's dtype. A static input holds numbers, values, or both.
Write: TypeAlias = Callable[..., Any]
W = TypeVar("W", bound=Write)
MAPPINGS: dict[str, Write] = {}
# Their results in half precision are the same as by way of float32.
_EXACT_IN_HALVES = (Broadcasting, Gather, EmbeddingLookup, Index)


def mapping(names: str) -> Callable[[W], W]:
    """Make a function the mapping of the ops in `names`."""

    def register(write: W) -> W:
        MAPPINGS.update(dict.fromkeys(names.split(), write))
        return write

    return register


def formulas(**writes: Write) -> None:
    """Register mappings of one line, by op name."""
    MAPPINGS.update(writes)


def one_to_one(g: Writer, op: DifferentialFunction[Any], *inputs: Any, outputs: int = 1) -> list[Value]:
    """The op named by `onnx_name`, with the same inputs and attributes."""
    attributes = {field.name: getattr(op, field.name) for field in op.fields() if field.kind is None}
    if "alpha" in attributes:
        attributes["alpha"] = float(attributes["alpha"])
    pairs = zip(op.input_fields(), inputs, strict=True)
    flat = [x for field, given in pairs for x in (given if field.variadic else [given])]
    return g.node(op.onnx_name(), *flat, outputs=outputs, **attributes)


class Exporter(Writer):
    """A writer that knows the variables of a graph."""

    def __init__(self) -> None:
        super().__init__()
        self._problems = Problems()
        self._names: dict[Variable, str] = {}

    def reserve(self, variables: Sequence[Variable], names: Sequence[str]) -> None:
        """Keep these names for these variables."""
        self.taken.update(names)
        for variable, name in zip(variables, names, strict=True):
            self._names.setdefault(variable, name)

    def run(
        self, ops: Sequence[SameDiffOp], given: Mapping[Variable, Value], results: Sequence[Variable]
    ) -> list[Value]:
        """Write `ops`, from the values of their placeholders, and give those of `results`."""
        values, outer = dict(given), self.scope
        # Of the ops that a rewrite has made under one name, the last is the one that the user named.
        for variable in (output for op in reversed(ops) for output in op.outputs):
            if variable not in self._names:
                self._names[variable] = self.unused(variable.name)

        def value(variable: Variable) -> Value:
            if variable not in values:
                shape, dtype = variable.type
                values[variable] = Value(self, self._name(variable), dtype, shape, np.asarray(variable.value))
            return values[variable]

        for op in ops:
            self.scope, start = op.name, len(self.nodes)
            outputs = [Value(self, self._name(v), v.type.dtype, v.type.shape) for v in op.outputs]
            try:
                self._give_names(self._write(op, list(map(value, op.inputs))), outputs, start)
            except Unsupported as error:
                self._problems.note(op.op.op_name, error, op.name)
            values.update(zip(op.outputs, outputs, strict=True))
        self.scope = outer
        return list(map(value, results))

    def named(self, value: Value, name: str) -> Value:
        """The value under a name that has been taken for it, as a graph can give it out."""
        if value.name != name:
            self.append("Identity", [value], 1).output[0] = name
        elif value.array is not None:
            self.initializers[name] = value.array
        return dataclasses.replace(value, name=name, array=None)

    def require_complete(self) -> None:
        """Raise one error that lists everything that could not be written."""
        self._problems.require_none("This graph cannot be exported to ONNX")

    def _name(self, variable: Variable) -> str:
        # A body can be written twice, and then needs new names.
        return self._names.pop(variable, None) or self.unused(variable.name)

    def _write(self, op: SameDiffOp, inputs: list[Value]) -> Sequence[Value]:
        function = op.op.current()
        common = promoted_dtype(function.input_kinds, [x.dtype for x in inputs])
        widens = function.accumulates and not isinstance(function, _EXACT_IN_HALVES)

        def converted(x: Value, kind: Kind) -> Any:
            if kind is Kind.STATIC:
                return x if x.array is None else as_tuples(x.array.tolist())
            dtype: DType = common if kind in PROMOTED and common is not None else x.dtype
            return x.astype(FLOAT32 if widens and dtype in HALVES else dtype)

        arguments = function.arguments(list(map(converted, inputs, function.input_kinds)))
        if registry.defined_in(type(function)):
            try:
                return one_to_one(self, function, *arguments, outputs=len(op.outputs))
            except NoOpNameFoundError:
                raise Unsupported("an op of your own must define onnx_name") from None
        if function.op_name not in MAPPINGS:
            raise Unsupported("no mapping")
        results = MAPPINGS[function.op_name](self, function, *arguments)
        return results if isinstance(results, list | tuple) else [results]

    def _give_names(self, results: Sequence[Value], outputs: Sequence[Value], start: int) -> None:
        """Have the nodes from `start` on give `outputs`: by renaming if no node reads the result."""
        for result, output in zip(results, outputs, strict=True):
            result = result.astype(output.dtype)
            maker = _only_user(self.nodes[start:], result.name)
            if maker and sum(other.name == result.name for other in results) <= 1:
                maker.output[list(maker.output).index(result.name)] = output.name
                maker.name = maker.output[0]
            else:
                self.named(result, output.name)


def _only_user(nodes: Sequence[onnx.NodeProto], name: str) -> onnx.NodeProto | None:
    """The node that makes `name`, if it is among `nodes` and none of them reads it."""
    users = [node for node in nodes if name in node.output or name in node.input]
    return users[0] if len(users) == 1 and name in users[0].output else None
