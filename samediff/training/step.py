"""One training step, as a pure function of the state that it changes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from samediff.autograd.gradients import differentiate, warn_of_unconnected
from samediff.compiler.session import Session
from samediff.core.errors import GraphError
from samediff.graph.nodes import Variable
from samediff.ops.context import RandomSource
from samediff.training.objective import Objective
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
        self.program = session.program([*self.objective.variables, *self.grads.values()], training=True)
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

    def __call__(
        self, carry: Carry, given: Mapping[Variable, Any], examples: int, rate: Array, random: RandomSource
    ) -> tuple[Carry, Array, Array]:
        """The next state, the losses' report, and whether the step was sound; if not, nothing changes."""
        result = self.program.run({**given, **self.values(carry)}, random)
        values = dict(zip(self.program.outputs, result.outputs, strict=True))
        report = self.objective.report(values, examples)
        grads = [values[grad].astype(update_dtype(variable)) for variable, grad in self.grads.items()]
        weights, states = [], []
        for old, grad, state in zip(carry.weights, grads, carry.updater_states, strict=True):
            direction, state = self.direction.update(grad, state, old)
            weights.append((old - rate.astype(grad.dtype) * direction).astype(old.dtype))
            states.append(state)
        written = [
            result.stores.get(v, old) for v, old in zip(self.program.written, carry.written, strict=True)
        ]
        sound = result.passed() & _all_finite([report[0], *grads])
        new = Carry(weights, states, written)
        return jax.tree.map(lambda new, old: jnp.where(sound, new, old), new, carry), report, sound


def _all_finite(arrays: list[Array]) -> Array:
    """Whether the squares of all elements add up to a finite number. A dot is XLA's fastest reduction."""
    return jnp.isfinite(sum(jnp.vdot(array, array) for array in arrays))
