"""The table of ND4J's layouts, and what their builders share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff.core.errors import ArgumentError
from samediff.ops.catalogue.shapes import SizeAt
from samediff.ops.function import Run
from samediff.ops.layouts import Layout, parse_arguments

Build: TypeAlias = Callable[..., Any]
Ints: TypeAlias = tuple[int, ...]

# A layout under our name serves all of the op's names. One under a name of ND4J's serves that name alone.
LAYOUTS: dict[str, Layout] = {}
WITH_AXES = {"inputs": "x axes_array?!", "i": "axes?*"}


def native(
    names: str, outputs: int | None = None, static_last_if: str | None = None, /, **groups: str
) -> Callable[[Build], Build]:
    """Make a function the builder of these names. See `Layout` and `parse_arguments` for the rest."""

    def register(build: Build) -> Build:
        arguments = {group: parse_arguments(text) for group, text in groups.items()}
        LAYOUTS.update(dict.fromkeys(names.split(), Layout(arguments, build, outputs, static_last_if)))
        return build

    return register


def integers(array: Any, listed: Ints) -> Any:
    """Integers that ND4J takes from an input or from I arguments, or None if there are none.

    In a graph, the input may be a variable that sizes decide, which is left to the op.
    """
    if array is None:
        return listed or None
    if not listed and not isinstance(array, int | float | tuple):
        return array
    values = np.ravel(array)
    if listed or (values.size and values.dtype.kind != "i"):
        raise ArgumentError("That input must be integers, and stands in the place of the I arguments.")
    return tuple(values.tolist()) or None


def sorted_axes(x: Any, axes: Ints | None) -> Ints:
    """The axes in rising order. ND4J reads none as all."""
    return tuple(sorted(np.lib.array_utils.normalize_axis_tuple(axes or tuple(range(x.ndim)), x.ndim)))


def sizes(run: Run, x: Any, axes: Iterable[int]) -> tuple[Any, ...]:
    """The sizes of some axes. In a graph, those that feeds decide are variables."""
    return tuple(run(SizeAt(x, axis)) if x.shape[axis] is None else x.shape[axis] for axis in axes)


def flagged(given: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    """The optional inputs `names`, which ND4J packs together, with None where `has_<name>` is not set."""
    arrays = [given[name] for name in names if name in given]
    wanted = [name for name in names if given[f"has_{name}"]]
    if len(arrays) != len(wanted):
        raise ArgumentError(f"The flags ask for the optional inputs {wanted}, but {len(arrays)} are given.")
    return list(map(dict(zip(wanted, arrays, strict=True)).get, names))
