"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.types import BOOL, INT64
from samediff.graph.variable import SDVariable
from samediff.interop.from_onnx.builder import OnnxImporter, Subgraph
from samediff.interop.from_onnx.table import mapping
from samediff.interop.mappings import Unsupported

# A gradient sets aside room for every state up to the limit, so a larger trip count is not taken as one.
_MAX_TRIPS_AS_LIMIT = 10_000


def _scalar(x: SDVariable) -> SDVariable:
    return x.reshape(()) if x.ndim else x


@mapping("If")
def _if(
    importer: OnnxImporter, condition: SDVariable, *, then_branch: Subgraph, else_branch: Subgraph
) -> tuple[Any, ...]:
    condition = _scalar(condition)
    if (taken := importer.fixed(condition)) is not None:
        return (then_branch if taken else else_branch)()
    return importer.sd.if_cond(condition, then_branch, else_branch)


@mapping("Loop")
def _loop(
    importer: OnnxImporter,
    trips: SDVariable | None = None,
    go_on: SDVariable | None = None,
    *state: SDVariable,
    body: Subgraph,
) -> tuple[Any, ...]:
    sd, size = importer.sd, len(state)
    trips, go_on = (None if each is None else _scalar(each) for each in (trips, go_on))
    if trips is None and go_on is None:
        raise Unsupported("neither a trip count nor a condition, so it never ends")
    emits = len(body.proto.output) > size + 1
    limit = importer.fixed(trips)
    limit = max(limit, 1) if limit is not None and limit <= _MAX_TRIPS_AS_LIMIT else None

    def step(count: SDVariable, *values: SDVariable) -> tuple[Any, ...]:
        """Inside the loop, the condition has always been true so far."""
        shapes = [[1] * len(each.type.tensor_type.shape.dim) for each in body.proto.input[:2]]
        count = count.reshape(shapes[0]) if shapes[0] else count
        return body(count, importer.literal("true", np.ones(shapes[1], BOOL)), *values)

    def counted(trips: Any) -> tuple[Any, ...]:
        def one(values: tuple[SDVariable, ...], count: SDVariable) -> tuple[Any, Any]:
            results = step(count, *values)
            return results[1 : size + 1], results[size + 1 :]

        last, emitted = sd.scan(one, state, sd.range(importer.setting(trips), dtype=INT64))
        return *last, *emitted

    runs_out = trips is not None and (go_on is None or (importer.fixed(go_on) and _keeps_condition(body)))
    # A length must be known when compiling, which a value from an enclosing loop is not.
    if runs_out and (emits or limit or not importer.is_in_body):
        return counted(trips)

    def test(count: SDVariable, holds: SDVariable, *values: SDVariable) -> Any:
        return holds if trips is None else count < trips if go_on is None else holds & (count < trips)

    def advance(count: SDVariable, holds: SDVariable, *values: SDVariable) -> tuple[Any, ...]:
        results = step(count, *values)
        return count + 1, _scalar(results[0]), *results[1 : size + 1]

    first = (np.int64(0), True if go_on is None else go_on, *state)
    count, _, *last = sd.while_loop(test, advance, first, max_iterations=importer.max_iterations or limit)
    if not emits:
        return tuple(last)
    # How much is emitted is known only now, so the loop is run again, for that many trips.
    if count.producer.draws:
        raise Unsupported("random draws, in a loop that ends on a condition and stacks its outputs")
    return counted(count)


def _keeps_condition(body: Subgraph) -> bool:
    """Whether the condition that the body gives is the one that it got, or plainly true."""
    makers = {output: node for node in body.proto.node for output in node.output}
    name = body.proto.output[0].name
    while name in makers and makers[name].op_type in ("Identity", "Cast"):
        name = makers.pop(name).input[0]
    if name in makers or name in (each.name for each in body.proto.input):
        return name == body.proto.input[1].name
    return bool(body.importer.fixed(body.importer.values.get(name)))


@mapping("Scan", since=9)
def _scan(
    importer: OnnxImporter,
    *inputs: SDVariable,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Any, ...]:
    sd, size = importer.sd, len(inputs) - num_scan_inputs

    def one(state: tuple[SDVariable, ...], items: tuple[SDVariable, ...]) -> tuple[Any, Any]:
        results = body(*state, *items)
        return results[:size], results[size:]

    def each(
        change: Callable[[SDVariable, int], SDVariable],
        stacks: Sequence[SDVariable],
        settings: list[int] | None,
    ) -> tuple[SDVariable, ...]:
        pairs = zip(stacks, settings or [0] * len(stacks), strict=True)
        return tuple(change(stack, setting) if setting else stack for stack, setting in pairs)

    def flipped(stack: SDVariable, _: int) -> SDVariable:
        return sd.reverse(stack, 0)

    stacks = each(lambda stack, axis: sd.moveaxis(stack, axis, 0), inputs[size:], scan_input_axes)
    last, emitted = sd.scan(one, inputs[:size], each(flipped, stacks, scan_input_directions))
    emitted = each(flipped, emitted, scan_output_directions)
    return *last, *each(lambda stack, axis: sd.moveaxis(stack, 0, axis), emitted, scan_output_axes)


@mapping("Scan")
def _batched_scan(
    importer: OnnxImporter,
    lengths: SDVariable | None,
    *inputs: SDVariable,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> tuple[Any, ...]:
    """In opset 8, every tensor has a first axis of examples."""
    if lengths is not None:
        raise Unsupported("sequence_lens")

    def one(_: None, example: tuple[SDVariable, ...]) -> tuple[None, Any]:
        return None, _scan(
            importer, *example, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return tuple(importer.sd.scan(one, None, inputs)[1])
