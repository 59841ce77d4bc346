"""What progress, metrics and a checkpoint in each epoch add to `fit`, and the cost of its other forms."""

import contextlib
import io
import tempfile

import numpy as np
from timing import best_seconds, print_header, print_row
from workloads import WORKLOADS
from workloads.in_samediff import SameDiffContender

from samediff.training import Checkpoint, Evaluation, Listener

EPOCHS, ROUNDS = 1, 5
BATCHES = {"mlp": 2000, "lenet": 160}  # about a second


class EveryStep(Listener):
    def iteration_done(self, at):
        pass


def seconds(name, folder):
    workload = WORKLOADS[name]
    x, y = workload.data(BATCHES[name])
    sd, size = SameDiffContender(workload, (x, y)).sd, workload.batch
    batches = [{"x": x[n : n + size], "y": y[n : n + size]} for n in range(0, len(x), size)]
    metrics = [Evaluation("y", sd.ops[sd.loss_variables[0].name].inputs_to_op[1])]

    def fit(data, **options):
        with contextlib.redirect_stderr(io.StringIO()):
            assert np.isfinite(sd.fit(data, EPOCHS, size, **{"progress": False} | options).loss).all()

    arrays = {"x": x, "y": y}
    rivals = {
        "`fit` on arrays": lambda: fit(arrays),
        "with progress, metrics and checkpoints": lambda: fit(
            arrays, progress=True, metrics=metrics, listeners=[Checkpoint(folder)]
        ),
        "on a list of batches": lambda: fit(batches),
        "with a listener at every step": lambda: fit(arrays, listeners=[EveryStep()]),
        "`train_step` in a loop": lambda: [sd.train_step(batch) for batch in batches * EPOCHS],
        "`evaluate`": lambda: [sd.evaluate(arrays, *metrics, batch_size=size) for _ in range(EPOCHS)],
    }
    return {title: total / EPOCHS for title, total in best_seconds(rivals, ROUNDS).items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        results = [seconds(name, folder) for name in BATCHES]
    print_header("Seconds for an epoch", *BATCHES)
    for title in results[0]:
        print_row(title, *(f"{r[title]:.3f} ({r[title] / next(iter(r.values())):.2f}x)" for r in results))
