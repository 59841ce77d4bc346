"""Mappings for Fourier transforms, and for the ways into and out of their complex numbers."""

from typing import Any

from samediff.graph.variable import SDVariable
from samediff.interop.from_tensorflow.sizes import entries
from samediff.interop.from_tensorflow.table import mapping
from samediff.interop.from_tensorflow.values import Complex
from samediff.interop.importer import Importer
from samediff.interop.mappings import Unsupported

_TRANSFORMS = "FFT FFT2D FFT3D IFFT IFFT2D IFFT3D"
_TO_REAL = "IRFFT IRFFT2D IRFFT3D"
TAKE_COMPLEX = frozenset(f"Identity Real Imag Angle ComplexAbs Conj {_TRANSFORMS} {_TO_REAL}".split())


def _pairs(z: Any) -> SDVariable:
    if not isinstance(z, Complex):
        raise Unsupported("its input is not complex")
    return z.pairs


@mapping("Complex")
def from_parts(im: Importer, real: SDVariable, imaginary: SDVariable) -> Complex:
    zeros = im.sd.zeros_like(real + imaginary)  # the parts broadcast
    return Complex(im.sd.stack([real + zeros, imaginary + zeros], -1))


mapping("Real")(lambda im, z: _pairs(z)[..., 0])
mapping("Imag")(lambda im, z: _pairs(z)[..., 1])
mapping("Angle")(lambda im, z: im.sd.math.atan2(_pairs(z)[..., 1], _pairs(z)[..., 0]))
mapping("ComplexAbs")(lambda im, z: _pairs(z).norm2(-1))
mapping("Conj")(lambda im, z: Complex(_pairs(z) * [1, -1]))


@mapping(_TRANSFORMS)
def transform(im: Importer, z: Any) -> Complex:
    kind, _, count = im.node.op.removesuffix("D").partition("FFT")
    method = im.sd.signal.ifftn if kind else im.sd.signal.fftn
    return Complex(method(_pairs(z), axes=tuple(range(-int(count or 1), 0)), pairs=True))


@mapping("RFFT RFFT2D RFFT3D")
def real_transform(im: Importer, x: SDVariable, lengths: SDVariable) -> Complex:
    *others, last = entries(lengths)
    pairs = im.sd.signal.rfft(x, last)
    for axis, length in enumerate(others, -len(others) - 1):
        pairs = im.sd.signal.fft(pairs, length, axis, pairs=True)
    return Complex(pairs)


@mapping(_TO_REAL)
def inverse_real_transform(im: Importer, z: Any, lengths: SDVariable) -> SDVariable:
    pairs, (*others, last) = _pairs(z), entries(lengths)
    for axis, length in enumerate(others, -len(others) - 1):
        pairs = im.sd.signal.ifft(pairs, length, axis)
    return im.sd.signal.irfft(pairs, last)
