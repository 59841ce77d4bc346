"""Checks training data, and copies its batches into the arrays that a device loop reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from samediff.compiler.feeds import check_shape, converted, ordered_feeds
from samediff.compiler.lowering import Program
from samediff.core.arrays import aligned_empty
from samediff.core.errors import ShapeError
from samediff.core.types import NDArray
from samediff.graph.graph import Graph
from samediff.graph.nodes import Variable
from samediff.ops.invocation import as_tuples


class Signature(NamedTuple):
    """The shapes of a step's feeds, and the values of those that steer shapes."""

    batched: tuple[tuple[Variable, tuple[int, ...]], ...]
    whole: tuple[tuple[Variable, tuple[int, ...]], ...]
    static: tuple[tuple[Variable, Any], ...]


class Dataset:
    """The arrays that are cut into batches, and the `whole` ones that every step gets: scalars and sizes."""

    def __init__(self, graph: Graph, program: Program, data: Mapping[Any, Any] | None) -> None:
        self.batched: dict[Variable, NDArray] = {}
        self.whole: dict[Variable, NDArray] = {}
        self._static = program.static
        feeds = ordered_feeds(graph, data, program.placeholders)
        for placeholder, value in zip(program.placeholders, feeds, strict=True):
            array = converted(placeholder, value)
            if not placeholder.type.shape or placeholder in program.static_feeds:
                check_shape(placeholder, array.shape)
                self.whole[placeholder] = array
            else:
                if array.ndim != len(placeholder.type.shape) or not placeholder.type.admits(
                    (placeholder.type.shape[0], *array.shape[1:])
                ):
                    check_shape(placeholder, array.shape, "the data")
                self.batched[placeholder] = np.ascontiguousarray(array)  # or `take` would copy it each time
        lengths = {placeholder.name: len(array) for placeholder, array in self.batched.items()}
        if len(set(lengths.values())) > 1:
            raise ShapeError(f"The arrays must have the same number of examples, but have {lengths}.")
        # A loss that needs no data gets one step in each epoch.
        self.size = next(iter(lengths.values()), 1)
        if self.size == 0:
            raise ShapeError("The data has no examples.")

    def signature(self, examples: int, whole: Mapping[Variable, NDArray]) -> Signature:
        """What a step for batches of this size, and for these other values, is compiled for."""
        batched = tuple((v, (examples, *array.shape[1:])) for v, array in self.batched.items())
        for placeholder, shape in batched:
            check_shape(placeholder, shape, f"a batch of {examples} out of {self.size} examples")
        static = tuple((v, as_tuples(array.tolist())) for v, array in whole.items() if v in self._static)
        return Signature(batched, tuple((v, array.shape) for v, array in whole.items()), static)

    def is_finite(self) -> bool:
        """Whether the data is free of NaNs and infinities."""
        return all(np.isfinite(array).all() for array in (self.batched | self.whole).values())


class Staging:
    """Two sets of arrays for stacked batches, so that one is filled while the device reads the other."""

    def __init__(self, signature: Signature, capacity: int) -> None:
        self._sets = [
            {v: aligned_empty((capacity, *shape), v.type.dtype) for v, shape in signature.batched}
            for _ in range(2)
        ]

    def fill(self, dataset: Dataset, rows: NDArray) -> list[NDArray]:
        """Copy in the examples whose numbers are in `rows` [steps, examples]."""
        self._sets.reverse()
        for placeholder, stacked in self._sets[0].items():
            # With mode="raise", NumPy would go through a second buffer.
            dataset.batched[placeholder].take(rows, axis=0, out=stacked[: len(rows)], mode="clip")
        return list(self._sets[0].values())
