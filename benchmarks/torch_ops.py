"""PyTorch code for the ops of the sweep that take more than one of its calls."""

import torch
from torch import Tensor
from torch.nn import functional


def oihw(weights: Tensor) -> Tensor:
    """Convolution weights in PyTorch's order of axes."""
    return weights.permute(3, 2, 0, 1)


def attention(*qkv: Tensor) -> Tensor:
    heads_first = [x.transpose(1, 2) for x in qkv]
    return functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)


# These two are the kernels of `nn.LSTM` and `nn.GRU`, which take the weights as arguments.
_ONE_LAYER = {
    "has_biases": True,
    "num_layers": 1,
    "dropout": 0.0,
    "bidirectional": False,
    "batch_first": True,
}


def lstm(x: Tensor, input_weights: Tensor, recurrent_weights: Tensor, bias: Tensor) -> Tensor:
    zeros = torch.zeros(1, len(x), len(recurrent_weights))
    params = [input_weights.T.contiguous(), recurrent_weights.T.contiguous(), bias, torch.zeros_like(bias)]
    return torch.lstm(x, (zeros, zeros), params, train=x.requires_grad, **_ONE_LAYER)[0]


def gru(x: Tensor, input_weights: Tensor, recurrent_weights: Tensor, *biases: Tensor) -> Tensor:
    zeros = torch.zeros(1, len(x), len(recurrent_weights))
    params = [input_weights.T, recurrent_weights.T, *biases]
    return torch.gru(x, zeros, params, train=x.requires_grad, **_ONE_LAYER)[0]


def ctc_loss(labels: Tensor, logits: Tensor, label_lengths: Tensor, logit_lengths: Tensor) -> Tensor:
    time_first = logits.log_softmax(-1).transpose(0, 1)
    return functional.ctc_loss(time_first, labels, logit_lengths, label_lengths, reduction="none").mean()


def resize(x: Tensor) -> Tensor:
    """NHWC images at one and a half times their size."""
    return functional.interpolate(x.permute(0, 3, 1, 2), scale_factor=1.5, mode="bilinear").permute(
        0, 2, 3, 1
    )


def crop_and_resize(x: Tensor, boxes: Tensor, size: int) -> Tensor:
    """One box from each NHWC image."""
    top, left, bottom, right = (2 * boxes - 1).T[..., None, None]
    shares = torch.linspace(0, 1, size)
    grid = torch.broadcast_tensors(left + (right - left) * shares, top + (bottom - top) * shares[:, None])
    crops = functional.grid_sample(x.permute(0, 3, 1, 2), torch.stack(grid, -1), align_corners=True)
    return crops.permute(0, 2, 3, 1)


def rgb_to_hsv(x: Tensor) -> Tensor:
    red, green, blue = x.unbind(-1)
    value = x.amax(-1)
    chroma = value - x.amin(-1)
    others = torch.where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    hue = torch.where(value == red, green - blue, others) / (6 * chroma) % 1
    return torch.stack([hue, chroma / value, value], -1)


def scan(items: Tensor, weights: Tensor) -> Tensor:
    states = [torch.zeros_like(items[0])]
    for item in items:
        states.append(torch.tanh(states[-1] @ weights + item))
    return torch.stack(states[1:])


def while_loop(x: Tensor, weights: Tensor, trips: Tensor) -> Tensor:
    for _ in range(trips):
        x = torch.tanh(x @ weights)
    return x


# A factorisation is unique only up to signs. These choose the ones that samediff documents.


def qr(x: Tensor) -> tuple[Tensor, ...]:
    q, r = torch.linalg.qr(x)
    signs = r.detach().diagonal().sign()
    return q * signs, r * signs[:, None]


def svd(x: Tensor) -> tuple[Tensor, ...]:
    u, s, vh = torch.linalg.svd(x, full_matrices=False)
    signs = _signs_of_largest(u.detach())
    return u * signs, s, vh * signs.T


def eigh(x: Tensor) -> tuple[Tensor, ...]:
    values, vectors = torch.linalg.eigh(x)
    return values, vectors * _signs_of_largest(vectors.detach())


def _signs_of_largest(columns: Tensor) -> Tensor:
    sizes = columns.abs()
    first = (sizes >= 0.999 * sizes.amax(0)).byte().argmax(0, keepdim=True)
    return columns.gather(0, first).sign()


def stft(x: Tensor, frame_length: int, frame_step: int) -> Tensor:
    window = torch.hann_window(frame_length)
    spectra = torch.stft(x, frame_length, frame_step, window=window, pad_mode="constant", return_complex=True)
    return torch.view_as_real(spectra.mT)
