"""Runs one op on JAX arrays, forwards and backwards. Everything that runs ops comes through here."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samediff.core import xla
from samediff.core.errors import DTypeError, GraphError, ShapeError
from samediff.core.types import FLOAT32, FLOATS, HALVES, is_wide
from samediff.ops.context import Context, Effects
from samediff.ops.function import DifferentialFunction
from samediff.ops.operands import PROMOTED, Kind, Slot, promoted_dtype

Arrays: TypeAlias = tuple[Array, ...]
# From the gradient of each output (None for zero) to that of each input (None where it was not needed).
# The checks that the rule makes go to the context.
Pullback: TypeAlias = Callable[[Sequence[Array | None], Context], list[Array | None]]


class Invocation:
    """An op with its inputs, converted as its fields ask."""

    def __init__(self, op: DifferentialFunction[Any], inputs: Sequence[Any], ctx: Context) -> None:
        op = op.current()
        self.inputs = inputs
        self.ctx = ctx
        self.kinds = op.input_kinds
        self.dtype = promoted_dtype(self.kinds, [value.dtype for value in inputs])
        self.has_several_outputs: bool = False  # known once the forward pass has been traced
        # With 64 bits off, jnp.zeros(n) or np.sqrt(2) inside an op cannot widen a float32 result.
        dtypes = [v.dtype for v, kind in zip(inputs, self.kinds, strict=True) if kind is not Kind.STATIC]
        dtypes += op.inner_dtypes() if self.dtype is None else [self.dtype, *op.inner_dtypes()]
        # The half-precision dtype that this op computes in float32, if there is one.
        self.half = next((dtype for dtype in dtypes if dtype in HALVES), None) if op.accumulates else None
        self.wide = any(map(is_wide, dtypes))
        self.has_float64 = np.float64 in dtypes
        self.is_mixed = (
            op.multiplies_matrices and self.dtype == FLOAT32 and xla.current_precision() == "bfloat16"
        )
        self.op = op.tuned(ctx.platform, *op.arguments(inputs)) if ctx.platform and not self.is_mixed else op

    def run(self) -> Arrays:
        """The op's outputs. Its checks and stores go to the context."""
        return self._forward(self.inputs, self.ctx)

    def run_with_pullback(self, needs: Sequence[bool]) -> tuple[Arrays, Pullback]:
        """The outputs, and the function that gives the gradients of the inputs in `needs`."""
        if self.op.defines("vjp"):
            with jax.enable_x64(self.wide):
                result, rule = _call(self.op.vjp, self._needing(needs), *self._arguments(self.inputs))
                outputs = self._outputs(result)
            return outputs, functools.partial(self._apply_rule, rule, outputs, needs)
        if self.op.defines("gradient"):
            outputs = self.run()
            return outputs, self._written_rule(outputs, needs)
        return self._derive(needs)

    def gradients(
        self, outputs: Sequence[Array], grads: Sequence[Array | None], needs: Sequence[bool]
    ) -> list[Array | None]:
        """The gradients of the inputs in `needs`, with no pullback kept from the forward pass."""
        # The forward pass has checked, stored and printed already.
        again = Invocation(
            self.op, self.inputs, dataclasses.replace(self.ctx.without_effects(), prints=False)
        )
        if self.op.defines("vjp") or not self.op.defines("gradient"):
            return again.run_with_pullback(needs)[1](grads, self.ctx)
        if len(outputs) == 1:  # it may still be a tuple of one, which only a trace can tell
            jax.eval_shape(again.run)
        self.has_several_outputs = len(outputs) > 1 or again.has_several_outputs
        return self._written_rule(outputs, needs)(grads, self.ctx)

    def _written_rule(self, outputs: Sequence[Array], needs: Sequence[bool]) -> Pullback:
        def rule(grad: Any) -> Any:
            arguments = grad, self._packed(outputs), *self._arguments(self.inputs)
            return _call(self.op.traceable("gradient"), self._needing(needs), *arguments)

        return functools.partial(self._apply_rule, rule, outputs, needs)

    def _forward(self, inputs: Sequence[Any], ctx: Context) -> Arrays:
        with jax.enable_x64(self.wide):
            return self._outputs(_call(self.op.traceable("forward"), ctx, *self._arguments(inputs)))

    def _derive(self, needs: Sequence[bool]) -> tuple[Arrays, Pullback]:
        def forward(varied: list[Array | None]) -> tuple[Any, tuple[Arrays, Effects]]:
            ctx = self.ctx.without_effects()
            inputs = [old if new is None else new for old, new in zip(self.inputs, varied, strict=True)]
            outputs = self._forward(inputs, ctx)
            return [out if out.dtype in FLOATS else None for out in outputs], (outputs, ctx.effects)

        varied = [value if need else None for value, need in zip(self.inputs, needs, strict=True)]
        with jax.enable_x64(self.wide):
            floats, derived, rest = jax.vjp(forward, varied, has_aux=True)
        outputs, effects = rest
        self.ctx.absorb(effects)

        def pullback(grads: Sequence[Array | None], ctx: Context) -> list[Array | None]:
            with jax.enable_x64(self.wide):
                return list(derived(_zeros_for_missing(grads, floats))[0])

        return outputs, pullback

    def _apply_rule(
        self,
        rule: Callable[[Any], Any],
        outputs: Sequence[Array],
        needs: Sequence[bool],
        grads: Sequence[Array | None],
        ctx: Context,
    ) -> list[Array | None]:
        checks, earlier = self.ctx.effects.checks, len(self.ctx.effects.checks)
        with jax.enable_x64(self.wide):
            given = grads if self.op.takes_missing_gradients else _zeros_for_missing(grads, outputs)
            if self.half is not None:  # the rule, like the forward pass, works in float32
                given = [g.astype(FLOAT32) if g is not None and g.dtype in HALVES else g for g in given]
            found = self._by_position(rule(self._packed(given)))
            made, checks[earlier:] = checks[earlier:], []
            ctx.effects.checks.extend(made)
            return [
                unbroadcast(found.get(position), value) if need else None
                for position, (value, need) in enumerate(zip(self.inputs, needs, strict=True))
            ]

    def _by_position(self, result: Any) -> dict[int, Any]:
        """Spread what a rule returned, one item for each input field, over the input positions."""
        fields = self.op.input_fields()
        several = isinstance(result, tuple | list) and not (len(fields) == 1 and fields[0].variadic)
        items = result if several else (result,)
        if len(items) != len(fields):
            names = ", ".join(field.name for field in fields)
            raise GraphError(f"Its gradient must give one result for each of {names}, but gave {len(items)}.")
        found = {}
        for field, item in zip(fields, items, strict=True):
            slots = getattr(self.op, field.name)
            if isinstance(slots, Slot):
                found[slots.position] = item
            elif field.variadic and item is not None:
                found |= {slot.position: part for slot, part in zip(slots, item, strict=True)}
        return found

    def _arguments(self, inputs: Sequence[Any]) -> list[Any]:
        return self.op.arguments(list(map(self._converted, inputs, self.kinds)))

    def _converted(self, value: Any, kind: Kind) -> Any:
        if kind is Kind.STATIC:
            return as_tuples(np.asarray(value).tolist())
        dtype = self.dtype if kind in PROMOTED else value.dtype
        if self.is_mixed and dtype == FLOAT32:
            return jnp.asarray(value, jnp.bfloat16)
        return jnp.asarray(value, FLOAT32 if self.half is not None and dtype in HALVES else dtype)

    def _outputs(self, result: Any) -> Arrays:
        self.has_several_outputs = isinstance(result, tuple | list)
        results = result if self.has_several_outputs else (result,)
        if not results or any(item is None for item in results):
            raise DTypeError(f"Its forward() must return an array or a tuple of arrays, not {result!r}.")
        return tuple(self._narrowed(jnp.asarray(item)) for item in results)

    def _narrowed(self, output: Array) -> Array:
        dtype: Any = output.dtype
        if self.half is not None and dtype == FLOAT32:
            dtype = self.half
        elif self.is_mixed and dtype == jnp.bfloat16:
            dtype = FLOAT32
        elif dtype == np.float64 and not self.has_float64:
            dtype = FLOAT32  # only an int64 input had 64 bits turned on
        # A weakly typed result, such as jnp.where(c, 1.0, 0.0), would take the dtype of what it meets next.
        return jnp.asarray(output, dtype)

    def _packed(self, values: Sequence[Any]) -> Any:
        return tuple(values) if self.has_several_outputs else values[0]

    def _needing(self, needs: Sequence[bool]) -> Context:
        by_field = zip(self.op.input_fields(), self.op.arguments(needs), strict=True)
        wanted = tuple(field.kind is not Kind.STATIC and (need or False) for field, need in by_field)
        return dataclasses.replace(self.ctx, needs=wanted)


