"""Many training steps in one call of the device."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samediff.compiler.compilations import current_request
from samediff.compiler.session import Session
from samediff.core import xla
from samediff.core.types import NDArray
from samediff.graph.nodes import Variable
from samediff.ops.context import UNUSED_WORDS, RandomSource
from samediff.training.data import Signature, Staging
from samediff.training.state import update_dtype
from samediff.training.step import Carry, Step

_MAX_STAGED_BYTES = 16 << 20
_MAX_STEPS = 1024
# Each call faults in its scratch memory anew, which takes a large model tens of milliseconds.
_CALL_SECONDS = 0.4
_LIBRARY_CONVOLUTION = re.compile(
    re.escape("dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]") + r".*feature_group_count = 1 "
)


class Outcome(NamedTuple):
    """The state after a call, the number of sound steps, and the losses' report for each of them."""

    carry: Carry
    done: Array
    reports: Array


class Loop:
    """The compiled steps for batches of one shape.

    The batches arrive stacked in arrays with room for `capacity` of them. The number to run is an
    argument, so the results do not depend on where a run is cut into calls.
    """

    def __init__(self, session: Session, step: Step, signature: Signature, repeats: bool) -> None:
        self.step = step
        self.signature = signature
        self.examples = signature.batched[0][1][0] if signature.batched else 1
        self.random = RandomSource()
        self._rate_dtype = np.result_type(*map(update_dtype, step.trained))
        size = sum(math.prod(shape) * v.type.dtype.itemsize for v, shape in signature.batched)
        self.capacity = min(max(_MAX_STAGED_BYTES // max(size, 1), 1), _MAX_STEPS) if repeats else 1
        self.steps_per_call = 1
        shapes = dict(signature.batched + signature.whole)
        sizes = {variable: np.array(value) for variable, value in signature.static}
        with current_request().compiling(shapes, sizes), step.program.tracing():
            lowered = self._lower()
            if self.capacity > 1 and _is_slow_in_a_loop(lowered):
                self.capacity = 1
                lowered = self._lower()
            self.compiled = xla.compile_lowered(lowered)
        self.staging = Staging(signature, self.capacity)

    def launch(
        self,
        carry: Carry,
        batches: Sequence[NDArray],
        count: int,
        whole: Mapping[Variable, NDArray],
        rate: float,
        words: NDArray,
    ) -> Outcome:
        """Start `count` steps, without waiting for them. The arrays of `carry` are used up."""
        with jax.enable_x64(bool(self.step.program.wide)):
            outcome: Outcome = self.compiled(*self._arguments(carry, batches, count, whole, rate, words))
        return outcome

    def pace(self, count: int, seconds: float) -> None:
        """Keep calls short, so that the progress bar moves and Ctrl-C is heard."""
        self.steps_per_call = min(max(int(_CALL_SECONDS * count / max(seconds, 1e-6)), 1), self.capacity)

    def _arguments(
        self,
        carry: Carry,
        batches: Sequence[Any],
        count: int,
        whole: Mapping[Variable, Any],
        rate: float,
        words: NDArray,
    ) -> tuple[Any, ...]:
        same = [variable.value for variable in self.step.fixed] + [whole[v] for v, _ in self.signature.whole]
        return carry, list(batches), np.int32(count), same, np.asarray(rate, self._rate_dtype), words

    def _lower(self) -> jax.stages.Lowered:
        batches = [jax.ShapeDtypeStruct((self.capacity, *s), v.type.dtype) for v, s in self.signature.batched]
        whole = {v: jax.ShapeDtypeStruct(shape, v.type.dtype) for v, shape in self.signature.whole}
        carry = jax.eval_shape(self.step.first_carry, {})
        arguments = self._arguments(carry, batches, 1, whole, 0, UNUSED_WORDS)
        return jax.jit(self._steps, donate_argnums=0).lower(*arguments)

    def _steps(
        self, carry: Carry, batches: list[Array], count: Array, same: list[Array], rate: Array, words: Array
    ) -> Outcome:
        shared: dict[Variable, Any] = dict(
            zip([*self.step.fixed, *dict(self.signature.whole)], same, strict=True)
        )
        shared |= {v: np.array(value, v.type.dtype) for v, value in self.signature.static}

        def one_step(state: tuple[Outcome, Array]) -> tuple[Outcome, Array]:
            (carry, done, reports), _ = state
            # Without the barrier, XLA fuses the slicing into other kernels, which then run at scalar speed.
            batch = lax.optimization_barrier(
                [
                    lax.dynamic_index_in_dim(b, done, keepdims=False, allow_negative_indices=False)
                    for b in batches
                ]
            )
            given = shared | dict(zip(dict(self.signature.batched), batch, strict=True))
            self.random.words = words + jnp.array([0, done], np.uint32)
            carry, report, sound = self.step(carry, given, self.examples, rate, self.random)
            return Outcome(
                carry,
                done + sound,
                lax.dynamic_update_index_in_dim(reports, report, done, 0, allow_negative_indices=False),
            ), sound

        reports = jnp.zeros((self.capacity, 2, len(self.step.objective.parts)), self.step.objective.dtype)
        start = Outcome(self.step.packed(carry), jnp.int32(0), reports), jnp.bool_(True)
        if self.capacity == 1:
            last, _ = one_step(start)
        else:
            last, _ = lax.while_loop(lambda state: state[1] & (state[0].done < count), one_step, start)
        return last._replace(carry=self.step.unpacked(last.carry))


def _is_slow_in_a_loop(lowered: jax.stages.Lowered) -> bool:
    """Inside a loop, XLA's CPU backend runs a convolution of any other layout in a far slower kernel."""
    convolutions = [line for line in lowered.as_text().splitlines() if "stablehlo.convolution" in line]
    return xla.default_platform() == "cpu" and not all(map(_LIBRARY_CONVOLUTION.search, convolutions))
