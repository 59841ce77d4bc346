"""Mappings of branches and loops, whose bodies become ONNX's subgraphs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from samediff.core.types import INT64
from samediff.graph.body import Body
from samediff.interop.mappings import Unsupported
from samediff.interop.to_onnx.exporter import Exporter, mapping
from samediff.interop.to_onnx.shapes import flipped
from samediff.interop.to_onnx.writer import Value


def _call(g: Exporter, body: Body, arguments: Sequence[Value]) -> list[Value]:
    pairs = zip(body.parameters, arguments, strict=True)
    given = {each: dataclasses.replace(x, known_shape=each.type.shape) for each, x in pairs}
    return g.run(body.ops, given, body.results)


def _subgraph(
    g: Exporter, inputs: Sequence[Value], write: Callable[[], Sequence[Value]]
) -> tuple[onnx.GraphProto, list[Value]]:
    """The graph of the nodes that `write` adds, and its outputs."""
    outer, g.nodes = g.nodes, []
    try:
        results = [g.named(result, g.unused(f"{g.scope}/result")) for result in write()]
        taken, given = ([x.described() for x in values] for values in (inputs, results))
        return helper.make_graph(g.nodes, g.unused(f"{g.scope}/body"), taken, given), results
    finally:
        g.nodes = outer


def _outputs(g: Exporter, node: onnx.NodeProto, like: Sequence[Value]) -> list[Value]:
    return [Value(g, name, x.dtype) for name, x in zip(node.output, like, strict=True)]


@mapping("if_cond")
def if_cond(g: Exporter, op: Any, condition: Value, captured: Sequence[Value]) -> list[Value]:
    if_true, results = _subgraph(g, [], lambda: _call(g, op.if_true, captured))
    if_false, _ = _subgraph(g, [], lambda: _call(g, op.if_false, captured))
    return _outputs(
        g, g.append("If", [condition], len(results), then_branch=if_true, else_branch=if_false), results
    )


@mapping("scan while_loop")
def loop(g: Exporter, op: Any, *inputs: Any) -> list[Value]:
    state, items, captured, steps = inputs
    if steps or (op.condition and op.reverse):
        raise Unsupported("a number of steps that is computed")
    count = items[0].size(0) if items else op.length

    def goes_on(state: Sequence[Value]) -> Value:
        return (
            g.reshape(_call(g, op.condition, [*state, *captured])[0], [])
            if op.condition
            else g.value(np.True_)
        )

    def fresh(like: Value) -> Value:
        return Value(g, g.unused(f"{g.scope}/state"), like.dtype, like.known_shape)

    # Loop gives out neither its last condition nor its number of iterations, so both are also state.
    first = [*state, *([goes_on(state), g.value(0)] if op.condition else [])]
    done, going, *current = map(fresh, [g.value(0), g.value(np.True_), *first])

    def iterate() -> list[Value]:
        position = count - 1 - done if op.reverse else done
        results = _call(
            g, op.body, [*current[: len(state)], *(g.Gather(x, position) for x in items), *captured]
        )
        following, emitted = results[: len(state)], results[len(state) :]
        again = goes_on(following)
        return [again, *following, *([again, done + 1] if op.condition else []), *emitted]

    body, results = _subgraph(g, [done, going, *current], iterate)
    start = [None if count is None else g.value(count), first[-2] if op.condition else g.value(np.True_)]
    found = _outputs(g, g.append("Loop", [*start, *first], len(results) - 1, body=body), results[1:])
    last, stacks = found[: len(first)], found[len(first) :]
    if not op.condition:
        return [*last, *(flipped(g, stack, [0] * op.reverse) for stack in stacks)]
    *last, is_cut, iterations = last
    if count is None:
        return [*last, iterations]
    # ONNX cannot raise, but an index out of range is an error: so is reaching the limit.
    last = [g.Gather(g.Unsqueeze(x, [0]), is_cut.astype(INT64)) for x in last]
    ranks = (row.ndim for row in results[1 + len(first) :])
    edges = ([0] * (1 + rank) + [count - iterations] + [0] * rank for rank in ranks)
    return [*last, iterations, *map(g.Pad, stacks, edges)]
