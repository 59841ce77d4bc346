"""The tables of op cases, one module for each family. `test_ops.py` runs its checks on all of them.

A module may also have `TESTED_ELSEWHERE`, for ops that a reference function cannot express.
"""

import importlib
import pkgutil

import numpy as np

from cases import support

CASES = []
TESTED_ELSEWHERE = {
    "assign": "test_running.py",
    **dict.fromkeys(["assert_that", "print"], "test_control_dependencies.py"),
    **dict.fromkeys(
        ["if_cond", "scan", "while_loop", "stored_value", "require_shape"], "test_control_flow.py"
    ),
    "running_batch_norm": "test_layers.py",
    "stop_gradient": "test_gradients.py",
    "backward": "test_gradients.py",
    **dict.fromkeys(
        ["batched", "basis", "unflatten_like", "repeat_like", "shaped_like"], "test_higher_orders.py"
    ),
    "weight_mask": "test_gradients.py",
    "reduce_mask": "test_gradients.py",
    "source_mask": "test_ops.py",
}

for found in pkgutil.iter_modules(__path__):
    support.rng.bit_generator.state = np.random.PCG64(0).state
    table = importlib.import_module(f"cases.{found.name}")
    CASES += getattr(table, "CASES", [])
    TESTED_ELSEWHERE |= getattr(table, "TESTED_ELSEWHERE", {})
