"""Reads the key of `x[key]` into an `Index` op."""

import numbers
from typing import Any

import numpy as np

from samediff.core.errors import DTypeError, ShapeError
from samediff.core.types import BOOL
from samediff.graph.nodes import Handle
from samediff.ops.catalogue.indexing import ARRAY, ELLIPSIS, Index


def index_op(x: Handle, key: Any) -> Index:
    """The op for `x[key]`."""
    items: list[Any] = []
    arrays = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, slice):
            items.append((item.start, item.stop, item.step))
        elif item is Ellipsis:
            items.append(ELLIPSIS)
        elif item is None or (isinstance(item, numbers.Integral) and not isinstance(item, bool)):
            items.append(item)
        elif (item.node.type.dtype if isinstance(item, Handle) else np.asarray(item).dtype) == BOOL:
            raise DTypeError(
                f"{x.node} cannot be indexed by booleans, because the result's size would depend on them. "
                "Use sd.where(mask, x, 0), or integer indices."
            )
        else:
            items.append(ARRAY)
            arrays.append(item)
    if items.count(ELLIPSIS) > 1:
        raise ShapeError(f"An index of {x.node} can have only one ellipsis.")
    return Index(x, tuple(items), arrays)
