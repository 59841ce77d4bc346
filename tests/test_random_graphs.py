"""Graphs that Hypothesis puts together, against the same steps in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import conv2d, layer_norm, max_pooling2d, slope
from scipy import special

from samediff import SameDiff

WIDTHS = [4, 64, 100]


def images(x):
    side = round(x.shape[1] ** 0.5)
    return x.reshape(-1, 1, side, side)


def pooled(sd, a, b, w):
    features = sd.cnn.conv2d(
        images(a), w[:2, :8].reshape(-1)[:8].reshape(1, 2, 1, 4), w[0, :4], padding="same"
    )
    return sd.cnn.max_pooling2d(sd.nn.relu(features), 2).flatten_from(1)


def pooled_reference(a, b, w):
    features = conv2d(images(a), w[:2, :8].reshape(-1)[:8].reshape(1, 2, 1, 4), w[0, :4], padding="same")
    return max_pooling2d(np.maximum(features, 0), 2).reshape(a.shape)


def running(a, b, w):
    states = [w[0]]
    for row in a:
        states.append(np.tanh(states[-1] @ w + row))
    return np.array(states[1:])


def halved(a, b, w):
    while (a * a).mean() > 0.3:
        a = a / 2 + np.sin(b) / 10
    return a


# Each step takes two arrays [batch, width] and weights [width, width], and gives an array [batch, width].
STEPS = {
    "add": (lambda sd, a, b, w: a + b, lambda a, b, w: a + b),
    "gate": (lambda sd, a, b, w: a * sd.nn.sigmoid(b), lambda a, b, w: a * special.expit(b)),
    "dense": (lambda sd, a, b, w: sd.nn.linear(a, w, w[1]), lambda a, b, w: a @ w + w[1]),
    "gram": (
        lambda sd, a, b, w: sd.einsum("bi,ci,cj->bj", a, sd.math.tanh(b), w[0] * b) / sd.shape(a)[0],
        lambda a, b, w: a @ np.tanh(b).T @ (w[0] * b) / len(a),
    ),
    "centre": (lambda sd, a, b, w: a - b.mean(0), lambda a, b, w: a - b.mean(0)),
    "sum of a product": (
        lambda sd, a, b, w: a + (b @ np.ones(w.shape)).sum() / 4096,
        lambda a, b, w: a + (b @ np.ones(w.shape)).sum() / 4096,
    ),
    "where": (
        lambda sd, a, b, w: sd.where(b > 0.1, sd.math.log(b.T + 1).T, a),
        lambda a, b, w: np.where(b > 0.1, np.log(abs(b) + 1), a),
    ),
    "log of softmax": (
        lambda sd, a, b, w: sd.math.log(sd.nn.softmax(a, 0)) + b,
        lambda a, b, w: special.log_softmax(a, 0) + b,
    ),
    "log of sigmoid": (
        lambda sd, a, b, w: sd.math.log(sd.nn.sigmoid(a)),
        lambda a, b, w: special.log_expit(a),
    ),
    "norm": (lambda sd, a, b, w: sd.nn.layer_norm(a + b, w[0]), lambda a, b, w: layer_norm(a + b, w[0])),
    "sort": (lambda sd, a, b, w: sd.sort(a + w[2], axis=0), lambda a, b, w: np.sort(a + w[2], 0)),
    "shuffle": (
        lambda sd, a, b, w: sd.concat([a, b])[1::2].T.reshape(sd.shape(a)),
        lambda a, b, w: np.concatenate([a, b])[1::2].T.reshape(a.shape),
    ),
    "mask": (lambda sd, a, b, w: a + b[a > 0.2].sum() / 500, lambda a, b, w: a + b[a > 0.2].sum() / 500),
    "pool": (pooled, pooled_reference),
    "branch": (
        lambda sd, a, b, w: sd.if_cond(b[0, 1] > 0.05, lambda: a @ w, lambda: a * sd.math.cos(b)),
        lambda a, b, w: a @ w if b[0, 1] > 0.05 else a * np.cos(b),
    ),
    "scan": (lambda sd, a, b, w: sd.scan(lambda s, x: (sd.math.tanh(s @ w + x),) * 2, w[0], a)[1], running),
    "loop": (
        lambda sd, a, b, w: sd.while_loop(
            lambda v: (v * v).mean() > 0.3, lambda v: v / 2 + sd.math.sin(b) / 10, (a,), max_iterations=40
        )[0],
        halved,
    ),
}
programs = st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 9)), min_size=2, max_size=6)


def run(program, step, x):
    values = [x]
    for name, other in program:
        values.append(step(name, values[-1], values[other % len(values)]))
    return values[-1]


def check(program, width, batches):
    def reference(x, w):
        return run(program, lambda name, a, b: STEPS[name][1](a, b, w), x)

    rng, sd = np.random.default_rng(0), SameDiff()
    x, w = (
        sd.placeholder("x", (None, width), "float64"),
        sd.var("w", rng.normal(size=(width, width)) / width**0.5),
    )
    y = run(program, lambda name, a, b: STEPS[name][0](sd, a, b, w), x)
    sd.set_loss_variables(sd.math.sin(y).sum() + w[0, 0])
    for batch, sd.allow_helpers in zip(batches, (True, False), strict=True):
        array = rng.normal(size=(batch, width))
        np.testing.assert_allclose(y.eval({"x": array}), reference(array, w.value), rtol=1e-8, atol=1e-10)
        grads = np.concatenate(list(sd.calculate_gradients({"x": array}, x, w).values()))
        direction = rng.normal(size=grads.shape)

        def loss(both, batch=batch):
            return np.sin(reference(both[:batch], both[batch:])).sum() + both[batch, 0]

        expected = slope(loss, np.concatenate([array, w.value]), direction, step=1e-8)
        assert (grads * direction).sum() == pytest.approx(expected, rel=1e-5, abs=1e-3)


arguments = given(programs, st.sampled_from(WIDTHS), st.tuples(*[st.sampled_from([1, 3, 64, 97])] * 2))


@pytest.mark.slow
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@arguments
def test_some_random_graphs(program, width, batches):
    check(program, width, batches)


@pytest.mark.elastic
@pytest.mark.slow
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@arguments
def test_many_random_graphs(program, width, batches):
    check(program, width, batches)
