"""Gives the gradient of a fused op its inner values by computing them again, so that none is stored."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
from jax import lax

from samediff.graph.nodes import SameDiffOp, Variable
from samediff.graph.walk import ancestors
from samediff.ops.backward import Backward


class Recomputation:
    """The second run of fused ops, within one run of a program.

    `rerun(op, inputs)` gives an op's outputs, with no effects. Only the `fused` ops are run again.
    """

    def __init__(
        self,
        values: Mapping[Variable, Any],
        rerun: Callable[[SameDiffOp, list[Any]], Sequence[Any]],
        fused: Collection[SameDiffOp],
    ) -> None:
        self._values, self._rerun, self._fused = values, rerun, fused
        self._again: dict[SameDiffOp, list[Any]] = {}  # the inputs and then the outputs of each second run

    def inputs(self, op: SameDiffOp) -> list[Any]:
        """The values of an op's inputs. For the gradient of a fused op, they come from the second run."""
        inputs = [self._values[variable] for variable in op.inputs]
        forward = op.inputs[len(op.op.inputs)].producer if isinstance(op.op, Backward) else None
        if forward is None or forward not in self._fused:
            return inputs
        count = len(forward.inputs) + len(forward.outputs)
        if op.inputs[:count] != forward.inputs + forward.outputs:
            return inputs
        grads = inputs[count:] if forward in self._again else self._run_up_to(forward, inputs[count:])
        return self._again[forward] + grads

    def _run_up_to(self, last: SameDiffOp, grads: list[Any]) -> list[Any]:
        """Run `last` and what it needs from its region, once `grads` are there. Give those back."""

        def is_due(op: SameDiffOp | None) -> bool:
            return bool(op and op.region is last.region and op in self._fused and op not in self._again)

        ops = ancestors(last.outputs[:1], lambda op: [v for v in op.inputs if is_due(v.producer)])
        inside = set(ops)
        values = {v: self._latest(v) for op in ops for v in op.inputs if v.producer not in inside}
        traced = _traced(values)
        # Without the barrier, XLA would see the same computation twice, and keep the first one's values.
        fenced, grads = lax.optimization_barrier(([values[variable] for variable in traced], grads))
        values.update(zip(traced, fenced, strict=True))
        for op in ops:
            inputs = [values[variable] for variable in op.inputs]
            outputs = self._rerun(op, inputs)
            values.update(zip(op.outputs, outputs, strict=True))
            self._again[op] = [*inputs, *outputs]
        return grads

    def _latest(self, variable: Variable) -> Any:
        op = variable.producer
        if op is None or op not in self._again:
            return self._values[variable]
        return self._again[op][len(op.inputs) + op.outputs.index(variable)]


def _traced(values: Mapping[Variable, Any]) -> Collection[Variable]:
    """The others are sizes and constants, which must stay known."""
    return [variable for variable, value in values.items() if isinstance(value, jax.core.Tracer)]
