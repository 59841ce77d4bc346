"""Signals in overlapping frames: framing, window functions and the short-time Fourier transform."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.lib.array_utils import normalize_axis_index

from samediff.core.errors import DTypeError, ShapeError, require_count
from samediff.core.types import FLOAT32, FLOATS, DType, TensorType
from samediff.ops.catalogue.fourier import as_pairs, from_pairs, require_pairs
from samediff.ops.catalogue.matrices import check_axis_size, require_axis_size
from samediff.ops.context import Context
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import DTypeAttribute, FloatOperand, Operand, StaticOperand


class CosineWindow(DifferentialFunction, register=False):
    """A window that is a sum of cosines, with the given `weights`."""

    length: StaticOperand
    periodic: bool = True
    dtype: DTypeAttribute = dataclasses.field(default=FLOAT32, kw_only=True)

    weights: ClassVar[tuple[float, ...]]

    def forward(self, length: int) -> Array:
        require_count("length", length, minimum=0)
        if self.dtype not in FLOATS:
            raise DTypeError(f"A window needs a float dtype, not {self.dtype}.")
        return _window(self.weights, length, self.periodic, self.dtype)


class HannWindow(CosineWindow):
    """The vector `0.5 - 0.5 * cos(t)` of `length` points, with `t` from 0 to `2 * pi`.

    A `periodic` window, as for spectra, stops a step before the end. Otherwise it is symmetric, as NumPy's.
    """

    weights = (0.5, -0.5)


class HammingWindow(CosineWindow):
    """The vector `0.54 - 0.46 * cos(t)`, with the points and options of `hann_window`."""

    weights = (0.54, -0.46)


class BlackmanWindow(CosineWindow):
    """The vector `0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)`, with the points and options of `hann_window`."""

    weights = (0.42, -0.5, 0.08)


def _window(weights: tuple[float, ...], length: int, periodic: bool, dtype: DType) -> Array:
    if length <= 1:
        return jnp.ones(length, dtype)
    steps = jnp.arange(length, dtype=jnp.promote_types(dtype, FLOAT32))
    angles = steps * (2 * jnp.pi / (length if periodic else length - 1))
    total = sum(weight * jnp.cos(n * angles) for n, weight in enumerate(weights))
    return jnp.maximum(total, 0).astype(dtype)  # rounding can take an end below 0


class Frame(DifferentialFunction):
    """The stretches of `frame_length` elements of `x` that start every `frame_step` along `axis`.

    That axis becomes two: [frames, frame_length]. Frames that would pass the end are dropped, or with
    `pad_end`, filled with zeros.
    """

    x: Operand
    frame_length: StaticOperand
    frame_step: StaticOperand
    axis: int = -1
    pad_end: bool = False

    rearranges = True
    accumulates = True

    def forward(self, x: Array, frame_length: int, frame_step: int) -> Array:
        _require_framing(frame_length, frame_step)
        axis = normalize_axis_index(self.axis, x.ndim)
        x = jnp.moveaxis(x, axis, -1)
        if self.pad_end:
            last_start = max(x.shape[-1] - 1, 0) // frame_step * frame_step
            x = _padded(x, 0, max(last_start + frame_length - x.shape[-1], 0))
        return jnp.moveaxis(_frames(x, frame_length, frame_step), (-2, -1), (axis, axis + 1))


class ShortTimeTransform(DifferentialFunction, register=False):
    """The settings that `stft` and its inverse share."""

    x: FloatOperand
    frame_length: StaticOperand
    frame_step: StaticOperand
    fft_length: StaticOperand = dataclasses.field(default=None, kw_only=True)
    window: FloatOperand | None = dataclasses.field(default=None, kw_only=True)
    center: bool = dataclasses.field(default=True, kw_only=True)

    accumulates = True


class Stft(ShortTimeTransform):
    """The `rfft` of each `frame` of the real `x` [..., time]: [..., frames, fft_length // 2 + 1, 2].

    Each frame is multiplied by `window` [frame_length], by default a periodic Hann window, and is padded at
    its end to `fft_length`, by default `frame_length`. `center` first adds `frame_length // 2` zeros to both
    ends of `x`, so that frame `i` is centred on `i * frame_step`. The last axis is (re, im).
    """

    def forward(
        self, x: Array, frame_length: int, frame_step: int, fft_length: int | None, window: Array | None
    ) -> Array:
        fft_length, window = _settings(x, frame_length, frame_step, fft_length, window)
        margin = frame_length // 2 if self.center else 0
        frames = _frames(_padded(x, margin, margin), frame_length, frame_step)
        return as_pairs(jnp.fft.rfft(frames * window, fft_length))


class Istft(ShortTimeTransform):
    """The real signal [..., time] whose `stft`, with the same settings, is nearest to `x`.

    `x` is [..., frames, fft_length // 2 + 1, 2]. Give the signal's `length` unless it is a multiple of
    `frame_step` and `frame_length` is even. It is an error if every window is 0 at some sample.
    """

    length: StaticOperand = dataclasses.field(default=None, kw_only=True)

    def output_types(self, x: TensorType, frame_length: Any, step: Any, fft_length: Any, *rest: Any) -> None:
        require_pairs(x)
        size = frame_length if self.fft_length is None else fft_length
        if isinstance(size, int):
            require_axis_size(x, -2, size // 2 + 1, _terms_rule(size))

    def forward(
        self,
        x: Array,
        frame_length: int,
        frame_step: int,
        fft_length: int | None,
        window: Array | None,
        length: int | None,
        *,
        ctx: Context,
    ) -> Array:
        fft_length, window = _settings(x, frame_length, frame_step, fft_length, window)
        if x.ndim < 3 or x.shape[-3] == 0:
            raise ShapeError(
                f"It needs [..., frames, terms, 2] with at least one frame, not {list(x.shape)}."
            )
        terms = check_axis_size(from_pairs(x, ctx), fft_length // 2 + 1, _terms_rule(fft_length), ctx)
        frames = jnp.fft.irfft(terms, fft_length)[..., :frame_length] * window
        signal = _overlap_add(frames, frame_step)
        weight = _overlap_add(jnp.broadcast_to(window**2, frames.shape[-2:]), frame_step)
        margin = frame_length // 2 if self.center else 0
        length = len(weight) - 2 * margin if length is None else length
        require_count("length", length, minimum=0)
        if margin + length > len(weight):
            raise ShapeError(
                f"The frames cover {len(weight) - margin} samples, so length cannot be {length}."
            )
        signal, weight = signal[..., margin : margin + length], weight[margin : margin + length]
        message = (
            "Sample {sample} is lost, because every window is 0 there. "
            "Use center=True, a smaller frame_step or another window, for stft too."
        )
        floor = jnp.square(jnp.finfo(x.dtype).eps * jnp.abs(window).max())
        ctx.check(~(weight <= floor), message, sample=jnp.arange(length))
        return signal / weight


def _terms_rule(fft_length: int) -> str:
    return f"With an fft_length of {fft_length}, each frame must have {fft_length // 2 + 1} terms"


def _require_framing(frame_length: int, frame_step: int) -> None:
    require_count("frame_length", frame_length)
    require_count("frame_step", frame_step)


def _settings(
    x: Array, frame_length: int, frame_step: int, fft_length: int | None, window: Array | None
) -> tuple[int, Array]:
    """The length of the transform and the window, checked and with their defaults."""
    _require_framing(frame_length, frame_step)
    fft_length = frame_length if fft_length is None else fft_length
    require_count("fft_length", fft_length, minimum=frame_length)
    if x.ndim == 0:
        raise ShapeError("A signal needs an axis for time.")
    if window is None:
        window = _window(HannWindow.weights, frame_length, True, x.dtype)
    if window.shape != (frame_length,):
        raise ShapeError(f"The window must have the shape [{frame_length}], not {list(window.shape)}.")
    return fft_length, window


def _padded(x: Array, before: int, after: int) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])


def _frames(x: Array, length: int, step: int) -> Array:
    """The frames [..., frames, length] of the last axis."""
    if x.shape[-1] < length:
        raise ShapeError(f"The signal has {x.shape[-1]} samples, too few for a frame of {length}.")
    starts = jnp.arange(0, x.shape[-1] - length + 1, step)
    return jax.vmap(lambda start: lax.dynamic_slice_in_dim(x, start, length, -1), out_axes=-2)(starts)


def _overlap_add(frames: Array, step: int) -> Array:
    """The signal in which the frames are added up at their places: the transpose of `_frames`."""
    *batch, count, length = frames.shape
    signal = jax.ShapeDtypeStruct((*batch, (count - 1) * step + length), frames.dtype)
    added: Array = jax.linear_transpose(lambda x: _frames(x, length, step), signal)(frames)[0]
    return added
