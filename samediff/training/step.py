"""One training step, as a pure function of the state that it changes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from samediff.autograd.gradients import differentiate, warn_of_unconnected
from samediff.compiler.segments import Segments
from samediff.compiler.session import Session
from samediff.core.errors import GraphError
from samediff.core.types import FLOAT32
from samediff.graph.nodes import Variable
from samediff.ops.backward import Backward
from samediff.ops.catalogue.linalg import Linear, Matmul
from samediff.ops.context import RandomSource
from samediff.training.objective import Objective
from samediff.training.packing import Packing, is_small
from samediff.training.sparse import Rows, row_gradients
from samediff.training.state import update_dtype
from samediff.training.updaters import Updater


class Carry(NamedTuple):
    """What a step takes and gives back."""

    weights: list[Array]  # of `Step.trained`
    updater_states: list[Any]  # likewise
    written: list[Array]  # of `Program.written`, such as running statistics


class Step:
    """The forward pass, the backward pass and the update, for some losses and trainable variables."""

    def __init__(
        self,
        session: Session,
        losses: tuple[Variable, ...],
        trainable: tuple[Variable, ...],
        updater: Updater,
    ) -> None:
        self.losses, grads = differentiate(losses, trainable, for_speed=session.allow_helpers)
        self.grads = {variable: grad for variable, grad in zip(trainable, grads, strict=True) if grad}
        if not self.grads:
            raise GraphError("There is nothing to train: the loss depends on no variable that is not frozen.")
        warn_of_unconnected(trainable, grads, "it is not trained; freeze it if that is meant")
        self.trained = list(self.grads)
        self.direction = updater.direction()
        self.objective = Objective(self.losses)
        # Tables of which only the rows that were looked up are updated.
        self.sparse: dict[Variable, list[Rows]] = {}
        if updater.is_plain and session.allow_helpers:
            self.sparse = {v: rows for v, grad in self.grads.items() if (rows := row_gradients(v, grad))}
        lookups = [rows for parts in self.sparse.values() for rows in parts]
        # The gradients that a step computes.
        self.computed = [grad for variable, grad in self.grads.items() if variable not in self.sparse]
        self.computed += [rows.grad for rows in lookups]
        small = [v for v in self.trained if is_small(v) and v not in self.sparse]
        self.packing = Packing(small if len(small) > 1 and session.platform() == "cpu" else [])
        packed = set(self.packing.variables)
        self.alone = [variable for variable in self.trained if variable not in packed]
        outputs = [*self.objective.variables, *self.computed, *(rows.ids for rows in lookups)]
        self.program = session.program(outputs, training=True)
        # Where the data decides sizes, these segments run before each step to find them.
        self.sizing: Segments | None = None
        if self.program.carried:
            self.sizing = Segments(session.program(self.program.carried, training=True), prints=False)
        for variable in self.program.written:
            if variable in self.grads:
                raise GraphError(
                    f"{variable} is both assigned to and trained. Freeze it, or make it a constant."
                )
        changing = {*self.trained, *self.program.written}
        self.fixed = [variable for variable in self.program.stored if variable not in changing]

    def first_carry(self, known_states: Mapping[Variable, Any]) -> Carry:
        """The graph's current values, with a new updater state for each variable that has none."""
        states = [
            known_states[v] if v in known_states else self.direction.init(v.value.astype(update_dtype(v)))
            for v in self.trained
        ]
        return Carry([v.value for v in self.trained], states, [v.value for v in self.program.written])

    def values(self, carry: Carry) -> dict[Variable, Array]:
        """The stored variables that a step changes, with their values in `carry`."""
        variables = [*self.trained, *self.program.written]
        return dict(zip(variables, [*carry.weights, *carry.written], strict=True))

    def packed(self, carry: Carry) -> Carry:
        """The state as a step takes it: that of `alone`, and then one entry for all small variables."""
        if not self.packing.variables:
            return carry

        def regrouped(entries: list[Any]) -> list[Any]:
            of = dict(zip(self.trained, entries, strict=True))
            small = jax.tree.map(self.packing.pack, *(of[variable] for variable in self.packing.variables))
            return [*(of[variable] for variable in self.alone), small]

        return Carry(regrouped(carry.weights), regrouped(carry.updater_states), carry.written)

    def unpacked(self, carry: Carry) -> Carry:
        """Undo `packed`."""
        if not self.packing.variables:
            return carry
        order = [*self.alone, *self.packing.variables]
        weights, states = (
            dict(zip(order, [*part[:-1], *self.packing.unpack(part[-1])], strict=True)) for part in carry[:2]
        )
        return Carry([weights[v] for v in self.trained], [states[v] for v in self.trained], carry.written)

    def __call__(
        self, carry: Carry, given: Mapping[Variable, Any], examples: int, rate: Array, random: RandomSource
    ) -> tuple[Carry, Array, Array]:
        """The next state, the losses' report, and whether the step was sound; if not, nothing changes."""
        result = self.program.run({**given, **self.values(self.unpacked(carry))}, random, prints=True)
        values = dict(zip(self.program.outputs, result.outputs, strict=True))
        report = self.objective.report(values, examples)
        grads = {grad: values[grad].astype(update_dtype(grad)) for grad in self.computed}
        small = [grads[self.grads[variable]] for variable in self.packing.variables]
        together = [lax.optimization_barrier(self.packing.pack(*small))] if small else []
        packed = {self.grads[variable] for variable in self.packing.variables}
        probes = [_probe(variable, grad) for variable, grad in grads.items() if variable not in packed]
        probes += list(map(_squared_sums, together))

        @jax.named_scope("updater")
        def update(carry: Carry) -> Carry:
            weights, states = [], []
            for variable, old, state in zip(self.alone, carry.weights, carry.updater_states, strict=False):
                step = rate.astype(update_dtype(variable))
                if variable in self.sparse:
                    for ids, grad in self.sparse[variable]:
                        old = old.at[values[ids]].subtract(step * grads[grad])
                    weights.append(old)
                else:
                    direction, state = self.direction.update(grads[self.grads[variable]], state, old)
                    weights.append((old - step * direction).astype(old.dtype))
                states.append(state)
            if together:
                direction, state = jax.vmap(self.direction.update)(
                    *together, carry.updater_states[-1], carry.weights[-1]
                )
                weights.append(carry.weights[-1] - rate.astype(FLOAT32) * direction)
                states.append(state)
            written = zip(self.program.written, carry.written, strict=True)
            return Carry(weights, states, [result.stores.get(variable, old) for variable, old in written])

        sound = result.passed() & jnp.isfinite(sum(probes, report[0].sum()))
        if any(weights.dtype == jnp.float16 for weights in carry.weights):  # easily overflowed by a step
            sound &= jnp.array([jnp.isfinite(weights).all() for weights in update(carry).weights]).all()
        # A branch updates in place, where selecting each value would make XLA copy the state.
        return lax.cond(sound, update, lambda carry: carry, carry), report, sound


def _probe(variable: Variable, grad: Array) -> Array:
    """A number that is finite only if the gradient is. It is a sum of squares, as Adam must square it too."""
    if grad.ndim < 2 or grad.size <= 1024:
        return jnp.square(grad).sum()
    op = variable.producer.op if variable.producer else None
    if grad.ndim == 2 and isinstance(op, Backward) and isinstance(op.op, Linear | Matmul):
        # A NaN or an infinity in either factor of a matrix product spoils a whole row or column.
        return jnp.square(jnp.concatenate([grad[0], grad[:, 0]])).sum()
    return _squared_sums(grad)


def _squared_sums(grad: Array) -> Array:
    # XLA's matrix-vector product is faster than its sum.
    ones: Array = lax.optimization_barrier(jnp.ones(grad.shape[-1], grad.dtype))
    sums = grad.reshape(-1, grad.shape[-1]) @ ones
    return jnp.vdot(sums, sums)
