"""The geometry that convolution and pooling share: a window that slides over an image."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from jax import Array, lax

from samediff.core.errors import ArgumentError, ShapeError, require_choice, require_count

Pair: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]


class Sweep(NamedTuple):
    """How the window moves along one axis of the image."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        """The distance that the window covers."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        """The number of places of the window, which is the size of the output."""
        return (self.before + self.size + self.after - self.extent) // self.stride + 1

    @property
    def travel(self) -> int:
        """The distance that one element of the window covers, from the first place to the last."""
        return (self.steps - 1) * self.stride + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the image. It is negative if it stops short."""
        return self.travel + self.extent - 1 - self.before - self.size


def sweeps(image: Array, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair = 1) -> list[Sweep]:
    """The sweeps down and across a channels-last image."""
    settings = (as_pair("kernel", kernel), as_pair("stride", stride), as_pair("dilation", dilation))
    result = []
    for axis, values in enumerate(zip(image.shape[1:3], *settings, strict=True)):
        sweep = Sweep(*values, before=0, after=0)
        before, after = _padding(padding, sweep, axis)
        sweep = sweep._replace(before=before, after=after)
        if sweep.steps < 1:
            raise ShapeError(
                f"A window of {sweep.extent} does not fit in an image {('height', 'width')[axis]} of "
                f"{sweep.size}. Use padding='same', or check data_format."
            )
        result.append(sweep)
    return result


def channels_last(x: Array, data_format: str) -> Array:
    """Images as [batch, height, width, channels]."""
    require_choice("data_format", data_format, ("NCHW", "NHWC"))
    if x.ndim != 4:
        raise ShapeError(f"Images must have the four axes {data_format}, but these have {x.ndim}.")
    return x.transpose(0, 2, 3, 1) if data_format == "NCHW" else x


def in_format(x: Array, data_format: str) -> Array:
    """Undo `channels_last`."""
    return x.transpose(0, 3, 1, 2) if data_format == "NCHW" else x


def channel_axis(data_format: str) -> int:
    """Where images of this format have their channels."""
    return 1 if data_format == "NCHW" else 3


def pad_image(image: Array, value: float, *edges: tuple[int, int, int]) -> Array:
    """Pad the axes after the batch by (before, after, between). A negative amount crops."""
    untouched = [(0, 0, 0)] * (image.ndim - 1 - len(edges))
    return lax.pad(image, image.dtype.type(value), [(0, 0, 0), *edges, *untouched])


def shifted_views(padded: Array, axes: Sequence[Sweep]) -> list[Array]:
    """For each place in the window, row by row, that element of every window of a padded image."""
    rows, columns = (
        [slice(start, start + axis.travel, axis.stride) for start in range(0, axis.extent, axis.dilation)]
        for axis in axes
    )
    return [padded[:, row, column] for row in rows for column in columns]


def as_pair(what: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """A setting for the height and the width, given as one integer or as two."""
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ArgumentError(f"{what} must be an integer or a pair of them, not {value!r}.")
    for item in pair:
        require_count(what, item, minimum)
    return pair[0], pair[1]


def _padding(padding: Any, sweep: Sweep, axis: int) -> tuple[int, int]:
    if isinstance(padding, str):
        require_choice("padding", padding.lower(), ("valid", "same"))
        pads = lax.padtype_to_pads([sweep.size], [sweep.extent], [sweep.stride], padding.upper())
        return int(pads[0][0]), int(pads[0][1])
    by_axis = isinstance(padding, tuple) and len(padding) == 2
    return as_pair("padding", padding[axis] if by_axis else padding, minimum=0)
