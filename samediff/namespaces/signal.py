"""The methods of `sd.signal`."""

from samediff.namespaces.binding import Namespace, method
from samediff.ops.catalogue import fourier, frames


class Signal(Namespace):
    """`sd.signal`: Fourier transforms, frames and windows. A complex array has a last axis (re, im)."""

    # Fourier transforms
    fft = method(fourier.Fft)
    ifft = method(fourier.Ifft)
    rfft = method(fourier.Rfft)
    irfft = method(fourier.Irfft)
    fft2 = method(fourier.Fft2)
    ifft2 = method(fourier.Ifft2)
    fftn = method(fourier.Fftn)
    ifftn = method(fourier.Ifftn)

    # Frames
    frame = method(frames.Frame)
    stft = method(frames.Stft)
    istft = method(frames.Istft)

    # Windows
    hann_window = method(frames.HannWindow)
    hamming_window = method(frames.HammingWindow)
    blackman_window = method(frames.BlackmanWindow)
