"""Random counts, classes and orders. The ops draw in every mode, and their parameters have no gradient."""

import functools
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.array_utils import normalize_axis_index

from samediff.core.errors import DTypeError, ShapeError, require_count
from samediff.core.types import FLOAT32, FLOATS, INT32, INT64, INTEGERS, DType, is_wide
from samediff.ops.catalogue.distributions import Draw, check_sign
from samediff.ops.catalogue.typed import checked_cast, widened
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import (
    DTypeAttribute,
    FloatOperand,
    IndexOperand,
    NumberOperand,
    Operand,
    StaticOperand,
)

# Above this variance, counts come from a series whose distribution is within 1e-5 of the true one.
_LARGE_VARIANCE = 256


def _checked_probability(p: Array, dtype: DType, ctx: Context) -> Array:
    ctx.check((p >= 0) & (p <= 1), "p is a probability, so it must be from 0 to 1, not {p}.", p=p)
    return widened(lax.stop_gradient(p), dtype)


class Bernoulli(Draw):
    """Draws of `shape` that are 1 with the probability `p`, which broadcasts to it, and otherwise 0."""

    p: FloatOperand = 0.5
    _: KW_ONLY
    dtype: DTypeAttribute = FLOAT32

    no_gradient = ("p",)

    def forward(self, shape: Any, p: Array, *, ctx: Context) -> Array:
        p = _checked_probability(p, self.dtype, ctx)
        # In the default mode, no probability is between 0 and 1e-7.
        return jax.random.bernoulli(ctx.key, p, self.sizes(shape, p), mode="high").astype(self.dtype)


class Binomial(Draw):
    """Draws of `shape` of the number of successes in `n` trials, each with the probability `p`.

    `n`, which is an integer, and `p` broadcast to `shape`.
    """

    n: IndexOperand
    p: FloatOperand
    _: KW_ONLY
    dtype: DTypeAttribute = INT32

    no_gradient = ("p",)

    def forward(self, shape: Any, n: Array, p: Array, *, ctx: Context) -> Array:
        check_sign(ctx, "n", n, zero_allowed=True)
        p = _checked_probability(p, self.dtype, ctx)
        rarer = jnp.minimum(p, 1 - p)
        count = _counts(ctx, self.sizes(shape, n, p), n.astype(p.dtype) * rarer, rarer, n.dtype)
        return checked_cast(jnp.where(p > 0.5, n - count, count), self.dtype, "draw", ctx)


class Poisson(Draw):
    """Draws of `shape` from the Poisson distribution with the mean `rate`, which broadcasts to it."""

    rate: FloatOperand = 1.0
    _: KW_ONLY
    dtype: DTypeAttribute = INT32

    no_gradient = ("rate",)

    def forward(self, shape: Any, rate: Array, *, ctx: Context) -> Array:
        rate = widened(lax.stop_gradient(rate), self.dtype)
        check_sign(ctx, "rate", rate, zero_allowed=True)
        return _counts(ctx, self.sizes(shape, rate), rate, jnp.zeros_like(rate), self.dtype)


def _counts(ctx: Context, sizes: tuple[int, ...], mean: Array, p: Array, dtype: DType) -> Array:
    """Binomial draws with `p` up to one half, which for 0 are Poisson draws.

    JAX's samplers subtract log-factorials, and in float32 that spoils them for large counts.
    """
    z = jax.random.normal(ctx.key, sizes, mean.dtype)
    variance = mean * (1 - p)
    small = (mean >= 0) & (p >= 0) & (variance <= _LARGE_VARIANCE)  # invalid ones must not prolong the search
    searched = _searched_count(jax.scipy.special.ndtr(z), jnp.where(small, mean, 0), p)
    # The Cornish-Fisher series, with Sheppard's correction for whole numbers.
    skew, excess = 1 - 2 * p, 1 - 6 * p * (1 - p)
    second = excess * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36 - z / 24
    offset = jnp.sqrt(variance) * z + skew * (z**2 - 1) / 6 + second * lax.rsqrt(variance)
    # In two parts, because float32 does not hold every large integer.
    base = jnp.where(small, 0, jnp.floor(mean - 10 * jnp.sqrt(variance)))
    rest = jnp.where(small, searched, jnp.floor(mean - base + offset + 0.5))
    total = checked_cast(base + rest, dtype, "draw", ctx)
    return base.astype(dtype) + rest.astype(dtype) if dtype in INTEGERS else total


