"""The time from starting Python to the end of the first training step, and the memory that it takes."""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from workloads import Workload, build


class Startup(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure(workload: Workload, name: str) -> Startup | None:
    """Take the first step of the contender `name` in a new process. It gives None if that fails.

    A process inherits its parent's peak memory, so the caller must not have imported JAX or PyTorch.
    """
    with tempfile.TemporaryDirectory() as empty_cache:
        started = time.time()
        child = subprocess.run(
            [sys.executable, __file__, name],
            input=pickle.dumps(workload),
            capture_output=True,
            env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": empty_cache},  # everyone compiles from nothing
        )
    if child.returncode:
        print(f"{name} fails:", *child.stderr.decode().strip().splitlines()[-1:], file=sys.stderr)
        return None
    finished, megabytes = map(float, child.stdout.split()[-2:])
    return Startup(finished - started, megabytes)


def take_first_step(workload: Workload, name: str) -> None:
    build(name, workload, workload.data(1)).train(1)
    unit = 1 if sys.platform == "darwin" else 1024
    print(time.time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6)


if __name__ == "__main__":
    take_first_step(pickle.load(sys.stdin.buffer), sys.argv[1])
