"""Cases for the signal ops."""

import numpy as np
import scipy.signal

from cases.support import case, integers, normal, variant


def joined(x):
    return x[..., 0] + 1j * x[..., 1]


def parted(z):
    return np.stack([z.real, z.imag], -1)


def transform(function, takes_pairs=False):
    def reference(x, pairs=takes_pairs, **options):
        if "shape" in options:
            options["s"] = options.pop("shape")
        return parted(function(joined(x) if pairs else x, **options))

    return reference


def irfft(x, **options):
    return np.fft.irfft(joined(x), **options)


def frame(x, frame_length, frame_step):
    starts = range(0, x.shape[-1] - frame_length + 1, frame_step)
    return np.stack([x[..., start : start + frame_length] for start in starts], -2)


def stft(x, frame_length, frame_step, fft_length=None, window=None, center=True):
    window = scipy.signal.get_window("hann", frame_length) if window is None else window
    x = np.pad(x, [(0, 0), (center * (frame_length // 2),) * 2])
    return parted(np.fft.rfft(frame(x, frame_length, frame_step) * window, fft_length))


def istft(x, frame_length, frame_step):
    overlap = frame_length - frame_step
    # SciPy's spectra are divided by the sum of the window.
    return scipy.signal.istft(joined(x).mT / (frame_length / 2), nperseg=frame_length, noverlap=overlap)[1]


def window(kind):
    return lambda length, periodic=True, dtype=None: scipy.signal.get_window(kind, length, periodic)


CASES = [
    case("fft", transform(np.fft.fft), normal(2, 5)),
    variant("fft", transform(np.fft.fft), normal(3, 2, 2), n=4, axis=-2, pairs=True, norm="ortho"),
    variant("fft", transform(np.fft.fft), normal(0, 3)),
    case("ifft", transform(np.fft.ifft, True), normal(2, 5, 2), n=4),
    variant("ifft", transform(np.fft.ifft), normal(3, 2), pairs=False, norm="forward"),
    case("fft2", transform(np.fft.fft2), normal(2, 3, 4)),
    case("ifft2", transform(np.fft.ifft2, True), normal(3, 4, 2), shape=(4, 3)),
    case("fftn", transform(np.fft.fftn), normal(2, 1, 2, 3)),
    case("ifftn", transform(np.fft.ifftn, True), normal(3, 2, 3, 2), shape=(2, 4), axes=(2, 0)),
    case("rfft", transform(np.fft.rfft), normal(2, 6)),
    variant("rfft", transform(np.fft.rfft), normal(4, 2), n=5, axis=0, norm="ortho"),
    case("irfft", irfft, normal(2, 4, 2)),
    variant("irfft", irfft, normal(4, 2, 2), n=5, axis=0, norm="forward"),
    case("frame", frame, normal(2, 9), frame_length=4, frame_step=2),
    variant(
        "frame",
        lambda x, **_: frame(np.pad(x.T, [(0, 0), (0, 2)]), 3, 2).transpose(1, 2, 0),
        integers(1, 9, 5, 2),
        frame_length=3,
        frame_step=2,
        axis=0,
        pad_end=True,
    ),
    case("stft", stft, normal(2, 9), frame_length=4, frame_step=2),
    variant(
        "stft", stft, normal(1, 9), frame_length=3, frame_step=2, fft_length=4, window=normal(3), center=False
    ),
    case("istft", istft, normal(2, 4, 4, 2), frame_length=6, frame_step=2),
    case("hann_window", window("hann"), length=6, dtype="float64"),
    variant("hann_window", window("hann"), length=1),
    case("hamming_window", window("hamming"), length=5, periodic=False, dtype="float64"),
    case("blackman_window", window("blackman"), length=7, dtype="float64"),
]
