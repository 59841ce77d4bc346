"""Plain NumPy versions of the recurrent ops, attention and further losses, one example at a time."""

import itertools

import numpy as np
import references as ref
from scipy import special
from scipy.special import expit

ACTIVATIONS = {
    "sigmoid": expit,
    "tanh": np.tanh,
    "identity": lambda x: x,
    "softsign": lambda x: x / (1 + abs(x)),
    "softplus": lambda x: np.logaddexp(0, x),
}


def over_time(step, x, weights, states, n, lengths, direction="forward", merge="concat", time_major=False):
    """Run `step(example, x, *states, *weights)`, which gives the output and the new states."""
    if time_major:
        sequence, *states = over_time(step, x.swapaxes(0, 1), weights, states, n, lengths, direction, merge)
        return sequence.swapaxes(0, 1), *states
    if direction == "bidirectional":
        runs = []
        for side, way in enumerate(["forward", "backward"]):
            parts = [[None if a is None else a[side] for a in arrays] for arrays in (weights, states)]
            runs.append(over_time(step, x, *parts, n, lengths, way))
        sequences, *states = zip(*runs, strict=True)
        return sum(sequences) if merge == "sum" else np.concatenate(sequences, -1), *map(np.stack, states)
    sequence = np.zeros((*x.shape[:2], n))
    states = np.array([np.zeros((len(x), n)) if state is None else state for state in states])
    weights = [0 if part is None else part for part in weights]
    for example in range(len(x)):
        times = range(x.shape[1] if lengths is None else lengths[example])
        for t in reversed(times) if direction == "backward" else times:
            sequence[example, t], *new = step(example, x[example, t], *states[:, example], *weights)
            states[:, example] = new
    return sequence, *states


def lstm_update(i, f, g, o, c, peepholes, cell_clip, gate=expit, cell=np.tanh, output=np.tanh):
    to_i, to_f, to_o = np.split(peepholes, 3) if np.ndim(peepholes) else (0, 0, 0)
    c = np.clip(gate(f + to_f * c) * c + gate(i + to_i * c) * cell(g), -cell_clip, cell_clip)
    return gate(o + to_o * c) * output(c), c


def lstm_layer(x, w, r, bias=None, h=None, c=None, lengths=None, peepholes=None, cell_clip=np.inf, **options):
    names = [key for key in options if key.endswith("_activation")]
    functions = {key.removesuffix("_activation"): ACTIVATIONS[options.pop(key)] for key in names}

    def step(_, x, h, c, w, r, bias, peepholes):
        h, c = lstm_update(*np.split(x @ w + h @ r + bias, 4), c, peepholes, cell_clip, **functions)
        return h, h, c

    return over_time(step, x, (w, r, bias, peepholes), (h, c), r.shape[-2], lengths, **options)


def lstm_cell(x, h, c, weights, bias=0, peepholes=0, forget_bias=0, cell_clip=np.inf):
    i, g, f, o = np.split(np.hstack([x, h]) @ weights + bias, 4, -1)
    return lstm_update(i, f + forget_bias, g, o, c, peepholes, cell_clip)


