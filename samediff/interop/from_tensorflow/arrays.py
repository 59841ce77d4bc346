"""Mappings for ops that make, reshape, join and pad arrays."""

import math
from typing import Any

import numpy as np

from samediff.core.types import FLOATS, INT32
from samediff.graph.variable import SDVariable
from samediff.interop.from_tensorflow.sizes import Size, constant, constants, entries, is_known, sizes_of
from samediff.interop.from_tensorflow.table import mapping
from samediff.interop.importer import Importer
from samediff.interop.mappings import Unsupported

mapping.one_to_one("ZerosLike OnesLike Rank BroadcastTo Tile LinSpace")
mapping("Shape")(lambda im, x, *, out_type=INT32: im.sd.shape(x, out_type))
mapping("Size")(lambda im, x, *, out_type=INT32: im.sd.size(x, out_type))
mapping("Fill")(lambda im, shape, value: im.sd.fill(shape, value))
mapping("Empty")(lambda im, shape, *, dtype, init=False: im.sd.zeros(shape, dtype))


@mapping("ShapeN", count="N")
def shapes(im: Importer, *inputs: SDVariable, out_type: Any = INT32) -> Any:
    return tuple(im.sd.shape(x, out_type) for x in inputs)


@mapping("BroadcastArgs")
def broadcast_shape(im: Importer, *shapes: SDVariable) -> SDVariable:
    length = max(len(entries(shape)) for shape in shapes)
    first, second = (im.sd.nn.pad(each, [(length - len(entries(each)), 0)], 1) for each in shapes)
    return im.sd.shape(im.sd.zeros(first, bool) | im.sd.zeros(second, bool), first.dtype)


@mapping("Range")
def number_range(im: Importer, start: SDVariable, stop: SDVariable, step: SDVariable) -> SDVariable:
    if start.dtype not in FLOATS:
        return im.sd.range(start, stop, step, start.dtype)
    # The length is worked out in the numbers' own precision, in which 0.3 / 0.1 is 3.
    count = im.sd.math.ceil((stop - start) / step).cast_to(INT32)
    return start + step * im.sd.range(count, dtype=start.dtype)


@mapping("OneHot")
def one_hot(im: Importer, ids: Any, depth: Any, on: Any, off: Any, *, axis: int = -1) -> SDVariable:
    """An index that is out of range gives a row that is all `off`."""
    return im.sd.moveaxis(im.sd.where(ids[..., None] == im.sd.range(depth), on, off), -1, axis)


# Reshaping


@mapping("Reshape")
def reshape(im: Importer, x: SDVariable, shape: SDVariable) -> SDVariable:
    sizes = entries(shape)
    if is_known(*sizes, *x.shape) and None not in x.shape and 0 in sizes and -1 in sizes:
        # TensorFlow leaves out the zeros on both sides to find the size.
        left = math.prod(filter(None, x.shape)) // -math.prod(filter(None, sizes))
        sizes = [left if size == -1 else size for size in sizes]
    return x.reshape(sizes)


mapping("Transpose ConjugateTranspose")(lambda im, x, order: im.sd.transpose(x, constants(im, order, "perm")))
mapping("ExpandDims")(lambda im, x, axis: im.sd.expand_dims(x, constant(im, axis, "the axis")))
mapping("ReverseV2")(lambda im, x, axes: im.sd.reverse(x, constants(im, axes, "the axes")))
mapping("Reverse")(lambda im, x, flags: im.sd.reverse(x, np.flatnonzero(constants(im, flags, "dims"))))
mapping("Roll")(lambda im, x, shift, axes: im.sd.roll(x, shift, constants(im, axes, "the axes")))


@mapping("Squeeze")
def squeeze(im: Importer, x: SDVariable, *, squeeze_dims: tuple[int, ...] = ()) -> SDVariable:
    if not squeeze_dims and None in x.shape:
        raise Unsupported("it names no axes, so all sizes must be known; give them in input_shapes")
    return x.squeeze(squeeze_dims or None)


@mapping("ReverseSequence")
def reverse_sequence(im: Importer, x: Any, lengths: Any, *, seq_dim: int, batch_dim: int = 0) -> SDVariable:
    return im.sd.reverse_sequence(x, lengths, seq_dim, batch_dim)


# Joining and splitting

