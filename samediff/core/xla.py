"""How JAX and XLA are set up for our programs. Nothing here changes a global setting."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from samediff.core.types import FLOATS

# With its default options, the CPU backend of these versions fuses a matmul by a constant with the sum
# that follows it, and returns garbage.
MISCOMPILES_MATMUL_SUMS = jax.__version_info__ < (0, 12)
_SEPARATE_MATMULS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}

_CPU_SPEED_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # Keeps `optimization_barrier`s until after fusion; tuned lowerings use them to cut kernels apart.
    # A tiny loop would be compiled as one kernel, whose emitter aborts the process on such a barrier.
    "xla_disable_hlo_passes": "cse_barrier_expander,small-while-loop-hoisting",
}


def default_platform() -> str:
    """The platform that JAX puts new arrays on: "cpu", "gpu" or "tpu"."""
    return str(jax.default_backend())


@contextlib.contextmanager
def tracing(wide: bool) -> Iterator[None]:
    """The settings under which ops are traced, whatever the user's own are. `wide` allows 64 bits."""
    with (
        jax.enable_x64(wide),
        jax.default_matmul_precision("highest"),  # GPUs and TPUs would round float32 factors
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def unfused(value: Any) -> Any:
    """The same value, behind a step that the faulty matmul fusion does not cross in either pass.

    Our option against that fusion does not reach a caller's `jit`, and a barrier does not stop it.
    """
    if not MISCOMPILES_MATMUL_SUMS or not isinstance(value, jax.core.Tracer) or value.dtype not in FLOATS:
        return value
    limits = jax.numpy.finfo(value.dtype)
    return jax.lax.reduce_precision(value, limits.nexp, limits.nmant)


def compile_lowered(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compile with our options for the default platform."""
    return lowered.compile(_cpu_options() if default_platform() == "cpu" else None)


@functools.cache
def _cpu_options() -> dict[str, Any]:
    wanted = _CPU_SPEED_OPTIONS | (_SEPARATE_MATMULS if MISCOMPILES_MATMUL_SUMS else {})
    # Options come and go between versions of XLA, and an unknown one stops the compilation.
    if _accepts(wanted):
        return wanted
    return {name: value for name, value in wanted.items() if _accepts({name: value})}


def _accepts(options: dict[str, Any]) -> bool:
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile(options)
    except jax.errors.JaxRuntimeError:
        return False
    return True
