"""A function at a point, differentiated in two ways: by its rules, and by moving its inputs."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samediff.autograd.gradients import or_zeros
from samediff.autograd.reverse import gradient_graph
from samediff.compiler.lowering import Program
from samediff.core import xla
from samediff.core.arrays import aligned_empty
from samediff.core.errors import SameDiffError
from samediff.core.types import NDArray
from samediff.graph.building import stand_in
from samediff.graph.nodes import Variable
from samediff.ops.catalogue.unary import StopGradient
from samediff.ops.context import RandomSource

# New values for some elements of one flattened input: a position and a number, or a slice and an array.
Move: TypeAlias = tuple[Any, Any]

# How many elements, over all the graph's values, one call works on. More would fall out of the cache.
_ELEMENTS_PER_CALL = 1 << 20
_MAX_ROWS = 1024


class Setting(NamedTuple):
    """What every run in one check shares. Fixed `words` hold the random draws fixed."""

    training: bool
    platform: str | None
    words: NDArray
    rng: np.random.Generator

    def program(self, outputs: Sequence[Variable]) -> Program:
        """The program for `outputs`."""
        return Program(outputs, training=self.training, platform=self.platform)


class RuleError(Exception):
    """The forward pass runs, but a gradient rule does not. The cause is the rule's error."""


