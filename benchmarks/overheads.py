"""What samediff adds to JAX: in a call, in building a graph, and in importing."""

import functools
import subprocess
import sys
import time

import jax
import numpy as np
from timing import best_seconds, print_header, print_row, repeated

from samediff import SameDiff

CALLS = 5000
CHAIN = 10_000
ROUNDS = 6
IMPORT = "import time, jax.numpy; t = time.perf_counter(); import samediff; print(time.perf_counter() - t)"


def call_microseconds(rounds):
    sd = SameDiff(seed=0)
    x = sd.placeholder("x", (None, 20))
    logits = sd.layers.dense(sd.layers.dense(x, 16, activation="relu"), 3, name="logits")
    params = [jax.numpy.asarray(variable.value) for variable in sd.trainable_variables]
    bare = jax.jit(lambda w1, b1, w2, b2, x: jax.nn.relu(x @ w1 + b1) @ w2 + b2)
    compiled = sd.compile([x], [logits])
    example = np.ones((1, 20), "float32")
    calls = {
        "jax.jit": lambda: np.asarray(bare(*params, example)),
        "sd.compile": lambda: compiled(example)[0],
        "sd.output": lambda: sd.output({"x": example}, "logits")["logits"],
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), calls["jax.jit"](), rtol=1e-3)

    seconds = best_seconds(
        {name: functools.partial(repeated(call), CALLS) for name, call in calls.items()}, rounds
    )
    return {name: total / CALLS * 1e6 for name, total in seconds.items()}


def chain_seconds():
    started = time.perf_counter()
    sd = SameDiff(seed=0)
    y = x = sd.placeholder("x", (None, 8))
    for _ in range(CHAIN // 2):
        y = sd.math.tanh(y * 1.01)
    sd.grad(y, x)
    return time.perf_counter() - started


def report(rounds):
    times = call_microseconds(rounds)
    print_header("Call of a 20-16-3 network", "µs", "against jax.jit")
    for name, micros in times.items():
        print_row(name, f"{micros:.1f}", f"{micros / times['jax.jit']:.2f}x")
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(rounds)]
    print_header("Job", "seconds")
    print_row(f"Build a chain of {CHAIN:,} ops and its gradient graph", f"{chain_seconds():.2f}")
    print_row("Import samediff after JAX", f"{min(imports):.2f}")


if __name__ == "__main__":
    report(ROUNDS)
