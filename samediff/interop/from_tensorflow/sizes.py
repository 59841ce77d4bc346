"""The integers that TensorFlow passes as tensors: axes, which must be constant, and sizes, which need not."""

from typing import Any, TypeAlias

import numpy as np

from samediff.graph.static import depends_on_data, known_values
from samediff.graph.variable import SDVariable, handle
from samediff.interop.importer import Importer
from samediff.interop.mappings import Unsupported
from samediff.ops.catalogue.shapes import Stack

# A number where it is known on import, and else a scalar of the graph. Arithmetic works on both.
Size: TypeAlias = Any


def sizes_of(im: Importer, x: SDVariable) -> list[Size]:
    """The size of each axis."""
    return [im.sd.size_at(x, axis) if size is None else size for axis, size in enumerate(x.shape)]


def entries(vector: SDVariable) -> list[Size]:
    """The elements of a short tensor, in order."""
    if None in vector.shape:
        raise Unsupported(f"the length of {vector.name!r} must be known")
    if vector.node.value is not None:
        return list(np.ravel(vector.value).tolist())
    op = vector.producer
    if op and isinstance(op.op, Stack) and op.op.axis == 0:  # a fed element would hide the others
        return [entry for part in op.inputs for entry in entries(handle(vector.graph, part))]
    flat = None if vector.ndim == 1 else vector.reshape(-1)
    count = int(np.prod(np.array(vector.shape, int)))
    values = [None] * count if depends_on_data(vector.node) else known_values(vector.node)
    return [
        (vector if flat is None else flat)[n] if value is None else value for n, value in enumerate(values)
    ]


def is_known(*sizes: Size) -> bool:
    """Whether all are plain numbers."""
    return not any(isinstance(size, SDVariable) for size in sizes)


def constants(im: Importer, vector: SDVariable, what: str) -> list[Any]:
    """The elements of a tensor that must follow from constants, and from sizes that are known."""
    return list(im.known(vector, what).ravel().tolist())


def constant(im: Importer, scalar: SDVariable, what: str) -> Any:
    """The one element of such a tensor."""
    found = constants(im, scalar, what)
    if len(found) != 1:
        raise Unsupported(f"{what} must be one number")
    return found[0]


def larger(im: Importer, first: Size, second: Size) -> Size:
    """The larger of two sizes."""
    return max(first, second) if is_known(first, second) else im.sd.math.max(first, second)