def _searched_count(rank: Array, mean: Array, p: Array) -> Array:
    """The quantile at `rank`, by adding up probabilities from far below the mean to far above it."""
    reach = 7 * jnp.sqrt(mean * (1 - p))
    start = jnp.floor(jnp.maximum(mean - reach, 0))
    steps = jnp.where(mean > 0, mean + reach + 10 - start, 0).max(initial=0).astype(INT32) + 1

    def advance(step: Array, weight: Array, total: Array) -> tuple[Array, Array]:
        count = start + step.astype(start.dtype)
        return weight * jnp.maximum(mean - count * p, 0) / ((count + 1) * (1 - p)), total + weight

    # The weights are in proportion to the probabilities, so a first pass finds their sum.
    initial = jnp.ones_like(start), jnp.zeros_like(start)
    _, total = lax.fori_loop(np.int32(0), steps, lambda step, state: advance(step, *state), initial)
    target = jnp.minimum(rank, 1 - jnp.finfo(rank.dtype).eps) * total

    def search(step: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weight, so_far = advance(step, *state[:2])
        return weight, so_far, state[2] + (so_far < target)

    found: Array = lax.fori_loop(np.int32(0), steps, search, (*initial, start + jnp.zeros_like(rank)))[2]
    return found


class Integers(Draw):
    """Draws of `shape` that are spread evenly over the integers from `low` to `high - 1`.

    With one bound they are from 0 to below it. The bounds broadcast to `shape`.
    """

    low: NumberOperand
    high: NumberOperand | None = None
    _: KW_ONLY
    dtype: DTypeAttribute = INT32

    def forward(self, shape: Any, low: Array, high: Array | None, *, ctx: Context) -> Array:
        sizes = self.sizes(shape, low, high)
        low, high = (jnp.zeros_like(low), low) if high is None else (low, high)
        if self.dtype not in INTEGERS or low.dtype in FLOATS:
            raise DTypeError("Its bounds and its dtype must be integers. For floats, use sd.random.uniform.")
        ctx.check(low < high, "low must be below high, but they are {low} and {high}.", low=low, high=high)
        for bound in (low, high - 1):
            checked_cast(bound, self.dtype, "possible draw", ctx)
        unsigned = np.uint64 if is_wide(low.dtype) or is_wide(self.dtype) else np.uint32
        low, high = low.astype(unsigned), high.astype(unsigned)
        return (low + _below(ctx.key, sizes, jnp.maximum(high - low, 1))).astype(self.dtype)


def _below(key: Array, sizes: tuple[int, ...], span: Array) -> Array:
    """Unsigned draws below `span`. JAX's `randint` only takes a remainder, which favours small numbers."""
    surplus = -span % span

    def redraw(state: tuple[Array, Array]) -> tuple[Array, Array]:
        later, now = jax.random.split(state[0])
        return later, jnp.where(state[1] < surplus, jax.random.bits(now, sizes, span.dtype), state[1])

    later, now = jax.random.split(key)
    first = later, jax.random.bits(now, sizes, span.dtype)
    bits: Array = lax.while_loop(lambda state: (state[1] < surplus).any(), redraw, first)[1]
    return bits % span


class Categorical(DifferentialFunction):
    """A class for each row of `logits` [..., classes], drawn with the probabilities `softmax(logits)`.

    `num_samples` adds a last axis of that many independent draws. A class at -inf is never drawn.
    """

    logits: FloatOperand
    num_samples: StaticOperand = None
    _: KW_ONLY
    dtype: DTypeAttribute = INT64

    accumulates = True
    no_gradient = ("logits",)

    def forward(self, logits: Array, num_samples: int | None, *, ctx: Context) -> Array:
        if not logits.ndim or not logits.shape[-1]:
            raise ShapeError("The last axis of logits must hold at least one class.")
        largest = logits.max(-1, keepdims=True)
        valid = jnp.isfinite(largest) & ~jnp.isnan(logits).any(-1, keepdims=True)
        ctx.check(valid, "The largest logit of each row must be finite, not {largest}.", largest=largest)
        if num_samples is None:
            return jax.random.categorical(ctx.key, logits - largest).astype(self.dtype)
        require_count("num_samples", num_samples, minimum=0)
        # JAX would draw a number for each class of each sample.
        weights = jnp.exp(logits - largest)
        # A parallel running sum may also move where it adds 0, which would give that class a chance.
        ends = lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights, -1), 0), logits.ndim - 1)
        points = ends[..., -1:] * jax.random.uniform(ctx.key, (*logits.shape[:-1], num_samples), ends.dtype)
        search = jnp.vectorize(functools.partial(jnp.searchsorted, side="right"), signature="(c),(n)->(n)")
        classes: Array = search(ends, points)
        return classes.astype(self.dtype)


class Shuffle(DifferentialFunction):
    """`x` with its slices along `axis` in a random order. The gradient follows the slices."""

    x: Operand
    axis: int = 0

    rearranges = True

    def forward(self, x: Array, *, ctx: Context) -> Array:
        size = x.shape[normalize_axis_index(self.axis, x.ndim)]
        order = jax.random.permutation(ctx.key, jnp.arange(size, dtype=INT32))
        return jnp.take(x, order, self.axis, mode="clip", unique_indices=True)
