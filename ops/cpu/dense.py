"""Products with a matrix of weights."""

import jax
from jax import Array

from samediff.core.types import FLOAT32
from samediff.ops.catalogue.linalg import Linear, Matmul
from samediff.ops.cpu.sums import SMALL, as_matrix, barrier, plus_vector
from samediff.ops.tuning import on_cpu

# From this many rows on, an array has left the cache before its transpose is written.
_MAX_TRANSPOSED_ROWS = 8192
_FAR_FEWER = 16


def weights_gradient(x: Array, grad: Array) -> Array:
    """`x.T @ grad`. XLA's faster kernel takes no transposed first factor, so the narrower one is copied."""
    narrow, wide = sorted((x.shape[1], grad.shape[1]))
    if _FAR_FEWER * len(x) <= narrow:  # the copy is nothing beside the result
        return barrier(x.T) @ grad
    is_small = narrow * max(wide, len(x)) <= SMALL  # the other kernel also takes microseconds to start
    if not is_small and not 2 * wide <= len(x) <= _MAX_TRANSPOSED_ROWS:
        return x.T @ grad
    return barrier(x.T) @ grad if x.shape[1] <= grad.shape[1] else barrier(barrier(grad.T) @ x).T


@jax.custom_vjp
def _product(x: Array, weights: Array) -> Array:
    return x @ weights


def _product_gradients(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, weights = inputs
    return grad @ weights.T, weights_gradient(x, grad)


_product.defvjp(lambda x, weights: (x @ weights, (x, weights)), _product_gradients)


def dense(x: Array, weights: Array, bias: Array | None = None) -> Array:
    """`x @ weights + bias`, as one product of matrices whatever the leading axes of `x`."""
    out = _product(as_matrix(x), weights)
    return (out if bias is None else plus_vector(out, bias)).reshape(*x.shape[:-1], weights.shape[1])


def _suits(x: Array, weights: Array, bias: Array | None = None) -> bool:
    fits = weights.ndim == 2 and x.shape[-1:] == weights.shape[:1] and x.dtype == weights.dtype == FLOAT32
    return fits and (bias is None or bias.shape == weights.shape[1:]) and x.size > 0


@on_cpu(lambda op, *inputs: _suits(*inputs))
class CpuLinear(Linear, register=False):
    def forward(self, x: Array, weights: Array, bias: Array | None) -> Array:
        return dense(x, weights, bias)


@on_cpu(lambda op, a, b: op.is_plain() and _suits(a, b))
class CpuMatmul(Matmul, register=False):
    def forward(self, a: Array, b: Array) -> Array:
        return dense(a, b)
