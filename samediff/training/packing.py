"""Updates many small variables as one array. For them, starting a kernel costs more than running it."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from samediff.core.types import FLOAT32
from samediff.graph.nodes import Variable

_ROW = 64
_MAX_ELEMENTS = 8192


def is_small(variable: Variable) -> bool:
    """Whether a variable is worth packing."""
    return variable.type.dtype == FLOAT32 and 0 < math.prod(variable.value.shape) <= _MAX_ELEMENTS


class Packing:
    """Variables as rows of one matrix. Each starts a new row, and each row has its own step count."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = list(variables)
        self._shapes: list[tuple[int, ...]] = [variable.value.shape for variable in variables]
        self._rows = [-(-math.prod(shape) // _ROW) for shape in self._shapes]

    def pack(self, *arrays: Array) -> Array:
        """One array for each variable as a matrix, or for step counts, a vector with one for each row."""
        pairs = zip(arrays, self._rows, strict=True)
        if arrays[0].dtype != FLOAT32:
            return jnp.concatenate([jnp.full(rows, count) for count, rows in pairs])
        parts = [part for x, rows in pairs for part in (x.ravel(), jnp.zeros(rows * _ROW - x.size, x.dtype))]
        return jnp.concatenate(parts).reshape(-1, _ROW)

    def unpack(self, packed: Any) -> list[Any]:
        """Undo `pack` of each array in a tree, and give a tree for each variable."""

        def part(array: Array, start: int, shape: tuple[int, ...]) -> Array:
            if array.dtype != FLOAT32:
                return array[start]
            return array.ravel()[start * _ROW :][: math.prod(shape)].reshape(shape)

        starts = [0, *itertools.accumulate(self._rows)][:-1]
        return [
            jax.tree.map(functools.partial(part, start=start, shape=shape), packed)
            for start, shape in zip(starts, self._shapes, strict=True)
        ]
