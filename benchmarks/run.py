"""Times `fit` beside hand-written JAX and PyTorch, then the overheads. Run nothing else meanwhile."""

import argparse
import os
import statistics

import jax
import numpy as np
import overheads
import torch
from timing import best_seconds, print_header, print_row
from workloads import PEERS, WORKLOADS, SameDiffModel

CHECKED_STEPS = 4


def step_milliseconds(workload, peers, rounds):
    data = workload.data()
    ours = SameDiffModel(workload, *data)
    models = {"samediff": ours} | {name: PEERS[name](workload, *data, ours.layers()) for name in peers}
    # The later steps' losses depend on the updates, so this compares gradients and Adam as well.
    losses = {name: model.mean_loss(CHECKED_STEPS) for name, model in models.items()}
    for name in peers:
        np.testing.assert_allclose(losses["samediff"], losses[name], rtol=1e-4, err_msg=f"{name} disagrees")
    seconds = best_seconds({name: model.epoch for name, model in models.items()}, rounds, pause=0.2)
    return {name: total / workload.steps * 1e3 for name, total in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--no-torch-compile", action="store_true", help="it needs a C++ compiler")
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    peers = [name for name in PEERS if not (options.no_torch_compile and name == "torch.compile")]

    device = jax.devices()[0].device_kind
    print(f"{device}, {os.cpu_count()} cores, JAX {jax.__version__}, PyTorch {torch.__version__}")
    print_header("ms per step", "samediff", *peers, "speed-up on JAX", "on the fastest peer")
    ratios = []
    for name in options.workloads:
        times = step_milliseconds(WORKLOADS[name], peers, options.rounds)
        ratios.append(
            [time / times["samediff"] for time in (times["JAX"], min(times[peer] for peer in peers))]
        )
        print_row(name, *(f"{time:.3g}" for time in times.values()), *(f"{r:.2f}x" for r in ratios[-1]))
    means = [f"{statistics.geometric_mean(column):.2f}x" for column in zip(*ratios, strict=True)]
    print_row("geometric mean", *[""] * (1 + len(peers)), *means)
    overheads.report(options.rounds)


if __name__ == "__main__":
    main()
