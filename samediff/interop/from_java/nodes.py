"""Turns the ops of a Java file into the nodes that importers build."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samediff.core.errors import FileFormatError
from samediff.core.types import INTEGERS
from samediff.interop.from_java.reader import FlatGraph, FlatNode
from samediff.interop.from_java.tables import CUSTOM_FAMILY, FAMILIES, LOGIC_FAMILY, RANDOM, REDUCTION, SCALAR
from samediff.interop.importer import ordered
from samediff.interop.mappings import Node

_ARRAY_OPS = ("", "Read", "Write", "Gather", "Scatter", "Split", "Concat", "Size")
# The ops that Java has from TensorFlow, and that go by its names when control flow is rebuilt.
_SHARED = {
    **{name.lower(): name for name in ("Switch", "Merge", "Enter", "Exit", "Identity", "NoOp")},
    **{"next_iteration": "NextIteration", "loop_cond": "LoopCond"},
    **{f"tensorarray{name.lower()}v3": f"TensorArray{name}V3" for name in _ARRAY_OPS},
}
# A loop's counter is found only in ops with two inputs.
_WITH_TWO_INPUTS = {
    "add_scalar": "add",
    "lessthan_scalar": "less",
    "lessthanorequal_scalar": "less_equal",
}
_ALL_AXES = (2**31 - 1,)


def nodes_of(graph: FlatGraph) -> list[Node]:
    """A node for each op. Its `version` is its family."""
    first_outputs = {flat.name: flat.outputs[0] for flat in graph.nodes if flat.outputs}

    def tensors(names: Sequence[str], *, ops: bool = False) -> list[str]:
        found = [first_outputs.get(n, n) if ops or n not in graph.variables else n for n in names]
        if missing := [name for name in found if name not in graph.variables]:
            raise FileFormatError(f"A control dependency names {missing[0]!r}, which is not in the file.")
        return found

    # A stored value is defined once, outside all branches and loops. Its users wait in its place.
    made = {name for flat in graph.nodes for name in flat.outputs}
    waiting = [v for v in graph.variables.values() if v.after and v.name not in made]
    ready = {v.name: _unused(f"{v.name}/ready", graph) for v in waiting}
    nodes = [Node(v.name, "Identity", [v.name], [ready[v.name]], after=tensors(v.after)) for v in waiting]
    for flat in graph.nodes:
        after = tensors(flat.after_ops, ops=True) + tensors(flat.after_variables)
        after += [name for output in flat.outputs for name in tensors(graph.variables[output].after)]
        inputs = [ready.get(name, name) for name in flat.inputs]
        nodes += _nodes(flat, Node(flat.name, flat.op, inputs, flat.outputs, {}, flat.family, after), graph)
    return list(_with_lost_switches(nodes, graph))


def _nodes(flat: FlatNode, node: Node, graph: FlatGraph) -> Iterator[Node]:
    if flat.op in _SHARED and (flat.family in (CUSTOM_FAMILY, LOGIC_FAMILY) or flat.op == "identity"):
        # Java's tensor arrays all grow, and the number in an Enter is the same for its whole frame.
        frame = flat.properties.get("frameName") or flat.arguments["i"]
        yield dataclasses.replace(
            node, op=_SHARED[flat.op], attributes={"frame_name": frame, "dynamic_size": True}
        )
    elif flat.op in _WITH_TWO_INPUTS and getattr(flat.scalar, "dtype", None) in INTEGERS:
        name = _unused(f"{flat.name}/scalar", graph)
        yield Node(name, "Const", [], [name], {"value": flat.scalar}, LOGIC_FAMILY)
        op, inputs = _WITH_TWO_INPUTS[flat.op], [*node.inputs, name]
        yield dataclasses.replace(node, op=op, inputs=inputs, version=CUSTOM_FAMILY)
    else:
        yield dataclasses.replace(node, attributes=_attributes(flat))


def _attributes(flat: FlatNode) -> dict[str, Any]:
    """The lists of arguments. What the legacy families keep in other places is put into them too."""
    found: dict[str, Any] = dict(flat.arguments)
    table, properties = FAMILIES.get(flat.family), flat.properties
    if table is SCALAR:
        found["t"] = tuple(map(float, np.ravel(flat.scalar))) if isinstance(flat.scalar, np.ndarray) else ()
    elif table is RANDOM:
        found["i"] = properties.get("shape")
    elif table is REDUCTION:
        found["i"] = flat.dimensions
        found["b"] = found["b"] or (bool(properties.get("keepDims")),)
        found["corrected"] = properties.get("biasCorrected")
        found["all_pairs"] = properties.get("isComplex") or None
    if found["i"] == _ALL_AXES:
        del found["i"]
    return {name: value for name, value in found.items() if value not in (None, ())}


def _with_lost_switches(nodes: list[Node], graph: FlatGraph) -> Iterator[Node]:
    """Older files lack the control edges that put constants into a branch.

    A Merge that is left with no Switch behind it gets that of its name scope. TensorFlow, which made these
    graphs, gives a Merge the false branch first.
    """
    predicates = {node.name: node.inputs[-1] for node in nodes if node.op == "Switch" and node.inputs}
    back_edges = [node for node in nodes if node.op == "NextIteration"]
    routed: set[str] = set()
    for node in ordered(node for node in nodes if node.op != "NextIteration"):
        predicate = predicates.get(node.name.rpartition("/")[0] + "/Switch")
        is_routed = node.op in ("Switch", "Enter") or not routed.isdisjoint([*node.inputs, *node.after])
        routed.update(node.outputs if is_routed else ())
        if node.op == "Merge" and predicate and not is_routed and len(node.inputs) == 2:
            if_false, if_true = (_unused(f"{node.name}/{side}", graph) for side in ("false", "true"))
            yield Node(if_false, "Switch", [node.inputs[0], predicate], [if_false, ""])
            yield Node(if_true, "Switch", [node.inputs[1], predicate], ["", if_true])
            node = dataclasses.replace(node, inputs=[if_false, if_true])
        yield node
    yield from back_edges


def _unused(name: str, graph: FlatGraph) -> str:
    while name in graph.variables:
        name += "_"
    return name