mapping("Pack")(lambda im, *inputs, axis=0: im.sd.stack(inputs, axis))
mapping("Unpack", count="num")(lambda im, x, *, num, axis=0: im.sd.unstack(x, axis, num))
mapping("Concat")(lambda im, axis, *inputs: im.sd.concat(inputs, constant(im, axis, "the axis")))
mapping("ConcatV2")(lambda im, *inputs: im.sd.concat(inputs[:-1], constant(im, inputs[-1], "the axis")))
mapping("ParallelConcat")(lambda im, *inputs, shape: im.sd.concat(inputs))


@mapping("Split", count="num_split")
def split(im: Importer, axis: SDVariable, x: SDVariable, *, num_split: int) -> Any:
    return im.sd.split(x, num_split, constant(im, axis, "the axis"))


@mapping("SplitV", count="num_split")
def split_v(im: Importer, x: SDVariable, sizes: SDVariable, axis: SDVariable, *, num_split: int) -> Any:
    return im.sd.split_v(x, entries(sizes), constant(im, axis, "the axis"))


# Padding


@mapping("Pad PadV2")
def pad(im: Importer, x: SDVariable, padding: SDVariable, value: SDVariable | None = None) -> SDVariable:
    if not x.ndim:
        return x
    pairs = _pairs(padding)
    padded = im.sd.nn.pad(x, pairs)
    return (
        padded if value is None else im.sd.where(im.sd.nn.pad(im.sd.ones_like(x, bool), pairs), padded, value)
    )


@mapping("MirrorPad")
def mirror_pad(im: Importer, x: SDVariable, padding: SDVariable, *, mode: str) -> SDVariable:
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise Unsupported(f"mode={mode!r}")
    return im.sd.nn.pad(x, _pairs(padding), mode=mode.lower()) if x.ndim else x


def _pairs(padding: SDVariable) -> list[tuple[Size, Size]]:
    flat = entries(padding)
    return list(zip(flat[::2], flat[1::2], strict=True))


# Blocks


@mapping("SpaceToDepth DepthToSpace")
def depth_blocks(im: Importer, x: SDVariable, *, block_size: int, data_format: str = "NHWC") -> SDVariable:
    method = im.sd.cnn.space_to_depth if im.node.op == "SpaceToDepth" else im.sd.cnn.depth_to_space
    return method(x, block_size, data_format=data_format)


@mapping("SpaceToBatchND")
def space_to_batch(im: Importer, x: SDVariable, block_shape: Any, padding: SDVariable) -> SDVariable:
    blocks = constants(im, block_shape, "block_shape")
    end = len(blocks) + 1
    x = im.sd.nn.pad(x, [(0, 0), *_pairs(padding), *[(0, 0)] * (x.ndim - end)])
    sizes = sizes_of(im, x)
    counts = [size // block for size, block in zip(sizes[1:end], blocks, strict=True)]
    x = x.reshape(
        [sizes[0], *(size for pair in zip(counts, blocks, strict=True) for size in pair), *sizes[end:]]
    )
    x = im.sd.moveaxis(x, tuple(range(2, 2 * end, 2)), tuple(range(len(blocks))))
    return x.reshape([sizes[0] * math.prod(blocks), *counts, *sizes[end:]])


@mapping("BatchToSpaceND")
def batch_to_space(im: Importer, x: SDVariable, block_shape: Any, crops: SDVariable) -> SDVariable:
    blocks, sizes = constants(im, block_shape, "block_shape"), sizes_of(im, x)
    end, batch = len(blocks) + 1, sizes[0] // math.prod(blocks)
    x = im.sd.moveaxis(
        x.reshape([*blocks, batch, *sizes[1:]]), tuple(range(end - 1)), tuple(range(2, 2 * end, 2))
    )
    full = [size * block for size, block in zip(sizes[1:end], blocks, strict=True)]
    kept = [(before, size - after) for size, (before, after) in zip(full, _pairs(crops), strict=True)]
    begin, stop = zip((0, 0), *kept, strict=True)
    return im.sd.strided_slice(x.reshape([batch, *full, *sizes[end:]]), begin, stop, end_mask=1)


@mapping("SpaceToBatch BatchToSpace")
def square_blocks(im: Importer, x: SDVariable, edges: SDVariable, *, block_size: int) -> SDVariable:
    build = space_to_batch if im.node.op == "SpaceToBatch" else batch_to_space
    return build(im, x, im.sd.identity([block_size] * 2), edges)
