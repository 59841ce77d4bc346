"""Training workloads, each written in samediff, in JAX and in PyTorch."""

import importlib

from workloads.contender import Contender
from workloads.definitions import WORKLOADS, Data, Workload

__all__ = ["CONTENDERS", "OURS", "WORKLOADS", "Contender", "Data", "Workload", "build"]

OURS = "samediff"
CONTENDERS = {
    OURS: ("in_samediff", "SameDiffContender"),
    "jax": ("in_jax", "JaxContender"),
    "pytorch": ("in_torch", "TorchContender"),
    "torch.compile": ("in_torch", "CompiledTorchContender"),
}


def build(name: str, workload: Workload, data: Data) -> Contender:
    """The contender `name`. Only its own library is imported, so that its start-up can be measured."""
    module, kind = CONTENDERS[name]
    return getattr(importlib.import_module(f"workloads.{module}"), kind)(workload, data)
