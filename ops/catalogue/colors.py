"""Colour spaces and colour adjustments, for arrays with the channels last."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samediff.core.errors import DTypeError, ShapeError
from samediff.core.types import FLOATS, INT32, TensorType
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import FloatOperand, Operand, promoted_dtype

_LUMA = (0.299, 0.587, 0.114)
# For each sixth of the colour wheel, starting at red: the largest, the middle and the smallest channel.
_SECTORS = ((0, 1, 2), (1, 0, 2), (1, 2, 0), (2, 1, 0), (2, 0, 1), (0, 2, 1))


class ColorOp(DifferentialFunction, register=False):
    """An op from colours [..., 3] to colours."""

    x: FloatOperand

    accumulates = True

    def output_types(self, x: TensorType, *others: TensorType) -> TensorType | None:
        if x.shape[-1:] != (None,):
            return None
        # An unknown number of channels must be 3, which no trial size is.
        dtype = promoted_dtype(self.input_kinds, [value.dtype for value in (x, *others)])
        return TensorType((*x.shape[:-1], 3), x.dtype if dtype is None else dtype)


class LinearColorMap(ColorOp, register=False):
    """A change of colour space in which `matrix` has a row for each new channel."""

    matrix: ClassVar[tuple[tuple[float, float, float], ...]]

    def forward(self, x: Array) -> Array:
        _require_three_channels(x)
        return x @ np.array(self.matrix, x.dtype).T


class RgbToYiq(LinearColorMap):
    """RGB colours [..., 3] as NTSC's YIQ. Integers give float32 on the same scale."""

    # TensorFlow's numbers, in which one is rounded to four places.
    matrix = _LUMA, (0.59590059, -0.27455667, -0.32134392), (0.2115, -0.52273617, 0.31119955)


class YiqToRgb(LinearColorMap):
    """YIQ colours [..., 3] as RGB: the inverse of `rgb_to_yiq` to four places. The result is not clipped."""

    matrix = (1, 0.95598634, 0.6208248), (1, -0.27201283, -0.64720424), (1, -1.10674021, 1.70423049)


class RgbToYuv(LinearColorMap):
    """RGB colours [..., 3] as YUV, with U and V centred on 0. Integers give float32 on the same scale."""

    matrix = _LUMA, (-0.14714119, -0.28886916, 0.43601035), (0.61497538, -0.51496512, -0.10001026)


class YuvToRgb(LinearColorMap):
    """YUV colours [..., 3] as RGB: the inverse of `rgb_to_yuv`. The result is not clipped."""

    matrix = (1, 0, 1.13988303), (1, -0.394642334, -0.58062185), (1, 2.03206185, 0)


class _Wheel(NamedTuple):
    """Colours by their `sector` of the wheel, in which each channel is linear in the other three fields.

    `progress` runs from 0 to `high - low` across a sector. Where two sectors meet, everything is taken from
    one of them. Mixing their slopes, as `max` and `min` would, gives a smooth function a wrong gradient.
    """

    sector: Array
    high: Array
    low: Array
    progress: Array

    @classmethod
    def from_rgb(cls, x: Array) -> "_Wheel":
        _require_three_channels(x)
        orders = [[x[..., channel] for channel in order] for order in _SECTORS]
        fits = [(high >= middle) & (middle >= low) for high, middle, low in orders]
        sector = jnp.select(fits[:5], list(range(5)), 5).astype(INT32)
        high, middle, low = (lax.select_n(sector, *choices) for choices in zip(*orders, strict=True))
        return cls(sector, high, low, jnp.where(sector % 2 == 0, middle - low, high - middle))

    def to_rgb(self) -> Array:
        sector = self.sector.astype(INT32) % 6
        middle = jnp.where(sector % 2 == 0, self.low + self.progress, self.high - self.progress)
        ranked = self.high, middle, self.low
        choices = [[ranked[order.index(channel)] for order in _SECTORS] for channel in range(3)]
        return jnp.stack([lax.select_n(sector, *by_sector) for by_sector in choices], -1)


