"""Runs an op so that JAX's own differentiation follows the op's hand-written rule."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from samediff.core import xla
from samediff.core.types import FLOATS
from samediff.ops.context import Effects, RandomSource
from samediff.ops.invocation import Arrays, Invocation
from samediff.ops.operands import Kind


def run_with_own_rule(invocation: Invocation) -> Arrays:
    """The op's outputs. `jax.vjp` of them uses its `gradient` or `vjp`, at every order."""
    op, ctx = invocation.op, invocation.ctx
    if not (op.defines("gradient") or op.defines("vjp")):
        return invocation.run()
    precision = xla.current_precision()  # JAX may trace the rules later, under its caller's settings

    def again(inputs: Sequence[Any], words: Any) -> Invocation:
        inputs = [old if new is None else new for old, new in zip(invocation.inputs, inputs, strict=True)]
        return Invocation(op, inputs, dataclasses.replace(ctx.without_effects(), random=RandomSource(words)))

    @jax.custom_vjp
    def call(inputs: list[Any], words: Any) -> tuple[Arrays, Effects]:
        with xla.tracing(invocation.wide, precision):
            inner = again(inputs, words)
            outputs = inner.run()
        ctx.random.used |= inner.ctx.random.used
        return outputs, inner.ctx.effects

    def forward(inputs: list[Any], words: Any) -> Any:
        # JAX keeps only arrays and their arrangement for the backward pass, so () stands for "needed".
        needs = [() if v is not None and v.perturbed and v.value.dtype in FLOATS else None for v in inputs]
        inputs, words = custom_vjp_primal_tree_values((inputs, words))
        result = call(inputs, words)  # not the op itself, or the second order would bypass the rule
        return result, (inputs, words, result[0], needs)

    def backward(saved: Any, grads: Any) -> Any:
        inputs, words, outputs, needs = saved
        pairs = zip(grads[0], outputs, strict=True)
        given = [None if isinstance(g, SymbolicZero) or out.dtype not in FLOATS else g for g, out in pairs]
        with xla.tracing(invocation.wide, precision):
            return again(inputs, words).gradients(outputs, given, [need is not None for need in needs]), None

    call.defvjp(forward, backward, symbolic_zeros=True)
    traced = [
        None if kind is Kind.STATIC else v for v, kind in zip(invocation.inputs, op.input_kinds, strict=True)
    ]
    outputs, effects = call(traced, ctx.random.words)
    ctx.absorb(effects)
    return outputs
