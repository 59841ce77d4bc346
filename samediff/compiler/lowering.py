"""The one lowering: evaluates a graph's ops on JAX tracers."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samediff.core import xla
from samediff.core.errors import GraphError, RangeError, ShapeError
from samediff.core.types import NDArray, TensorType, is_wide
from samediff.graph.blame import about, blaming, is_custom
from samediff.graph.nodes import SameDiffOp, Variable, VariableType
from samediff.graph.static import static_graph, static_inputs
from samediff.graph.walk import ancestors, sources
from samediff.ops.backward import Backward
from samediff.ops.context import UNUSED_WORDS, Check, Context, RandomSource
from samediff.ops.invocation import Arrays, Invocation, Pullback


@dataclasses.dataclass
class Result:
    """What one run of a program gives."""

    outputs: list[Array] = dataclasses.field(default_factory=list)
    checks: list[tuple[SameDiffOp, Check]] = dataclasses.field(default_factory=list)
    stores: dict[Variable, Array] = dataclasses.field(default_factory=dict)

    def passed(self) -> Array:
        """Whether every check held."""
        return jnp.array([check.passed for _, check in self.checks], bool).all()


class Program:
    """The part of a graph that some outputs need, for one mode and platform.

    Its sources fall into `placeholders` (of which `static_feeds` steer shapes), `stored` values, which are
    passed as arguments, and constants that are compiled in. With no platform, every op runs in plain form.
    """

    def __init__(self, outputs: Sequence[Variable], *, training: bool, platform: str | None) -> None:
        self.outputs = list(outputs)
        self.training = training
        self.platform = platform
        self.ops = ancestors(outputs)
        static_ops, static_sources = static_graph([v for op in self.ops for v in static_inputs(op)])
        self._static_ops = set(static_ops)
        used = sorted(sources(outputs, self.ops), key=lambda variable: variable.serial)
        self.placeholders = [v for v in used if v.kind is VariableType.PLACEHOLDER]
        self.static_feeds = [v for v in self.placeholders if v in static_sources]
        self._compiled_in = {
            v: np.asarray(v.value)
            for v in used
            if isinstance(v.value, np.ndarray) or (v.value is not None and v in static_sources)
        }
        self.stored = [v for v in used if v.value is not None and v not in self._compiled_in]
        self.written = list(dict.fromkeys(v for op in self.ops for v in op.written()))
        computed = [v for op in self.ops if op not in self._static_ops for v in op.outputs]
        running = [*outputs, *self.placeholders, *self.stored, *computed]
        self.wide = [variable for variable in running if is_wide(variable.type.dtype)]
        self._forward_of = {op: forward for op in self.ops if (forward := self._linked_forward(op))}
        self._needs: dict[SameDiffOp, list[bool]] = {}
        for op, forward in self._forward_of.items():
            assert isinstance(op.op, Backward)
            needs = self._needs.get(forward, op.op.needs)
            self._needs[forward] = [a or b for a, b in zip(needs, op.op.needs, strict=True)]

    def tracing(self) -> contextlib.AbstractContextManager[None]:
        """JAX's settings for tracing and compiling this program."""
        return xla.tracing(bool(self.wide))

    def run(
        self,
        given: Mapping[Variable, Any],
        random: RandomSource,
        invoke: Callable[[Invocation], Arrays] = Invocation.run,
    ) -> Result:
        """Evaluate the outputs from the values of the placeholders and the stored variables."""
        values = self._compiled_in | dict(given)
        result = Result()
        pullbacks: dict[SameDiffOp, Pullback] = {}
        writers: dict[Variable, SameDiffOp] = {}
        for op in self.ops:
            if op.outputs[0] in given:  # held at a given value
                continue
            inputs = [values[variable] for variable in op.inputs]
            ctx = Context(self.training, platform=self.platform, random=random, stream=op.stream)
            with blaming(op, inputs), jax.named_scope(op.name):
                if op in self._static_ops:
                    with jax.ensure_compile_time_eval():
                        outputs = Invocation(op.op, inputs, ctx).run()
                elif op in self._needs:
                    outputs, pullbacks[op] = Invocation(op.op, inputs, ctx).run_with_pullback(self._needs[op])
                elif op in self._forward_of:
                    outputs = _pull_back(op, inputs, pullbacks[self._forward_of[op]], ctx)
                else:
                    outputs = invoke(Invocation(op.op, inputs, ctx))
                if is_custom(op):
                    _require_declared_types(op, outputs)
                for field_name, value in ctx.effects.stores.items():
                    target = op.operand(field_name)
                    if (first := writers.setdefault(target, op)).stream != op.stream:
                        raise GraphError(f"{first.name!r} also stores to {target} in the same call.")
                    result.stores[target] = value.astype(target.type.dtype)
            values.update(zip(op.outputs, outputs, strict=True))
            result.checks += [(op, check) for check in ctx.effects.checks]
        result.outputs = [jnp.asarray(values[variable]) for variable in self.outputs]
        return result

    def inspect(self, given: Mapping[Variable, Any], words: NDArray) -> list[NDArray]:
        """Compile and run once, storing nothing: raise the first failed check, or give the outputs."""
        return self.inspector(given)(given, words)

    def inspector(
        self, example: Mapping[Variable, Any]
    ) -> Callable[[Mapping[Variable, Any], NDArray], list[NDArray]]:
        """`inspect`, compiled once for values of the shapes of `example`.

        The values in the checks' messages are computed only here, so ordinary runs do not pay for them.
        """
        traced = [v for v in (*self.placeholders, *self.stored) if v not in self.static_feeds]
        static = {variable: example[variable] for variable in self.static_feeds}
        ops: list[SameDiffOp] = []

        def run(arrays: list[Any], words: Any) -> tuple[list[Array], list[Check]]:
            result = self.run(static | dict(zip(traced, arrays, strict=True)), RandomSource(words))
            ops.extend(op for op, _ in result.checks)
            return result.outputs, [check for _, check in result.checks]

        with self.tracing():
            lowered = jax.jit(run).lower([example[variable] for variable in traced], UNUSED_WORDS)
            compiled = xla.compile_lowered(lowered)

        def inspect(given: Mapping[Variable, Any], words: NDArray) -> list[NDArray]:
            with self.tracing():
                outputs, checks = jax.device_get(compiled([given[variable] for variable in traced], words))
            for op, check in zip(ops, checks, strict=True):
                if not check.passed:
                    raise RangeError(about(op, check.text()))
            return list(outputs)

        return inspect

    def _linked_forward(self, op: SameDiffOp) -> SameDiffOp | None:
        """The op whose pullback a backward op can use, so that the forward pass runs only once."""
        if not isinstance(op.op, Backward) or op.op.mask is not None or op in self._static_ops:
            return None
        count = len(op.op.inputs)
        forward = op.inputs[count].producer
        if forward is None or forward in self._static_ops:
            return None
        return forward if forward.op == op.op.op and forward.inputs == op.inputs[:count] else None


def _pull_back(op: SameDiffOp, inputs: Sequence[Any], pullback: Pullback, ctx: Context) -> Arrays:
    assert isinstance(op.op, Backward)
    _, _, grads, _ = op.op.arguments(inputs)
    found = zip(pullback(grads, ctx), op.op.needs, strict=True)
    return tuple(grad for grad, need in found if need and grad is not None)


def _require_declared_types(op: SameDiffOp, outputs: Arrays) -> None:
    real = [TensorType(output.shape, output.dtype) for output in outputs]
    declared = [variable.type for variable in op.outputs]
    if len(real) != len(declared) or not all(
        stated.dtype == found.dtype and (stated.admits(found.shape) or 0 in found.shape)
        for stated, found in zip(declared, real, strict=True)
    ):
        raise ShapeError(
            f"It gave {', '.join(map(str, real))}, but was defined as {', '.join(map(str, declared))}. "
            "Correct its output_types(), or if its class has changed, run this line again."
        )
