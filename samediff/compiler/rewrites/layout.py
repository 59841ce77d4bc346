"""Keeps images channels last from one convolution to the next, where the user has them channels first.

XLA's library kernels take that layout, so each convolution would otherwise transpose its input and result.
"""

from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from samediff.compiler.rewrites.engine import note
from samediff.graph.building import copy_op, derive
from samediff.graph.nodes import SameDiffOp, Variable
from samediff.graph.patterns import rebuild
from samediff.graph.walk import ancestors
from samediff.ops import DifferentialFunction, registry
from samediff.ops.catalogue.convolution import Sliding
from samediff.ops.catalogue.linalg import BiasAdd
from samediff.ops.catalogue.normalization import BatchNorm, InstanceNorm
from samediff.ops.catalogue.pooling import AvgPooling2D, MaxPooling2D
from samediff.ops.catalogue.reductions import Max, Mean, Sum
from samediff.ops.catalogue.shapes import Concat, ExpandDims, Transpose

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def channels_last(outputs: Sequence[Variable], watched: set[Variable]) -> dict[Variable, Variable]:
    """What stands for each variable that is now computed channels last, or from one that is."""
    ops = ancestors(outputs)
    current: dict[Variable, Variable] = {}
    if any(_takes_images(op.op) for op in ops):
        rebuild(ops, current, _Layout(watched).replace)
    return current


def _takes_images(op: DifferentialFunction[Any]) -> bool:
    return isinstance(op, Sliding | MaxPooling2D | AvgPooling2D) and op.data_format == "NCHW"


class _Layout:
    def __init__(self, watched: set[Variable]) -> None:
        self.watched = watched
        self.last: dict[Variable, Variable] = {}  # channels-first images, and what they are a transpose of

    def replace(self, op: SameDiffOp, copy: SameDiffOp) -> tuple[Variable, ...]:
        moved = self._moved(copy)
        if moved is None or len(op.outputs) > 1:
            return copy.outputs
        function, images = moved
        if any(variable in images for variable in copy.inputs[len(images) :]):  # as an image and as weights
            return copy.outputs
        new = copy_op(copy, {image: self._as_last(image, op) for image in images}, function)
        new.waits_for, new.rewrites = (), ()
        note(new, "channels_last", [copy])
        if len(new.outputs[0].type.shape) < 4:
            return new.outputs
        result = derive(Transpose(new.outputs[0], _TO_FIRST), op)
        if op.outputs[0] not in self.watched:
            self.last[result] = new.outputs[0]
        return (result,)

    def _moved(self, op: SameDiffOp) -> tuple[DifferentialFunction[Any], Sequence[Variable]] | None:
        """The op for images with channels last, and its first inputs, which are those images."""
        function = op.op
        if registry.defined_in(type(function)):
            return None
        if _takes_images(function):
            return function.replace(data_format="NHWC"), op.inputs[:1]
        if not any(variable in self.last for variable in op.inputs):
            return None
        # A random draw would fall on other elements than in a program that is not rewritten.
        if (
            function.elementwise
            and not op.draws
            and not function.has_effects()
            and len(op.outputs[0].type.shape) == 4
        ):
            return function, op.inputs
        if isinstance(function, Concat):
            return function.replace(axis=_TO_FIRST[function.axis]), op.inputs
        if op.inputs[0] not in self.last:
            return None
        if isinstance(function, BatchNorm | InstanceNorm | BiasAdd) and function.axis == 1:
            return function.replace(axis=3), op.inputs[:1]
        is_over_axes = isinstance(function, Mean | Sum | Max) and function.axis is not None
        if is_over_axes and set(normalize_axis_tuple(function.field_values()["axis"], 4)) == {2, 3}:
            return function.replace(axis=(1, 2)), op.inputs
        return None

    def _as_last(self, x: Variable, op: SameDiffOp) -> Variable:
        if x in self.last or not x.type.shape:
            return self.last.get(x, x)
        missing = tuple(range(4 - len(x.type.shape)))
        return derive(Transpose(derive(ExpandDims(x, missing), op) if missing else x, _TO_LAST), op)
