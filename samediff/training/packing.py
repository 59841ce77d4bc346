"""Updates many small variables as one array. For them, starting a kernel costs more than running it."""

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

    def __init__(self, variables: Sequence[Variable], direction: Any) -> None:
        self.variables = list(variables)
        self._shapes: list[tuple[int, ...]] = [variable.value.shape for variable in variables]
        self._rows = [-(-math.prod(shape) // _ROW) for shape in self._shapes]
        self._starts = [0, *itertools.accumulate(self._rows)][:-1]
        self._row_state = jax.eval_shape(direction.init, jax.ShapeDtypeStruct((_ROW,), FLOAT32))

    def pack(self, arrays: Sequence[Array]) -> Array:
        """One array for each variable, as a matrix."""
        pairs = zip(arrays, self._rows, strict=True)
        parts = [part for x, rows in pairs for part in (x.ravel(), jnp.zeros(rows * _ROW - x.size, x.dtype))]
        return jnp.concatenate(parts).reshape(-1, _ROW)

    def unpack(self, packed: Array) -> list[Array]:
        """Undo `pack`."""
        places = zip(self._starts, self._shapes, strict=True)
        return [packed.ravel()[start * _ROW :][: math.prod(shape)].reshape(shape) for start, shape in places]

    def pack_states(self, states: Sequence[Any]) -> Any:
        """The updater's state for each variable, as one with an entry for each row."""

        def pack(row: jax.ShapeDtypeStruct, *arrays: Array) -> Array:
            if row.shape:
                return self.pack(arrays)
            return jnp.concatenate([jnp.full(rows, x) for x, rows in zip(arrays, self._rows, strict=True)])

        return jax.tree.map(pack, self._row_state, *states)

    def unpack_states(self, packed: Any) -> list[Any]:
        """Undo `pack_states`."""
        leaves, structure = jax.tree.flatten(packed)
        parts = [self.unpack(x) if x.ndim > 1 else [x[start] for start in self._starts] for x in leaves]
        return [
            jax.tree.unflatten(structure, [part[n] for part in parts]) for n in range(len(self.variables))
        ]
