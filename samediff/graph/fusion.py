"""Fused ops in a graph.

The records of a grid's ops stay as they are, and share a `Region`. So nothing that reads records, from
rewrites to the reverse walk, can give another result; users are shown one op, and lowering treats it as one.
"""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError, GraphError
from samediff.graph.graph import Graph
from samediff.graph.nodes import Handle, Region, SameDiffOp, Variable
from samediff.graph.variable import apply, handle
from samediff.graph.walk import ancestors, with_awaited
from samediff.ops.grid import KINDS, GridOp, fitting_kind
from samediff.ops.grid_steps import OpDescriptor, Step, Wire, require_fusable


def apply_grid(graph: Graph, grid: GridOp) -> Any:
    """Add the ops of a grid as one, and give its result."""
    with graph.editing(), graph.names.collecting() as added:
        result = apply(graph, grid)
        kind = next(each for each in type(grid).__mro__ if each in KINDS.values())
        _enclose(graph, list(dict.fromkeys(v.producer for v in added if v.producer)), vars(kind)["op_name"])
    grid.seal()
    return result


def fuse(graph: Graph, references: Sequence[str | Handle], inputs: Sequence[Variable]) -> GridOp:
    """Make one op of those that `references` stand for, and of all between them and `inputs`."""
    if not references:
        raise ArgumentError("Name the variables or the scope to fuse, as in sd.fuse(a, b).")
    chosen = [op for reference in references for op in _ops_for(graph, reference)]
    if inputs:
        chosen += _between(inputs, chosen)
    members = _completed(graph, chosen)
    with graph.editing():
        _enclose(graph, members, None)
    return _grid(graph, members)


def listed_ops(graph: Graph) -> list[SameDiffOp]:
    """The graph's ops as users see them: a fused op stands where the last of its own ops was defined."""
    ops = graph.ops()
    groups = _groups(ops)
    return [
        _record(graph, groups[op.region]) if op.region else op
        for op in ops
        if not op.region or op is groups[op.region][-1]
    ]


def _enclose(graph: Graph, members: Sequence[SameDiffOp], kind: str | None) -> None:
    for op in members:
        require_fusable(op.op, f"\n  {op.name!r} is defined at {op.origin}")
    graph.names.enclose(members, Region(kind))


def _ops_for(graph: Graph, reference: str | Handle) -> list[SameDiffOp]:
    if isinstance(reference, str) and reference not in graph.names:
        scope = reference.rstrip("/")
        if found := [op for op in graph.ops() if op.name == scope or op.name.startswith(f"{scope}/")]:
            return found
    variable = graph.resolve(reference)
    if variable.producer is None:
        raise GraphError(
            f"No op makes {variable}, which is of type {variable.kind}. To fuse all from there up to y, "
            f"write sd.fuse(y, inputs={variable.name!r})."
        )
    return [variable.producer]


def _between(inputs: Sequence[Variable], last: Sequence[SameDiffOp]) -> list[SameDiffOp]:
    """The ops on the ways from `inputs` to the ops `last`."""
    reached = set(inputs)
    behind = ancestors((op.outputs[0] for op in last), lambda op: [v for v in op.inputs if v not in reached])
    for variable in inputs:
        if not any(variable in op.inputs for op in behind):
            raise GraphError(f"The block cannot start at {variable}, because its results do not use it.")
    found = []
    for op in behind:
        if reached.intersection(op.inputs):
            reached.update(op.outputs)
            found.append(op)
    return found


def _groups(ops: Iterable[SameDiffOp]) -> dict[Region, list[SameDiffOp]]:
    groups: dict[Region, list[SameDiffOp]] = collections.defaultdict(list)
    for op in ops:
        if op.region:
            groups[op.region].append(op)
    return groups


def _completed(graph: Graph, chosen: Sequence[SameDiffOp]) -> list[SameDiffOp]:
    """`chosen`, with all that would otherwise have to run both before and after them, in order.

    An op that has been fused already brings the rest of its grid.
    """
    ops = graph.ops()
    groups = _groups(ops)
    earlier = {op: [v.producer for v in with_awaited(op.needed) if v.producer] for op in ops}
    later: dict[SameDiffOp, list[SameDiffOp]] = collections.defaultdict(list)
    for op in ops:
        for producer in earlier[op]:
            later[producer].append(op)

    def reach(onward: Callable[[SameDiffOp], Sequence[SameDiffOp]]) -> set[SameDiffOp]:
        found, waiting, unopened = set(), list(chosen), dict(groups)
        while waiting:
            if (op := waiting.pop()) not in found:
                found.add(op)
                waiting += [*onward(op), *(unopened.pop(op.region, ()) if op.region else ())]
        return found

    inside = reach(earlier.__getitem__) & reach(later.__getitem__)
    return [op for op in ops if op in inside]


def _grid(graph: Graph, members: Sequence[SameDiffOp]) -> GridOp:
    positions = {op: position for position, op in enumerate(members)}

    def operand(op: SameDiffOp, variable: Variable) -> Any:
        if (source := variable.producer) and source in positions:
            return Wire(positions[op] - positions[source], source.outputs.index(variable))
        return np.asarray(variable.value) if variable.literal else handle(graph, variable)

    steps = []
    for op in members:
        types = tuple(v.type for v in op.inputs), tuple(v.type for v in op.outputs)
        step = Step(OpDescriptor(op.op), op.op, tuple(operand(op, v) for v in op.inputs), op.name, types)
        steps.append(step._replace(descriptor=OpDescriptor(step.on(step.operands))))
    # A copy of part of a graph may have left some of a grid's ops behind.
    kind = KINDS.get((members[0].region and members[0].region.kind) or "")
    grid = (kind if kind and not kind.objection(steps) else fitting_kind(steps))(steps)
    grid.seal()
    return grid


def _record(graph: Graph, members: Sequence[SameDiffOp]) -> SameDiffOp:
    """One record for a fused op. Its outputs are its results, and then its inner variables."""
    made = dict.fromkeys(variable for op in members for variable in op.outputs)
    used = dict.fromkeys(variable for op in members for variable in op.inputs)
    awaited = dict.fromkeys(variable for op in members for variable in op.waits_for)
    region = members[0].region
    return SameDiffOp(
        _grid(graph, members),
        tuple(variable for variable in used if variable not in made),
        members[-1].origin,
        outputs=tuple(sorted(made, key=used.__contains__)),
        draws=any(op.draws for op in members),
        waits_for=tuple(variable for variable in awaited if variable not in made),
        awaited_by=tuple(dict.fromkeys(o for op in members for o in op.awaited_by if o.region is not region)),
        region=region,
    )
