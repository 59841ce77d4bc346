"""A graph as a pure JAX function, for the caller's own `jit`, `grad` and `vmap`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from samediff.compiler.feeds import check_shape, converted
from samediff.compiler.lowering import Program
from samediff.compiler.rewrites import rewritten
from samediff.compiler.session import check_input_count, input_positions
from samediff.core import xla
from samediff.core.errors import DTypeError, FeedError, GraphError
from samediff.core.types import FLOATS
from samediff.graph.nodes import Variable
from samediff.ops.context import Effects, RandomSource
from samediff.ops.invocation import Arrays, Invocation
from samediff.ops.operands import Kind


def to_jax(
    inputs: Sequence[Variable], outputs: Sequence[Variable], training: bool
) -> tuple[Callable[..., tuple[Array, ...]], dict[str, Array]]:
    """`fn` and `params`, such that `fn(params, *arrays)` gives the outputs."""
    # The caller chooses the platform and XLA's options, so only plain forms are safe.
    program = Program(rewritten(outputs, for_speed=False)[0], training=training, platform=None)
    positions = input_positions(inputs, program.placeholders)
    _require_64_bits(program)
    trained = {variable.name: variable for variable in program.stored if variable.trainable}
    fixed = {variable: variable.value for variable in program.stored if not variable.trainable}

    def fn(params: Mapping[str, Any], *arrays: Any, key: Array | None = None) -> tuple[Array, ...]:
        _require_64_bits(program)
        check_input_count(inputs, arrays)
        if not isinstance(params, Mapping) or set(params) != set(trained):
            raise FeedError(f"The first argument must be a dict with the keys {list(trained)}.")
        given = {variable: params[name] for name, variable in trained.items()}
        given.update(zip(program.placeholders, (arrays[position] for position in positions), strict=True))
        for variable in program.static_feeds:
            if isinstance(given[variable], jax.core.Tracer):
                raise GraphError(f"{variable} steers a shape, so it must be a static argument of jax.jit.")
        with program.tracing():
            values = fixed | {variable: _argument(variable, value) for variable, value in given.items()}
            words = None if key is None else jax.random.bits(key, (2,), "uint32")
            result = program.run(values, RandomSource(words), _invoke)
            if not result.checks:
                return tuple(result.outputs)
            # Traced code cannot raise. A factor, unlike a select, also spoils the gradients.
            spoiler = jnp.where(result.passed(), 1.0, jnp.nan)
            return tuple(out * spoiler if out.dtype in FLOATS else out for out in result.outputs)

    # Copies, because the caller may donate them.
    return fn, {name: jnp.copy(variable.value) for name, variable in trained.items()}


def _require_64_bits(program: Program) -> None:
    if program.wide and not jax.enable_x64.value:
        raise DTypeError(
            f"{program.wide[0]} needs 64 bits, which JAX would silently cut to 32. Call to_jax, and the "
            "function that it gives, inside `with jax.enable_x64(True):`."
        )


def _argument(variable: Variable, value: Any) -> Any:
    if not isinstance(value, jax.core.Tracer):
        value = converted(variable, value)
    elif value.dtype in FLOATS and variable.type.dtype not in FLOATS:
        raise DTypeError(f"{variable} cannot take a traced {value.dtype} array.")
    check_shape(variable, value.shape)
    return value.astype(variable.type.dtype)


def _invoke(invocation: Invocation) -> Arrays:
    op = invocation.op
    run = _with_own_rule if op.defines("gradient") or op.defines("vjp") else Invocation.run
    if op.elementwise or not xla.MISCOMPILES_MATMUL_SUMS:
        return run(invocation)
    guarded = Invocation(op, list(map(_unfused, invocation.inputs)), invocation.ctx)
    return tuple(map(_unfused, run(guarded)))


def _unfused(value: Any) -> Any:
    """The same value, behind a step that XLA's faulty matmul fusion does not cross in either pass.

    Our option against that fusion does not reach a caller's `jit`, and a barrier does not stop it.
    """
    if not isinstance(value, jax.core.Tracer) or value.dtype not in FLOATS:
        return value
    limits = jnp.finfo(value.dtype)
    return lax.reduce_precision(value, limits.nexp, limits.nmant)


def _with_own_rule(invocation: Invocation) -> Arrays:
    """Run an op so that `jax.grad` uses its hand-written rule."""
    op, ctx = invocation.op, invocation.ctx
    static = [kind is Kind.STATIC for kind in op.input_kinds]
    needs = [v.dtype in FLOATS and not fixed for v, fixed in zip(invocation.inputs, static, strict=True)]

    def again(inputs: Sequence[Any], words: Any) -> Invocation:
        inputs = [old if new is None else new for old, new in zip(invocation.inputs, inputs, strict=True)]
        return Invocation(op, inputs, dataclasses.replace(ctx.without_effects(), random=RandomSource(words)))

    @jax.custom_vjp
    def call(inputs: list[Any], words: Any) -> tuple[Arrays, Effects]:
        inner = again(inputs, words)
        return inner.run(), inner.ctx.effects

    def forward(inputs: list[Any], words: Any) -> Any:
        result = call(inputs, words)  # not the op itself, or the second order would bypass the rule
        return result, (inputs, words, result[0])

    def backward(saved: Any, grads: Any) -> Any:
        inputs, words, outputs = saved
        floats = [grad if out.dtype in FLOATS else None for grad, out in zip(grads[0], outputs, strict=True)]
        with xla.tracing(invocation.wide):
            return again(inputs, words).gradients(outputs, floats, needs), None

    call.defvjp(forward, backward)
    traced = [None if fixed else value for value, fixed in zip(invocation.inputs, static, strict=True)]
    outputs, effects = call(traced, ctx.random.words)
    ctx.absorb(effects)
    return outputs
