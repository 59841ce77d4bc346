"""Axes that a model takes as an input, and which may therefore be fed.

Our ops take axes as fixed settings. A fed one becomes arithmetic on shapes, which is resolved when compiling.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from samediff.core.types import INT64
from samediff.graph.variable import SDVariable
from samediff.interop.from_onnx.builder import OnnxImporter
from samediff.interop.mappings import Unsupported


def axis_masks(importer: OnnxImporter, axes: SDVariable, rank: int) -> SDVariable:
    """For each of the fed `axes`, a row of `rank` bools that is true at that axis."""
    return importer.sd.gather(np.eye(rank, dtype=bool), axes.reshape(count_of(axes)))


def count_of(vector: SDVariable) -> int:
    """The length of a vector that decides a number of axes."""
    if None in vector.shape:
        raise Unsupported(f"the length of {vector.name!r} must be known")
    return math.prod(size or 0 for size in vector.shape)


def around(importer: OnnxImporter, mask: SDVariable, sizes: SDVariable) -> SDVariable:
    """The products of `sizes` before the axis that `mask` marks, on it, and after it."""
    sd = importer.sd
    after = sd.cumsum(mask.cast_to(INT64), exclusive=True) > 0
    return sd.where(sd.stack([~(mask | after), mask, after]), sizes, 1).prod(1)


def along(
    importer: OnnxImporter, x: SDVariable, mask: SDVariable, build: Callable[[SDVariable], SDVariable]
) -> SDVariable:
    """What `build` makes of `x` as [before, the axis that `mask` marks, after], in the rank of `x`."""
    sd, sizes = importer.sd, importer.sd.shape(x)
    result = build(x.reshape(around(importer, mask, sizes)))
    return result.reshape(sd.where(mask, sd.size_at(result, 1), sizes))


def without_axes(importer: OnnxImporter, x: SDVariable, axes: SDVariable) -> SDVariable:
    """`x` without the fed `axes`, which have size 1."""
    sd = importer.sd
    kept_first = sd.argsort(axis_masks(importer, axes, x.ndim).any(0).cast_to(INT64))
    return x.reshape(sd.gather(sd.shape(x), kept_first[: x.ndim - count_of(axes)]))


def spread(importer: OnnxImporter, values: Any, axes: Any, others: Any, rank: int) -> Any:
    """One number for each of `rank` axes: `values` at `axes`, and those of `others` elsewhere.

    It is a list if all of them are fixed, and else a variable.
    """
    values, axes = importer.setting(values), importer.setting(axes)
    if axes is None:
        axes = range(count_of(values) if isinstance(values, SDVariable) else len(values))
    if any(isinstance(each, SDVariable) for each in (values, axes, others)):
        base = (
            others
            if isinstance(others, SDVariable)
            else np.full(rank, others, getattr(values, "dtype", INT64))
        )
        return importer.sd.scatter_update(base, axes if isinstance(axes, SDVariable) else list(axes), values)
    given = dict(zip(normalize_axis_tuple(axes, rank), values, strict=True))
    return [given.get(axis, others) for axis in range(rank)]
