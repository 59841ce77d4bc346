"""Which elements can reach the loss. Those that a `where` drops must add exactly zero to gradients."""

import itertools
from collections.abc import Sequence
from typing import Any

from samediff.graph.body import BodyOp
from samediff.graph.building import derive, make_op
from samediff.graph.nodes import SameDiffOp, Variable
from samediff.ops import DifferentialFunction
from samediff.ops.backward import Backward, ReduceMask, SourceMask, Wrapper
from samediff.ops.catalogue import reductions
from samediff.ops.catalogue.activations import OverScores
from samediff.ops.catalogue.binary import And, Not, Where
from samediff.ops.catalogue.losses import WeightedLoss, WeightMask
from samediff.ops.operands import Slot


def mixes_rows(op: DifferentialFunction[Any]) -> bool:
    """Whether each row of the op's input makes its own results, in a way that a NaN in it would spoil."""
    return isinstance(op, reductions.Reduction | OverScores) and not op.rearranges


def passes_masks(op: DifferentialFunction[Any]) -> bool:
    """Whether masks of the op's outputs give masks of its inputs."""
    return op.elementwise or op.rearranges or mixes_rows(op)


def maskable(ops: Sequence[SameDiffOp]) -> set[Variable]:
    """The variables whose gradients may come with a mask."""
    found: set[Variable] = set()
    for op in reversed(ops):
        function = op.op
        starts = (
            isinstance(function, Where | BodyOp)
            or (isinstance(function, WeightedLoss) and function.has_weights)
            or (isinstance(function, OverScores | Backward) and function.mask)
        )
        if starts or (passes_masks(function) and not found.isdisjoint(op.outputs)):
            found.update(op.inputs)
    return found


def input_mask(op: SameDiffOp, position: int, masks: Sequence[Variable | None] | None) -> Variable | None:
    """The elements of one input that can reach the loss, or None for all of them.

    `masks` are those of the outputs, with None for one that has no gradient. It is None itself if some
    output reaches the loss whole.
    """
    function, variable, name = op.op, op.inputs[position], f"{op.name}-mask"
    mask = masks[0] if masks and function.elementwise and len(masks) == 1 else None
    if masks and mask is None and function.rearranges:
        return _source_mask(op, function, position, masks)
    if masks and isinstance(function, reductions.Reduction):
        return _source_mask(op, reductions.Sum(Slot(0), function.axis, function.keepdims), position, masks)
    if isinstance(function, OverScores):
        mask = derive(reductions.Any(masks[0], function.axis, keepdims=True), op, name) if masks else None
    if own := _own_mask(op, position):
        mask = derive(And(mask, own), op, name) if mask else own
    if mask is None or (mask.type.shape == variable.type.shape and None not in mask.type.shape):
        return mask
    return derive(ReduceMask(mask, variable), op, name)


def _own_mask(op: SameDiffOp, position: int) -> Variable | None:
    """The elements of an input that the op itself does not drop."""
    function, name = op.op, f"{op.name}-mask"
    if isinstance(function, WeightedLoss) and function.has_weights and position < 2:
        return derive(WeightMask(op.operand("weights"), op.inputs[position]), op, name)
    if isinstance(function, Where):
        condition = op.operand("condition")
        return condition if position == function.x.position else derive(Not(condition), op, name)
    if isinstance(function, OverScores) and function.mask:
        return op.operand("mask")
    forward = function
    while isinstance(forward, Backward):  # whose first inputs are its forward op's inputs and outputs
        forward = forward.op
    if isinstance(forward, BodyOp) and position < len(forward.input_kinds):
        return forward.when_used(position, op.inputs + op.outputs)
    # A masked backward op ignores its inputs outside the mask, and so do the backward ops made from it.
    while isinstance(function, Wrapper):
        if isinstance(function, Backward) and function.mask:
            mask: Variable = op.inputs[function.mask.position]
            return mask
        function = function.op
    return None


def _source_mask(
    op: SameDiffOp, rearranging: DifferentialFunction[Any], position: int, masks: Sequence[Variable | None]
) -> Variable:
    slots = map(Slot, itertools.count())
    inputs = tuple(next(slots) for _ in op.inputs)
    wrapper = SourceMask(inputs, tuple(mask and next(slots) for mask in masks), rearranging, position)
    return make_op(
        wrapper, [*op.inputs, *filter(None, masks)], f"{op.name}-mask", op.origin, op.stream
    ).outputs[0]