def lstm_block(x, weights, bias=None, h=None, c=None, lengths=None, peepholes=None, **options):
    settings = {key: options.pop(key) for key in ("forget_bias", "cell_clip") if key in options}

    def step(_, *arrays):
        h, c = lstm_cell(*arrays, **settings)
        return h, h, c

    return over_time(step, x, (weights, bias, peepholes), (h, c), weights.shape[-1] // 4, lengths, **options)


def gru(x, w, r, bias=None, h=None, lengths=None, recurrent_bias=None, reset_after=True, **options):
    def step(_, x, h, w, r, bias, recurrent_bias):
        new, old = np.split(x @ w + bias, 3), np.split(h @ r + recurrent_bias, 3)
        reset, update = expit(new[0] + old[0]), expit(new[1] + old[1])
        kept = reset * old[2] if reset_after else np.split((reset * h) @ r + recurrent_bias, 3)[2]
        return [update * h + (1 - update) * np.tanh(new[2] + kept)] * 2

    return over_time(step, x, (w, r, bias, recurrent_bias), (h,), r.shape[-2], lengths, **options)


def gru_cell(x, h, gate_weights, candidate_weights, gate_bias=0, candidate_bias=0):
    reset, update = np.hsplit(expit(np.hstack([x, h]) @ gate_weights + gate_bias), 2)
    return update * h + (1 - update) * np.tanh(np.hstack([x, reset * h]) @ candidate_weights + candidate_bias)


def sru_cell(x, c, weights, bias=0):
    z, *scores = np.split(x @ weights, 3, -1)
    forget, reset = np.split(expit(np.hstack(scores) + bias), 2, -1)
    c = forget * c + (1 - forget) * z
    return reset * np.tanh(c) + (1 - reset) * x, c


def sru(x, weights, bias=None, c=None, lengths=None, mask=None, **options):
    def step(example, x, c, weights, bias, mask):
        return sru_cell(x * mask[example] if np.ndim(mask) else x, c, weights.T, bias)

    return over_time(step, x, (weights, bias, mask), (c,), x.shape[-1], lengths, **options)


def grouped_attention(q, k, v, *mask, **options):
    shared = np.arange(q.shape[2]) * k.shape[2] // q.shape[2]
    return ref.attention(q, k[:, :, shared], v[:, :, shared], *mask, **options)


def multi_head_attention(q, k, v, wq, wk, wv, wo, mask=True, bq=0, bv=0, bo=0, *, heads, **options):
    shared = heads * wk.shape[1] // wq.shape[1]
    parts = ((q @ wq + bq, heads), (k @ wk, shared), (v @ wv + bv, shared))
    out = grouped_attention(*(np.stack(np.split(x, n, -1), 2) for x, n in parts), mask, **options)
    return np.concatenate(out.transpose(2, 0, 1, 3), -1) @ wo + bo


def rotary_embedding(x, positions=None, base=10000.0, interleaved=False):
    half = x.shape[-1] // 2
    real, imaginary = (
        (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :half], np.s_[..., half:])
    )
    positions = np.arange(x.shape[1]) if positions is None else positions
    turn = np.exp(1j * positions[..., None, None] / base ** (np.arange(half) / half))
    turned, out = (x[real] + 1j * x[imaginary]) * turn, np.empty(x.shape)
    out[real], out[imaginary] = turned.real, turned.imag
    return out


def rms_norm(x, gain=1, axis=-1, epsilon=1e-5):
    return gain * x / np.sqrt((x**2).mean(axis, keepdims=True) + epsilon)


def group_norm(x, gain=1, bias=0, groups=None, axis=1, epsilon=1e-5):
    parts = np.split(np.moveaxis(x, axis, -1), groups or x.shape[axis], -1)
    out = np.concatenate([ref.layer_norm(part, 1, 0, tuple(range(1, x.ndim)), epsilon) for part in parts], -1)
    return np.moveaxis(out * gain + bias, -1, axis)


def cosine_distance(labels, predictions, axis=-1):
    labels, predictions = (x / np.linalg.norm(x, axis=axis, keepdims=True) for x in (labels, predictions))
    return 1 - (labels * predictions).sum(axis, keepdims=True)


def log_poisson(labels, predictions, full=False):
    stirling = np.log(np.sqrt(2 * np.pi * labels) * (labels / np.e) ** labels)
    return np.exp(predictions) - labels * predictions + full * (labels > 1) * stirling


def pairwise_squared_error(labels, predictions):
    pairs = (itertools.combinations(errors.ravel(), 2) for errors in predictions - labels)
    return np.array([np.mean([(a - b) ** 2 for a, b in example]) for example in pairs])


def weighted_cross_entropy(labels, logits, pos_weight):
    return -np.multiply(pos_weight, labels) * np.log(expit(logits)) - (1 - labels) * np.log(expit(-logits))


def kl_divergence(labels, logits):
    return special.rel_entr(labels, special.softmax(logits, -1)).sum(-1)


def ctc_loss(labels, logits, label_lengths, logit_lengths, *weights, blank=0, **options):
    """Adds up every path that spells the labels."""
    classes = logits.shape[-1]

    def term(label, probabilities, length, steps):
        paths = itertools.product(range(classes), repeat=steps)
        spelling = (
            path
            for path in paths
            if [c for c, _ in itertools.groupby(path) if c != blank % classes] == list(label[:length])
        )
        return -np.log(sum(probabilities[range(steps), list(path)].prod() for path in spelling))

    terms = np.array(list(map(term, labels, special.softmax(logits, -1), label_lengths, logit_lengths)))
    return ref.loss(lambda *_: terms)(labels, logits, *weights, **options)
