"""Reads the key of `x[key]` into ops."""

import numbers
from typing import Any

import numpy as np

from samediff.core.errors import ShapeError
from samediff.core.types import BOOL
from samediff.graph.nodes import Handle
from samediff.ops.catalogue.indexing import ARRAY, ELLIPSIS, Index
from samediff.ops.catalogue.selection import masked
from samediff.ops.function import Run


def subscript(run: Run, x: Handle, key: Any) -> Any:
    """`x[key]`, from ops that `run` adds."""
    parts = key if isinstance(key, tuple) else (key,)
    if sum(part is Ellipsis for part in parts) > 1:
        raise ShapeError(f"An index of {x.node} can have only one ellipsis.")
    items: list[Any] = []
    arrays: list[Any] = []
    axis, left_out = 0, len(x.node.type.shape) - sum(map(_axes_covered, parts))
    for part in parts:
        if isinstance(part, slice):
            items.append((part.start, part.stop, part.step))
        elif part is Ellipsis:
            items.append(ELLIPSIS)
            axis += left_out
        elif part is None or (isinstance(part, numbers.Integral) and not isinstance(part, bool)):
            items.append(part)
        elif _mask_axes(part) is None:
            items.append(ARRAY)
            arrays.append(part)
        else:
            x, indices = masked(run, x, part, axis)
            items += [ARRAY] * len(indices)
            arrays += indices
        axis += _axes_covered(part)
    return run(Index(x, tuple(items), arrays))


def _mask_axes(part: Any) -> int | None:
    """The number of axes of a boolean mask, or None for any other part of a key."""
    value = part.node.type if isinstance(part, Handle) else np.asarray(part)
    return len(value.shape) if value.dtype == BOOL else None


def _axes_covered(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return 1 if isinstance(part, slice) else _mask_axes(part) or 1