class Problem:
    """`sum(cotangent * output)` over `outputs`, as a function of `targets`, with random cotangents.

    `analytic` has the rules' gradient for each target. `outside` marks the elements that feed an output
    which is not finite; such outputs are left out of the sum.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        targets: Sequence[Variable],
        point: Mapping[Variable, NDArray],
        setting: Setting,
    ) -> None:
        self.outputs, self.targets, self.setting = list(outputs), list(targets), setting
        self._forward = setting.program(outputs)
        # Sizes that the data decides are held, as a difference across a jump would mean nothing.
        self.point = self._forward.with_sizes(point, setting.words)
        # A gradient is stopped on purpose, so the differences hold those values still as well.
        stopped = [op.outputs[0] for op in self._forward.ops if isinstance(op.op, StopGradient)]
        shapes = self._shapes()
        self.work = sum(int(np.prod(shape)) for shape in shapes.values())
        self.cotangents = [random_cotangent(setting.rng, shapes[output]) for output in outputs]
        self.seeds = [stand_in(output, "seed") for output in outputs]
        self.grads = list(map(or_zeros, gradient_graph(outputs, targets, self.seeds), targets))
        program = setting.program([*self.grads, *outputs, *stopped])
        try:
            self._run = program.inspector(self.seeded(self.cotangents))
            found = self._run(self.seeded(self.cotangents), setting.words)
        except SameDiffError as error:
            self._forward.inspect(self.point, setting.words)  # raises if the forward pass is what fails
            raise RuleError from error
        values = dict(zip(program.outputs, found, strict=True))
        self._held = {variable: values[variable] for variable in stopped}
        self.analytic = {target: values[grad] for target, grad in zip(targets, self.grads, strict=True)}
        self.outside = {target: np.zeros(point[target].shape, bool) for target in targets}
        if not all(np.isfinite(values[output]).all() for output in outputs):
            self._leave_out([~np.isfinite(values[output]) for output in outputs])
        self._compile_changes()

    def gradients(
        self, cotangents: Sequence[NDArray], changed: Mapping[Variable, NDArray] | None = None
    ) -> dict[Variable, NDArray]:
        """The rules' gradients under other cotangents, or with some inputs changed."""
        values = self._run({**self.seeded(cotangents), **(changed or {})}, self.setting.words)
        return dict(zip(self.targets, values, strict=False))

    def changes(self, target: Variable, moves: Iterable[Move]) -> tuple[NDArray, NDArray]:
        """For each move of `target`: the change of the sum, and the size of the terms that it came from."""
        rows = self._rows[self.targets.index(target)].reshape(len(self._rows[0]), -1)
        results, remaining = [], iter(moves)
        # Row 0 stays at the point, so that the terms which a move does not touch cancel exactly.
        while chunk := list(itertools.islice(remaining, len(rows) - 1)):
            for row, (where, values) in enumerate(chunk, 1):
                rows[row, where] = values
            with jax.enable_x64(True):
                results.append(np.array(self._changes(self._rows, *self._fixed))[:, : len(chunk)])
            for row, (where, _) in enumerate(chunk, 1):
                rows[row, where] = rows[0, where]
        change, size = np.concatenate([np.empty((2, 0)), *results], axis=1)
        return change, size

    def seeded(self, cotangents: Sequence[NDArray]) -> dict[Variable, NDArray]:
        """The point, with these values for the seeds of `grads`."""
        return self.point | dict(zip(self.seeds, cotangents, strict=True))

    def _shapes(self) -> dict[Variable, tuple[int, ...]]:
        """The real shape of every value."""
        computed = [variable for op in self._forward.ops for variable in op.outputs]
        program = self.setting.program([*self.outputs, *computed])
        with xla.tracing(wide=True):
            found = jax.eval_shape(
                lambda words: program.run(self.point, RandomSource(words)).outputs, self.setting.words
            )
        pairs = [*self.point.items(), *zip(program.outputs, found, strict=True)]
        return {variable: value.shape for variable, value in pairs}

    def _leave_out(self, dead: Sequence[NDArray]) -> None:
        poisoned = self.gradients([np.where(mask, np.nan, 0) for mask in dead])
        self.outside = {target: np.isnan(grad) for target, grad in poisoned.items()}
        self.cotangents = [np.where(mask, 0, c) for mask, c in zip(dead, self.cotangents, strict=True)]
        self.analytic = self.gradients(self.cotangents)

    def _compile_changes(self) -> None:
        elements = sum(self.point[target].size for target in self.targets)
        count = 1 + max(1, min(_ELEMENTS_PER_CALL // max(self.work, 1), 2 * elements, _MAX_ROWS))
        self._rows = [aligned_empty((count, *self.point[t].shape), self.point[t].dtype) for t in self.targets]
        for rows, target in zip(self._rows, self.targets, strict=True):
            rows[...] = self.point[target]
        others = {
            v: value
            for v, value in (self.point | self._held).items()
            if v not in self.targets and not v.steers and v not in self._forward.static
        }

        def changes(rows: list[Array], fixed: list[Array], cotangents: list[Array], words: Array) -> Array:
            def one(moved: list[Array]) -> tuple[list[Array], Array]:
                given = self.point | dict(zip([*others, *self.targets], [*fixed, *moved], strict=True))
                result = self._forward.run(given, RandomSource(words))
                return result.outputs, result.passed()

            try:
                outputs, passed = jax.vmap(one)(rows)
            except SameDiffError:  # some op cannot be vectorised, such as a callback
                outputs, passed = lax.map(one, rows)
            values = jnp.concatenate([output.reshape(count, -1) for output in outputs], axis=1)
            weights = jnp.concatenate([cotangent.ravel() for cotangent in cotangents])
            terms = jnp.where(weights == 0, 0, weights * (values[1:] - values[0]))
            sizes = jnp.where(weights == 0, 0, abs(weights) * jnp.maximum(abs(values[1:]), abs(values[0])))
            # If nothing has changed, the change may have been lost in the rounding of any term.
            size = jnp.where(
                (terms != 0).any(1), jnp.where(terms != 0, sizes, 0).sum(1), sizes.max(1, initial=0)
            )
            return jnp.stack([jnp.where(passed[1:], terms.sum(1), jnp.nan), size])

        with xla.tracing(wide=True):
            self._fixed = jax.device_put((list(others.values()), self.cotangents, self.setting.words))
            self._changes = xla.compile_lowered(jax.jit(changes).lower(self._rows, *self._fixed))


def random_cotangent(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """Random numbers far from 0, so that no output is overlooked, and from 1, so that ignoring them shows."""
    return np.asarray(rng.uniform(1.25, 2.5, shape) * rng.choice([-1.0, 1.0], shape))
