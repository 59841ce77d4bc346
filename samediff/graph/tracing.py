"""Turns what a user's Python function builds into a `Body`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from samediff.core.arrays import as_array
from samediff.core.errors import ArgumentError
from samediff.core.origin import current_origin
from samediff.core.types import NDArray, TensorType
from samediff.graph.body import Body
from samediff.graph.building import add_under_free_name, copy_op, make_literal, stand_in
from samediff.graph.graph import Graph
from samediff.graph.nodes import Handle, SameDiffOp, Variable, VariableType
from samediff.graph.static import is_sizing
from samediff.graph.variable import SDVariable, handle
from samediff.graph.walk import ancestors
from samediff.ops.operands import Kind, literal_array


class Trace(NamedTuple):
    """What one call of a function has built. The ops have left the graph, but still use its variables."""

    parameters: list[Variable]
    results: list[Any]  # variables, or numbers and arrays
    structure: Any  # how the function arranged its results
    ops: list[SameDiffOp]  # those that its results and effects need


def trace(
    graph: Graph, function: Callable[[list[SDVariable]], Any], types: Sequence[TensorType], name: str
) -> Trace:
    """Call `function` once, with a variable of each type. What it stores or feeds stays in the graph."""
    with graph.names.collecting() as added:
        origin = current_origin()
        parameters = [Variable(name, each, VariableType.PLACEHOLDER, origin, inner=True) for each in types]
        for parameter in parameters:
            add_under_free_name(graph, parameter)
        leaves, structure = jax.tree.flatten(function([handle(graph, each) for each in parameters]))
        results = [graph.resolve(leaf) if isinstance(leaf, Handle | str) else leaf for leaf in leaves]
    inner = dict.fromkeys(parameters)
    for variable in filter(graph.names.holds, added):
        op = variable.producer
        # A size that depends on outer variables alone can be decided outside.
        if op and not (is_sizing(op) and not any(v in inner or v.literal for v in op.needed)):
            inner[variable] = None
    literals = [variable for variable in added if variable.literal and graph.names.holds(variable)]
    graph.names.remove([*inner, *filter(_is_small, literals)])
    for variable in inner:
        variable.inner = True
    roots = [v for v in inner if v.producer and v.producer.op.has_effects()]
    roots += [result for result in results if isinstance(result, Variable) and result in inner]
    ops = ancestors(roots, lambda op: [variable for variable in op.needed if variable in inner])
    return Trace(parameters, results, structure, ops)


def as_variable(value: Any, what: str, beside: Variable | None = None) -> Variable:
    """A result or an operand. A number or an array becomes a literal, in the dtype that it has `beside`."""
    if isinstance(value, Variable):
        return value
    array: NDArray = (
        literal_array(value, Kind.VALUE, [beside.type.dtype], what) if beside else as_array(value, what)
    )
    return make_literal(array, "literal", current_origin())


def captured_by(traces: Sequence[Trace]) -> list[Variable]:
    """The outer variables that the traces use."""
    found: dict[Variable, None] = {}
    for parameters, results, _, ops in traces:
        own = {*parameters, *(variable for op in ops for variable in op.outputs)}
        used = [*(variable for op in ops for variable in op.needed), *results]
        found |= {variable: None for variable in used if variable not in own and not _is_small(variable)}
    return list(found)


def closed(traced: Trace, captured: Sequence[Variable]) -> Body:
    """The body of a trace whose results are all variables, with further parameters for `captured`."""
    outer = [*traced.parameters, *captured]
    current = {variable: stand_in(variable, variable.name) for variable in outer}
    for op in traced.ops:
        for literal in op.needed:
            if literal not in current and _is_small(literal):
                current[literal] = dataclasses.replace(literal, handle=None, steers=(), waits_for=())
        current.update(zip(op.outputs, copy_op(op, current).outputs, strict=True))
    results = [current.get(variable, variable) for variable in traced.results]
    effects = [current[op.outputs[0]] for op in traced.ops if op.op.has_effects()]
    return Body(tuple(current[variable] for variable in outer), tuple(results), tuple(effects))


def require_function(function: Any, what: str, example: str) -> None:
    """Refuse a variable where a function that builds one is needed."""
    if not callable(function):
        raise ArgumentError(f"{what} must be a function, such as {example}, not {function!r:.60}.")


def _is_small(variable: Variable) -> bool:
    """Whether it is a literal that is compiled in, which a body can hold itself."""
    return variable.literal and not isinstance(variable.value, jax.Array)
