"""Wrong gradient rules, planted in a small network. `benchmarks/checkers.py` gives the same ones to peers.

Everything takes the array library as `xp`, so that it runs in JAX and in PyTorch.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from samediff import SameDiff
from samediff.ops import DifferentialFunction, Operand

SIZE = 4


def sigmoid(xp, x):
    return 1 / (1 + xp.exp(-x))


def softmax(xp, x):
    return xp.exp(x) / xp.exp(x).sum(-1)[:, None]


def swish_rule(xp, g, a, b):
    s = sigmoid(xp, a * b)
    return g * (s + a * b * s * (1 - s)), g * a * a * s * (1 - s)


def softmax_rule(xp, g, a, b):
    p = softmax(xp, a + b)
    return (p * (g - (g * p).sum(-1)[:, None]),) * 2


# A forward pass of a matrix `a` and a vector `b`, and its rule, with the gradient of `b` not yet summed.
OPS = {
    "scale": (lambda xp, a, b: a * b, lambda xp, g, a, b: (g * b, g * a)),
    "tanh": (lambda xp, a, b: xp.tanh(a + b), lambda xp, g, a, b: (g * (1 - xp.tanh(a + b) ** 2),) * 2),
    "swish": (lambda xp, a, b: a * sigmoid(xp, a * b), swish_rule),
    "softmax": (lambda xp, a, b: softmax(xp, a + b), softmax_rule),
    "gram": (
        lambda xp, a, b: a @ (a * b),
        lambda xp, g, a, b: (g @ (a * b).T + (a.T @ g) * b, (a.T @ g) * a),
    ),
    "hypot": (
        lambda xp, a, b: xp.sqrt(a * a + b * b),
        lambda xp, g, a, b: (g * a / xp.sqrt(a * a + b * b), g * b / xp.sqrt(a * a + b * b)),
    ),
}
ONE_ELEMENT = 1 + 0.5 * (np.arange(SIZE * SIZE).reshape(SIZE, SIZE) == 6)
# Each slip, with words that its diagnosis must contain.
SLIPS = {
    "sign": "sign is flipped",
    "factor": "2 times",
    "one percent": "1.01 times",
    "one element": "only one element",
    "transpose": "transpose",
    "missing sum": "missing sum",
    "ignored grad": "incoming gradient is ignored",
}


class Rule(NamedTuple):
    """An op whose result is multiplied by `scale`, with a slip in its rule, or with none."""

    op: str
    slip: str | None
    scale: float

    def forward(self, xp, a, b):
        return self.scale * OPS[self.op][0](xp, a, b)

    def gradient(self, xp, g, a, b):
        if self.slip == "ignored grad":
            g = 0 * g + xp.asarray(np.linspace(1, 2, SIZE))  # ones would give softmax a gradient of zero
        for_a, for_b = OPS[self.op][1](xp, self.scale * g, a, b)
        factor = {"sign": -1, "factor": 2, "one percent": 1.01, "one element": xp.asarray(ONE_ELEMENT)}
        for_a = for_a.T if self.slip == "transpose" else for_a * factor.get(self.slip, 1)
        return for_a, for_b[0] if self.slip == "missing sum" else for_b.sum(0)

    def __str__(self):
        return f"{self.op}-{self.slip}-{self.scale:g}"


SCALES = (1, 1e-6, 1e6)
MUTANTS = list(itertools.starmap(Rule, itertools.product(OPS, SLIPS, SCALES)))
RIGHT_RULES = list(itertools.starmap(Rule, itertools.product(OPS, [None], SCALES)))
_rng = np.random.default_rng(0)
WEIGHTS = [_rng.normal(size=shape) for shape in [(SIZE, 3), (3, SIZE), SIZE, SIZE, (SIZE, 2)]]


def network(xp, apply, rule, x, first, gain, b, last):
    """The loss, with `rule` after a hand-written rule that is right. `apply(rule, name, a, b)` runs one."""
    hidden = apply(Rule("swish", None, 1), "bystander", xp.tanh(x @ first), gain)
    return ((apply(rule, "suspect", hidden, b) @ last) * xp.sin(hidden @ last)).sum()


class Planted(DifferentialFunction):
    a: Operand
    b: Operand
    rule: tuple

    def forward(self, a, b):
        return Rule(*self.rule).forward(jnp, a, b)

    def gradient(self, grad, out, a, b):
        return Rule(*self.rule).gradient(jnp, grad, a, b)


def graph(rule):
    sd = SameDiff()
    weights = [sd.var(f"w{n}", value, dtype="float32") for n, value in enumerate(WEIGHTS)]
    loss = network(sd.math, lambda rule, name, a, b: sd.apply(Planted(a, b, rule, name=name)), rule, *weights)
    sd.set_loss_variables(loss)
    return sd
