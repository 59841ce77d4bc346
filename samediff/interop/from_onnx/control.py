"""If, Loop and Scan."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from samediff.core.errors import GraphError, ShapeError
from samediff.core.types import BOOL, INT64
from samediff.graph.variable import SDVariable
from samediff.interop.from_onnx.builder import OnnxImporter, Subgraph
from samediff.interop.from_onnx.table import mapping
from samediff.interop.mappings import Unsupported

# A gradient sets aside room for every state up to the limit, so a larger trip count is not taken as one.
_MAX_TRIPS_AS_LIMIT = 10_000
_MAX_UNROLLED = 256


def _scalar(x: SDVariable) -> SDVariable:
    return x.reshape(()) if x.ndim else x


@mapping("If")
def _if(
    importer: OnnxImporter, condition: SDVariable, *, then_branch: Subgraph, else_branch: Subgraph
) -> tuple[Any, ...]:
    condition = _scalar(condition)
    if (taken := importer.fixed(condition)) is not None:
        return (then_branch if taken else else_branch)()
    try:
        return importer.sd.if_cond(condition, then_branch, else_branch)
    except ShapeError as error:
        raise Unsupported(
            "branches of different shapes; if sizes decide between them, fix those with input_shapes="
        ) from error


@mapping("Loop")
def _loop(
    importer: OnnxImporter,
    trips: SDVariable | None = None,
    go_on: SDVariable | None = None,
    *state: Any,
    body: Subgraph,
) -> tuple[Any, ...]:
    trips, go_on = (None if each is None else _scalar(each) for each in (trips, go_on))
    if trips is None and go_on is None:
        raise Unsupported("neither a trip count nor a condition, so it never ends")
    loop, count = _Loop(importer, body, state, trips, go_on), importer.fixed(trips)
    holds_sequence = any(isinstance(each, list) for each in state)
    if loop.runs_out and count is not None and 0 < count <= _MAX_UNROLLED:
        if not holds_sequence:
            # These are raised if the body changes a shape, or takes a size from the count.
            with contextlib.suppress(ShapeError, GraphError), importer.sd._graph.editing():
                return loop.counted(count)
        return loop.unrolled(count)
    if holds_sequence:
        raise Unsupported(
            f"a sequence as its state, without a constant trip count of at most {_MAX_UNROLLED}"
        )
    limit = max(count, 1) if count is not None and count <= _MAX_TRIPS_AS_LIMIT else None
    emits = len(body.proto.output) > len(state) + 1
    # A length must be known when compiling, which a value from an enclosing loop is not.
    if loop.runs_out and (emits or limit or (count is None and not importer.is_in_body)):
        return loop.counted(importer.setting(trips))
    done, *last = loop.conditional(importer.max_iterations or limit)
    if emits and done.producer.draws:
        raise Unsupported("random draws, in a loop that ends on a condition and stacks its outputs")
    # How much is emitted is known only now, so the loop is run again, for that many trips.
    return loop.counted(done) if emits else tuple(last)


@dataclasses.dataclass
class _Loop:
    """The three ways to build a Loop."""

    importer: OnnxImporter
    body: Subgraph
    state: tuple[Any, ...]
    trips: SDVariable | None
    go_on: SDVariable | None

    @property
    def runs_out(self) -> bool:
        """Whether only the trip count can end it."""
        always = self.go_on is None or (self.importer.fixed(self.go_on) and self._keeps_condition())
        return self.trips is not None and bool(always)

    def counted(self, trips: Any) -> tuple[Any, ...]:
        """The last state and the stacked outputs, from a scan."""
        sd = self.importer.sd
        last, emitted = sd.scan(
            lambda state, count: self._step(count, state)[1:], self.state, sd.range(trips, dtype=INT64)
        )
        return *last, *emitted

    def unrolled(self, trips: int) -> tuple[Any, ...]:
        """The same, from a copy of the body for each trip."""
        state, rows = self.state, []
        for count in range(trips):
            _, state, emitted = self._step(self.importer.literal("count", np.array(count, INT64)), state)
            rows.append(emitted)
        return *state, *map(self.importer.sd.stack, zip(*rows, strict=True))

    def conditional(self, limit: int | None) -> tuple[Any, ...]:
        """The number of trips and the last state, from a while loop."""

        def test(count: SDVariable, holds: SDVariable, state: Any) -> Any:
            return holds if self.trips is None else holds & (count < self.trips)

        def advance(count: SDVariable, holds: SDVariable, state: Any) -> tuple[Any, ...]:
            return count + 1, *self._step(count, state)[:2]

        first = (np.int64(0), True if self.go_on is None else self.go_on, self.state)
        count, _, last = self.importer.sd.while_loop(test, advance, first, max_iterations=limit)
        return count, *last

    def _step(
        self, count: SDVariable, state: tuple[Any, ...]
    ) -> tuple[Any, tuple[Any, ...], tuple[Any, ...]]:
        """The next condition, the next state, and what is emitted. So far, the condition has been true."""
        shapes = [[1] * len(each.type.tensor_type.shape.dim) for each in self.body.proto.input[:2]]
        true = self.importer.literal("true", np.ones(shapes[1], BOOL))
        holds, *results = self.body(count.reshape(shapes[0]) if shapes[0] else count, true, *state)
        sd, holds = self.importer.sd, _scalar(holds)
        if self.go_on is None and not self.importer.fixed(holds):
            message = (
                "A Loop with no initial condition got a false one: ONNX goes on, and ONNX Runtime stops."
            )
            checked = sd.assert_that(holds | (count + 1 >= self.trips), message)
            results = jax.tree.map(lambda each: sd.identity(each).add_control_dependency(checked), results)
        return holds, tuple(results[: len(state)]), tuple(results[len(state) :])

    def _keeps_condition(self) -> bool:
        """Whether the condition that the body gives is the one that it got, or plainly true."""
        graph = self.body.proto
        makers, name = {output: node for node in graph.node for output in node.output}, graph.output[0].name
        while name in makers and makers[name].op_type == "Identity":
            name = makers.pop(name).input[0]
        if name in {
            *makers,
            *(each.name for each in graph.input),
            *(each.name for each in graph.initializer),
        }:
            return name == graph.input[1].name
        return bool(self.importer.fixed(self.importer.values.get(name)))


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
