"""Compares gradient checkers: the planted faults that they catch, and their speed."""

import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
import torch
from timing import print_header, print_row

from samediff import SameDiff
from samediff.autograd import check_gradients

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import mutants

SMALL, LARGE = ((64, 83, 50, 10), 8), ((784, 768, 512, 10), 32)  # layer sizes, and the batch size
ROUNDS = 3


def torch_accepts(rule):
    def apply(rule, name, a, b):
        class Function(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a, b):
                ctx.save_for_backward(a, b)
                return rule.forward(torch, a, b)

            @staticmethod
            def backward(ctx, grad):
                return rule.gradient(torch, grad, *ctx.saved_tensors)

        return Function.apply(a, b)

    weights = [torch.tensor(value, requires_grad=True) for value in mutants.WEIGHTS]
    return torch.autograd.gradcheck(
        lambda *w: mutants.network(torch, apply, rule, *w), weights, raise_exception=False
    )


def jax_accepts(rule):
    def apply(rule, name, a, b):
        function = jax.custom_vjp(lambda a, b: rule.forward(jnp, a, b))
        function.defvjp(lambda a, b: (function(a, b), (a, b)), lambda saved, g: rule.gradient(jnp, g, *saved))
        return function(a, b)

    with jax.enable_x64(True):
        try:
            weights = tuple(map(jnp.asarray, mutants.WEIGHTS))
            jax.test_util.check_grads(lambda *w: mutants.network(jnp, apply, rule, *w), weights, 1, ["rev"])
        except AssertionError:
            return False
    return True


def count_faults():
    wrong, right = mutants.MUTANTS, mutants.RIGHT_RULES
    reports = {rule: check_gradients(mutants.graph(rule), raise_on_failure=False) for rule in wrong + right}
    pinned = sum(reports[rule].faulty_ops == ["suspect"] for rule in wrong)
    print_header(
        "Checker", f"caught, of {len(wrong)}", "pinned on the op", f"right rules blamed, of {len(right)}"
    )
    for name, accepts, placed in [
        ("check_gradients", reports.get, str(pinned)),
        ("torch.autograd.gradcheck", torch_accepts, "-"),
        ("jax.test_util.check_grads", jax_accepts, "-"),
    ]:
        caught, blamed = (sum(not accepts(rule) for rule in rules) for rules in (wrong, right))
        print_row(name, str(caught), placed, str(blamed))


def seconds_for(job):
    """Time one check of a tanh network's parameters, in a process that has compiled nothing for it."""
    sizes, batch = LARGE if job == "large" else SMALL
    x, y = np.random.default_rng(0).normal(size=(batch, sizes[0])), np.arange(batch) % sizes[-1]
    sd = SameDiff(seed=0)
    hidden = sd.placeholder("x", (None, sizes[0]))
    for units in sizes[1:-1]:
        hidden = sd.layers.dense(hidden, units, activation="tanh")
    sd.loss.sparse_softmax_cross_entropy(
        sd.placeholder("y", (None,), "int32"), sd.layers.dense(hidden, sizes[-1])
    )
    weights = [torch.tensor(v.value, dtype=torch.float64, requires_grad=True) for v in sd.trainable_variables]
    inputs, labels = torch.tensor(x), torch.tensor(y)

    def torch_loss(w1, b1, w2, b2, w3, b3):
        return torch.nn.functional.cross_entropy(
            ((inputs @ w1 + b1).tanh() @ w2 + b2).tanh() @ w3 + b3, labels
        )

    started = time.perf_counter()
    if job == "torch":
        torch.autograd.gradcheck(torch_loss, weights)
    else:
        method = "auto" if job == "large" else "elements"
        check_gradients(sd, {"x": x, "y": y}, *sd.trainable_variables, method=method)
    return time.perf_counter() - started


def time_checks():
    jobs = {
        "small": "check_gradients, each of 10,105 parameters",
        "torch": "torch.autograd.gradcheck, the same",
        "large": "check_gradients, 1,001,738 parameters",
    }
    rounds = [
        [float(subprocess.check_output([sys.executable, __file__, job])) for job in jobs]
        for _ in range(ROUNDS)
    ]
    print_header("Check", "seconds")
    for title, seconds in zip(jobs.values(), np.min(rounds, axis=0), strict=True):
        print_row(title, f"{seconds:.2f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(seconds_for(sys.argv[1]))
    else:
        time_checks()
        count_faults()
