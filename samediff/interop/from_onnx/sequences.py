"""Sequences and optionals inside a model: Python lists of variables, and a variable or None."""

from typing import Any

import numpy as np

from samediff.graph.variable import SDVariable
from samediff.interop.from_onnx.builder import OnnxImporter
from samediff.interop.from_onnx.table import mapping
from samediff.interop.mappings import Unsupported

_MAX_LENGTH = 10_000


def _place(importer: OnnxImporter, sequence: list[SDVariable], position: SDVariable | None, last: int) -> int:
    place = last if position is None else int(importer.known(position, "the position").item())
    if not -len(sequence) <= place <= last or last < 0:
        raise Unsupported(f"the position {place} in a sequence of {len(sequence)}")
    return place + len(sequence) if place < 0 else place


@mapping("SequenceConstruct SequenceEmpty")
def _construct(importer: OnnxImporter, *inputs: SDVariable, dtype: int | None = None) -> list[SDVariable]:
    return list(inputs)


@mapping("SequenceLength")
def _length(importer: OnnxImporter, sequence: list[SDVariable]) -> Any:
    return np.int64(len(sequence))


@mapping("SequenceAt")
def _at(importer: OnnxImporter, sequence: list[SDVariable], position: SDVariable) -> SDVariable:
    return sequence[_place(importer, sequence, position, len(sequence) - 1)]


@mapping("SequenceInsert")
def _insert(
    importer: OnnxImporter, sequence: list[SDVariable], x: SDVariable, position: SDVariable | None = None
) -> list[SDVariable]:
    place = _place(importer, sequence, position, len(sequence))
    return [*sequence[:place], x, *sequence[place:]]


@mapping("SequenceErase")
def _erase(
    importer: OnnxImporter, sequence: list[SDVariable], position: SDVariable | None = None
) -> list[SDVariable]:
    place = _place(importer, sequence, position, len(sequence) - 1)
    return sequence[:place] + sequence[place + 1 :]


@mapping("ConcatFromSequence")
def _concat(importer: OnnxImporter, sequence: list[SDVariable], *, axis: int, new_axis: int) -> SDVariable:
    return (importer.sd.stack if new_axis else importer.sd.concat)(sequence, axis)


@mapping("SplitToSequence")
def _split(
    importer: OnnxImporter, x: SDVariable, split: SDVariable | None = None, *, axis: int, keepdims: int
) -> list[SDVariable]:
    sd, size = importer.sd, x.shape[axis]
    if split is not None and split.ndim:
        return list(sd.split_v(x, importer.setting(split), axis))
    step = 1 if split is None else int(importer.known(split, "split"))
    if size is None or not 0 < size <= step * _MAX_LENGTH:
        raise Unsupported(f"the number of pieces must be known, and from 1 to {_MAX_LENGTH:,}")
    if split is None and not keepdims:
        return list(sd.unstack(x, axis))
    return list(sd.split_v(x, [min(step, size - start) for start in range(0, size, step)], axis))


@mapping("Optional OptionalGetElement")
def _optional(importer: OnnxImporter, value: Any = None, *, type: Any = None) -> Any:
    if value is None and importer.node.op == "OptionalGetElement":
        raise Unsupported("an empty optional")
    return value


@mapping("OptionalHasElement")
def _has_element(importer: OnnxImporter, value: Any = None) -> Any:
    return np.bool_(value is not None)