class RgbToHsv(ColorOp):
    """RGB colours [..., 3] as hue, saturation and value.

    Hue and saturation are from 0 to 1, and the value is the largest channel, on the scale of `x`. A grey has
    hue 0 and saturation 0, both with slope 0. Channels that tie as the largest or the smallest share the
    gradients of the saturation and the value equally.
    """

    def forward(self, x: Array) -> Array:
        wheel = _Wheel.from_rgb(x)
        hue = (wheel.sector + _ratio(wheel.progress, wheel.high - wheel.low)) / 6
        value = x.max(-1)
        return jnp.stack([hue, _ratio(value - x.min(-1), value), value], -1)


class HsvToRgb(ColorOp):
    """Float colours [..., 3] of hue, saturation and value as RGB: the inverse of `rgb_to_hsv`.

    The hue is in turns, so it wraps around at 1. At a multiple of 1/6, its slope is that of larger hues.
    """

    x: Operand

    def forward(self, x: Array) -> Array:
        if x.dtype not in FLOATS:
            raise DTypeError(f"Hue and saturation run from 0 to 1, so they cannot be {x.dtype}. Give floats.")
        _require_three_channels(x)
        hue, saturation, value = jnp.unstack(x, axis=-1)
        sector, share = _sixths(hue)
        chroma = saturation * value
        return _Wheel(sector, value, value - chroma, share * chroma).to_rgb()


class AdjustHue(ColorOp):
    """Turn the hue of RGB colours [..., 3] by `delta` turns: a number, or one for each image of a batch.

    Greys stay as they are. Where channels tie, before or after, the slope is that of one side of the tie.
    Integers give float32 on the same scale.
    """

    delta: FloatOperand

    def forward(self, x: Array, delta: Array) -> Array:
        sector, high, low, progress = _Wheel.from_rgb(x)
        steps, share = _sixths(jnp.broadcast_to(_per_image(delta, x, "delta"), x.shape)[..., 0])
        chroma = high - low
        progress += share * chroma
        carries = progress > chroma
        return _Wheel(sector + steps + carries, high, low, progress - carries * chroma).to_rgb()


class AdjustSaturation(ColorOp):
    """Multiply the saturation of RGB colours [..., 3] by `factor`: a number, or one for each image.

    The new saturation is clipped to the range from 0 to 1, with slope 1 at a bound. Channels that tie as the
    largest or the smallest, as in a grey, share the gradient equally. Integers give float32 on the same
    scale.
    """

    factor: FloatOperand

    def forward(self, x: Array, factor: Array) -> Array:
        _require_three_channels(x)
        value = x.max(-1, keepdims=True)
        chroma = value - x.min(-1, keepdims=True)
        factor, room = (jnp.where(v < 0, 0, v) for v in (_per_image(factor, x, "factor"), value))
        # Nothing is divided unless it is clipped, so a grey has the slope that its neighbours have.
        clipped = factor * chroma > room
        return value - (value - x) * jnp.where(clipped, room / jnp.where(clipped, chroma, 1), factor)


class AdjustContrast(DifferentialFunction):
    """`(x - mean) * factor + mean`, with a mean for each channel of images [..., height, width, channels].

    `factor` is a number, or one for each image. The result is not clipped. Integers give float32 on the same
    scale.
    """

    x: FloatOperand
    factor: FloatOperand

    accumulates = True

    def forward(self, x: Array, factor: Array) -> Array:
        if x.ndim < 3:
            raise ShapeError(
                f"Images must have the axes [..., height, width, channels], but these have {x.ndim}."
            )
        mean = x.mean((-3, -2), keepdims=True)
        return (x - mean) * _per_image(factor, x, "factor") + mean


def _require_three_channels(x: Array) -> None:
    if x.shape[-1:] != (3,):
        raise ShapeError("Colours must have their 3 channels on the last axis.")


def _per_image(amount: Array, x: Array, what: str) -> Array:
    """A number, or one for each image, shaped to broadcast against `x`."""
    if amount.shape not in ((), x.shape[:-3]):
        raise ShapeError(
            f"{what} must be a number, or have the shape {list(x.shape[:-3])}: one for each image."
        )
    return amount.reshape(*amount.shape, *[1] * (x.ndim - amount.ndim))


def _sixths(turns: Array) -> tuple[Array, Array]:
    """The sector that this many turns end in, and the share of it that they cover."""
    whole = jnp.floor(6 * turns)
    return whole % 6, 6 * turns - whole


def _ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, or 0 with slope 0 where `whole` is not positive."""
    return jnp.where(whole <= 0, 0, part / jnp.where(whole <= 0, 1, whole))
