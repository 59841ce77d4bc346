"""The body of the loop that runs another loop backwards, built by the ordinary reverse walk."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from samediff.autograd.gradients import or_zeros
from samediff.autograd.reverse import dependents, gradient_graph
from samediff.autograd.widening import cast
from samediff.core.types import FLOAT32, HALVES
from samediff.graph.body import Body
from samediff.graph.building import derive, stand_in
from samediff.graph.nodes import Variable
from samediff.graph.walk import ancestors, sources
from samediff.ops.catalogue.binary import Add


class Reversal:
    """For a loop with `states` parts of state and `items` items, and the gradients `grads` of its results.

    The state of the backward loop is the gradient of the forward state, and a running total for each
    captured variable. Its items are the forward loop's states and items, and the gradients of what that
    emitted. It emits the gradients of the items. Only what `needs` and `grads` connect takes part, because
    a gradient of zeros could meet an infinity.
    """

    def __init__(
        self, forward: Body, states: int, items: int, needs: Sequence[bool], grads: Sequence[Array | None]
    ) -> None:
        self._parameters, self._grads = forward.parameters, grads
        targets = _varying(forward, states, needs)
        emitted = [n for n in range(states, len(grads)) if grads[n] is not None]
        self._carried = [
            n for n in range(states) if grads[n] is not None and forward.parameters[n] in targets
        ]
        while True:  # a state has a gradient if that of any state depends on it
            results = [forward.results[n] for n in self._carried + emitted]
            seeds = [stand_in(result, "seed") for result in results]
            found = dict(zip(targets, gradient_graph(results, targets, seeds), strict=True))
            reached = [n for n, parameter in enumerate(forward.parameters) if found.get(parameter)]
            if not (more := [n for n in reached if n < states and n not in self._carried]):
                break
            self._carried += more
        self._stacked = [n for n in reached if states <= n < states + items]
        self._summed = [n for n in reached if n >= states + items]
        by_position = [
            or_zeros(found.get(each), each) if each in found else each for each in forward.parameters
        ]
        totals = [_total_for(forward.parameters[n]) for n in self._summed]
        new_totals = [
            derive(Add(total, cast(by_position[n], total.type.dtype)), total)
            for total, n in zip(totals, self._summed, strict=True)
        ]
        outputs = [
            *(by_position[n] for n in self._carried),
            *new_totals,
            *(by_position[n] for n in self._stacked),
        ]
        used = set(sources(outputs, ancestors(outputs)))
        self._read = [n for n in range(states + items) if forward.parameters[n] in used]
        self._emitted, self._totals = emitted, totals
        carried = len(self._carried)
        rows = [*(forward.parameters[n] for n in self._read), *seeds[carried:]]
        self.body = Body(
            (*seeds[:carried], *totals, *rows, *forward.parameters[states + items :]), tuple(outputs)
        )

    def first_state(self, inputs: Sequence[Any]) -> list[Array]:
        """What the backward loop starts from, given the inputs of the forward loop."""
        grads = [(self._grads[n], inputs[n]) for n in self._carried]
        totals = zip(self._summed, self._totals, strict=True)
        return [
            *(jnp.zeros_like(value) if grad is None else grad for grad, value in grads),
            *(jnp.zeros(inputs[n].shape, total.type.dtype) for n, total in totals),
        ]

    def items(self, stacks: Sequence[Any]) -> list[Any]:
        """What it runs over, given the stacks of the forward loop's states and items."""
        return [*(stacks[n] for n in self._read), *(self._grads[n] for n in self._emitted)]

    def gradients(self, outputs: Sequence[Array]) -> list[Array | None]:
        """Its outputs, as a gradient for each input of the forward loop."""
        found = dict(zip(self._carried + self._summed + self._stacked, outputs, strict=True))
        return [found.get(position) for position in range(len(self._parameters))]


def _varying(body: Body, states: int, needs: Sequence[bool]) -> list[Variable]:
    """The parameters that depend, in some iteration, on an input whose gradient is needed."""
    varying = [parameter for parameter, need in zip(body.parameters, needs, strict=True) if need]
    while True:
        reached = dependents(body.results, varying)
        pairs = zip(body.parameters[:states], body.results, strict=False)
        if not (more := [old for old, new in pairs if new in reached and old not in varying]):
            return varying
        varying += more


def _total_for(parameter: Variable) -> Variable:
    dtype = FLOAT32 if parameter.type.dtype in HALVES else parameter.type.dtype
    return stand_in(parameter, f"{parameter.name}-total", parameter.type._replace(dtype=dtype))