def unbroadcast(grad: Any, like: Array) -> Array:
    """Give a gradient the shape and dtype of its input, by adding up the axes that were broadcast."""
    if grad is None:
        return jnp.zeros_like(like)
    grad = jnp.asarray(grad)
    extra = grad.ndim - like.ndim
    if extra < 0 or any(size not in (1, grad.shape[extra + axis]) for axis, size in enumerate(like.shape)):
        hint = (
            " It seems to be transposed."
            if grad.ndim > 1 and sorted(grad.shape) == sorted(like.shape)
            else ""
        )
        raise ShapeError(
            f"Its gradient has the shape {list(grad.shape)} for an input of {list(like.shape)}.{hint}"
        )
    if grad.shape != like.shape:
        ones = [extra + axis for axis, size in enumerate(like.shape) if size == 1]
        grad = grad.sum((*range(extra), *ones)).reshape(like.shape)
    result: Array = grad.astype(like.dtype)
    return result


def _zeros_for_missing(grads: Sequence[Array | None], outputs: Sequence[Array | None]) -> list[Any]:
    pairs = zip(grads, outputs, strict=True)
    return [jnp.zeros_like(out) if grad is None and out is not None else grad for grad, out in pairs]


def as_tuples(value: Any) -> Any:
    """Nested lists as nested tuples."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def _call(method: Any, ctx: Context, *args: Any) -> Any:
    return method(*args, ctx=ctx) if wants_context(method) else method(*args)


def wants_context(method: Any) -> bool:
    """Whether a method of an op declares `ctx`."""
    return _wants_context(getattr(method, "__func__", method))


@functools.cache
def _wants_context(function: Callable[..., Any]) -> bool:
    return "ctx" in inspect.signature(function).parameters
