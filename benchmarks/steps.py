"""The time of a training step, after a check that all contenders train the same model."""

import math
import sys
from collections.abc import Sequence

import numpy as np
from timing import seconds_per_job
from workloads import OURS, Contender, Data, Workload, build

CHECKED_STEPS = 4
DATA_BYTES = 2**26  # at most; a longer run takes several epochs
PAUSE = 0.1


def step_milliseconds(
    workload: Workload, names: Sequence[str], seconds: float, rounds: int
) -> dict[str, float]:
    """The time of a step for each of the contenders `names`, apart from the peers that fail."""
    batch_bytes = sum(array.nbytes for array in workload.data(1))
    data = workload.data(max(CHECKED_STEPS, 2 ** int(math.log2(DATA_BYTES / batch_bytes))))
    rivals = {name: contender.train for name, contender in checked_contenders(workload, data, names).items()}
    return {name: step * 1e3 for name, step in seconds_per_job(rivals, seconds, rounds, PAUSE).items()}


def checked_contenders(workload: Workload, data: Data, names: Sequence[str]) -> dict[str, Contender]:
    """The contenders that can train the workload. Their parameter counts and first losses must agree."""
    ours = build(OURS, workload, data)
    weights = ours.weights()
    count = sum(ours.parameter_sizes())
    # The later steps' losses depend on the updates, so this compares gradients and updaters as well.
    loss = ours.mean_loss(CHECKED_STEPS)
    contenders = {OURS: ours} if OURS in names else {}
    for name in (name for name in names if name != OURS):
        peer = build(name, workload, data)
        assert peer.device == ours.device, f"{name} is on a {peer.device}, and {OURS} on a {ours.device}"
        peer_count = sum(peer.parameter_sizes())
        assert peer_count == count, f"{name} has {peer_count} parameters, and {OURS} has {count}"
        peer.load(weights)
        try:
            peer_loss = peer.mean_loss(CHECKED_STEPS)
        except RuntimeError as error:
            print(f"{name} fails: {str(error).splitlines()[0]}", file=sys.stderr)
            continue
        np.testing.assert_allclose(
            peer_loss, loss, workload.tolerance, equal_nan=False, err_msg=f"{name} disagrees"
        )
        contenders[name] = peer
    return contenders
