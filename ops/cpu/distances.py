"""Distances between all pairs of vectors, a few rows at a time."""

import jax
from jax import Array, lax

from samediff.ops.catalogue.distances import Distance, EuclideanDistance, JaccardDistance, ManhattanDistance
from samediff.ops.catalogue.formulas import axes_of, count
from samediff.ops.context import Context
from samediff.ops.tuning import on_cpu

_BLOCK_ELEMENTS = 1 << 20
_MIN_DIFFERENCES = 1 << 23  # below this, one kernel for all of them is as fast


def _has_many_pairs(op: Distance, x: Array, y: Array) -> bool:
    return op.all_pairs and x.size * y.size > _MIN_DIFFERENCES * count(x, axes_of(x, op.axis))


class _InBlocks(Distance, register=False):
    """XLA would store all n x m x d differences. Here one block exists at a time, also in the gradient."""

    def pairs(self, x: Array, y: Array, ctx: Context) -> Array:
        plain = super().pairs
        rows = x.reshape(-1, x.shape[-1])
        for_row = jax.checkpoint(lambda row: plain(row, y, ctx))
        found: Array = lax.map(for_row, rows, batch_size=max(1, _BLOCK_ELEMENTS // y.size))
        return found.reshape(x.shape[:-1] + y.shape[:-1])


@on_cpu(_has_many_pairs)
class CpuEuclideanDistance(_InBlocks, EuclideanDistance, register=False):
    pass


@on_cpu(_has_many_pairs)
class CpuManhattanDistance(_InBlocks, ManhattanDistance, register=False):
    pass


@on_cpu(_has_many_pairs)
class CpuJaccardDistance(_InBlocks, JaccardDistance, register=False):
    pass
