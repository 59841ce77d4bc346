"""Grid and meta ops: queues of ops that are wired by position, and run as one."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax

from samediff.core.errors import ArgumentError, GraphError
from samediff.ops.function import DifferentialFunction, Run
from samediff.ops.grid_records import GridDescriptor, GridPointers
from samediff.ops.grid_steps import (
    OpDescriptor,
    Open,
    OutputOf,
    Step,
    Typed,
    Wire,
    held,
    inferred,
    is_variable,
    require_fusable,
    step_from,
    type_of,
)
from samediff.ops.layouts import Argument, Layout
from samediff.ops.native import Entry
from samediff.ops.operands import Kind


class GridOp(DifferentialFunction[Any], register=False):
    """Ops that run as one, and whose gradient computes their inner values again instead of storing them.

    `ops` are ops, `OpDescriptor`s or `GridPointers`, in order. An operand may be a variable, an array, an
    earlier op, or None. The first None of an op stands for the previous result; any other is an input that
    `on` or an `OpContext` supplies. The result is what no later op uses: a tuple, if that is several values.
    """

    op_name = "grid"

    def __init__(self, *ops: Any, name: str | None = None) -> None:
        given = ops[0] if len(ops) == 1 and type(ops[0]) in (list, tuple) else ops
        # The dataclass is frozen, so its state goes past __setattr__.
        vars(self).update(name=name, _state=_State())
        self._set_steps(_wired(given, chained=not isinstance(self, FreeGridOp)))

    def __init_subclass__(cls, register: bool = True) -> None:
        cls.__init__ = cls.__init__  # type: ignore[method-assign]  # or dataclass() would write another
        super().__init_subclass__(register)

    @classmethod
    def objection(cls, steps: Sequence[Step]) -> str | None:
        """Why these ops are not a grid of this kind, if they are not."""
        return None if steps else "needs at least one op"

    @property
    def queue(self) -> tuple[OpDescriptor, ...]:
        """The ops with their dimensions, in order."""
        return tuple(step.descriptor for step in self._state.steps)

    @property
    def grid_descriptor(self) -> GridDescriptor:
        """The depth of the queue, and what each op reads and writes."""
        steps, pointers = self._state.steps, []
        found: list[Sequence[Any]] = []
        for step in steps:
            operands = [_typed(operand, found) for operand in step.operands]
            known = not any(operand is None for operand in operands)
            inputs, outputs = step.types or (inferred(step.on(operands)) if known else ((), ()))
            found.append([Typed(*output) for output in outputs])
            columns = [
                tuple(getattr(each, column) for each in types)
                for types in (inputs, outputs)
                for column in ("dtype", "shape")
            ]
            arguments: Any = (*columns, step.descriptor.dimensions, step.on(step.operands))
            pointers.append(GridPointers(step.op.op_name, step.kind, *arguments))
        return GridDescriptor(len(steps), tuple(pointers), tuple(s.name or s.op.op_name for s in steps))

    def on(self, *inputs: Any, name: str | None = None) -> Self:
        """A copy with `inputs` for its open operands, in order."""
        count = sum(isinstance(operand, Open) for step in self._state.steps for operand in step.operands)
        if len(inputs) != count:
            raise ArgumentError(f"{self.op_name} has {count} open operand(s), but was given {len(inputs)}.")
        given = map(held, inputs)
        return self._with(lambda operand: next(given) if isinstance(operand, Open) else operand, name)

    def compose(self, run: Run) -> Any:
        steps = self._state.steps
        results: list[Any] = []
        unused: dict[tuple[int, int], Any] = {}
        for position, step in enumerate(steps):
            operands = []
            for operand in step.operands:
                if isinstance(operand, Open):
                    raise ArgumentError(
                        f"An operand of {step.op.op_name} is open. Supply the grid's inputs, as in "
                        "sd.apply(grid.on(x))."
                    )
                if isinstance(operand, Wire):
                    source, index = position - operand.back, operand.index
                    if not 0 <= index < len(results[source]):
                        raise ArgumentError(f"{steps[source].op.op_name} has no output {index}.")
                    unused.pop((source, index), None)
                    operand = results[source][index]
                operands.append(operand)
            results.append(jax.tree.leaves(run(step.on(operands))))
            unused |= {(position, index): value for index, value in enumerate(results[-1])}
        outputs = tuple(unused.values())
        return outputs[0] if len(outputs) == 1 and not isinstance(self, FreeGridOp) else outputs

    def launch(self, run: Callable[[int, DifferentialFunction[Any]], Any]) -> Any:
        """The result for operands that are arrays. `run(position, op)` computes each op."""
        steering: set[int] = set()  # the ops whose results must be known when compiling
        for position, step in reversed(list(enumerate(self._state.steps))):
            reads_values = position in steering and not step.op.reads_shapes_only
            for operand, kind in zip(step.operands, step.op.input_kinds, strict=True):
                if isinstance(operand, Wire) and (reads_values or kind is Kind.STATIC):
                    steering.add(position - operand.back)
        positions = itertools.count()

        def run_next(op: DifferentialFunction[Any]) -> Any:
            position = next(positions)
            with jax.ensure_compile_time_eval() if position in steering else contextlib.nullcontext():
                return run(position, op)

        return self.compose(run_next)

    def entry(self) -> Entry:
        """How it runs in an `OpContext`, whose inputs stand for its variables and open operands, in order."""
        if self._state.entry is None:
            self._state.entry = self._with(lambda operand: operand, None)._new_entry()
        return self._state.entry

    def seal(self) -> None:
        """Note that it is in a graph, where it can no longer change."""
        self._state.applied = True

    def _new_entry(self) -> Entry:
        numbers = itertools.count()
        labels: dict[Any, Argument] = {}
        places: list[str | None] = []
        for step in self._state.steps:
            for operand, kind in zip(step.operands, step.op.input_kinds, strict=True):
                if isinstance(operand, Open | str) or is_variable(operand):
                    label = f"open{next(numbers)}" if isinstance(operand, Open) else None
                    label = label or (operand if isinstance(operand, str) else operand.name)
                    labels.setdefault(label, Argument(label, static=kind is Kind.STATIC))
                    places.append(label)
                else:
                    places.append(None)

        def build(run: Run, op_class: Any, /, **inputs: Any) -> Any:
            place = iter(places)
            return run(self._with(lambda operand: inputs.get(next(place) or "", operand), None))

        return Entry(self.op_name, type(self), Layout({"inputs": list(labels.values())}, build))

    def _with(self, value_for: Callable[[Any], Any], name: str | None) -> Self:
        def replaced(step: Step) -> Step:
            values = [value_for(operand) for operand in step.operands]
            for operand, value in zip(step.operands, values, strict=True):
                if isinstance(operand, Open):
                    operand.checked(value, step.op.op_name)
            descriptor = OpDescriptor(step.on(values))
            return step._replace(descriptor=descriptor, operands=tuple(values), types=None)

        return type(self)([replaced(step) for step in self._state.steps], name=name or self.name)

    def _set_steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            require_fusable(step.op)
        if problem := self.objection(steps):
            given = ", ".join(f"{step.op.op_name} ({step.kind})" for step in steps) or "none"
            fitting = f" Use {fitting_kind(steps).__name__}." if steps else ""
            raise ArgumentError(f"{type(self).__name__} {problem}, but was given {given}.{fitting}")
        self._state.steps, self._state.entry = tuple(steps), None

    @property
    def _state(self) -> "_State":
        state: _State = vars(self)["_state"]
        return state

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GridOp) or type(other) is not type(self):
            return False
        return [step.key() for step in self._state.steps] == [step.key() for step in other._state.steps]

    def __hash__(self) -> int:
        return hash(type(self))  # all that a setter leaves alone

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(step.op.op_name for step in self._state.steps)})"


class _State:
    steps: tuple[Step, ...] = ()
    entry: Entry | None = None
    applied = False


class FreeGridOp(GridOp, register=False):
    """Unrelated ops in one launch. Every None is an input, and the result is a tuple of all outputs."""

    op_name = "grid_free"

    @classmethod
    def objection(cls, steps: Sequence[Step]) -> str | None:
        related = any(step.is_wired for step in steps)
        return "takes ops that do not use each other's results" if related else super().objection(steps)


class MetaOp(GridOp, register=False):
    """A grid of two ops, of which the second uses the result of the first."""

    op_name = "meta"

    @classmethod
    def objection(cls, steps: Sequence[Step]) -> str | None:
        if len(steps) != 2:
            return "takes two ops"
        if not steps[1].is_wired:
            return "needs a second op that has the first, or None, as an operand"
        return None

    @property
    def first_op_descriptor(self) -> OpDescriptor:
        """The first op with its dimensions."""
        return self.queue[0]

    @property
    def second_op_descriptor(self) -> OpDescriptor:
        """The second op with its dimensions."""
        return self.queue[1]

    @property
    def first_op(self) -> DifferentialFunction[Any]:
        """The op that runs first."""
        return self.queue[0].configured()

    @property
    def second_op(self) -> DifferentialFunction[Any]:
        """The op that takes its result."""
        return self.queue[1].configured()

    def set_first_pointers(self, pointers: GridPointers) -> None:
        """Make the first op the one that `pointers` describe, on the old operands unless they bring any."""
        self._set_pointers(0, pointers)

    def set_second_pointers(self, pointers: GridPointers) -> None:
        """Make the second op the one that `pointers` describe, on the old operands unless they bring any."""
        self._set_pointers(1, pointers)

    def _set_pointers(self, position: int, pointers: GridPointers) -> None:
        if self._state.applied:
            raise GraphError(
                f"{self!r} is in a graph, where ops never change. Set the pointers of a copy, which "
                f"{type(self).__name__}(op.grid_descriptor.pointers) makes, and apply that."
            )
        if not isinstance(pointers, GridPointers):
            raise ArgumentError(f"Expected GridPointers, but got {pointers!r:.60}.")
        steps = list(self._state.steps)
        step = step_from(pointers, steps[position])
        steps[position] = _linked(step, position, chained=not step.is_wired)
        self._set_steps(steps)


class PredicateMetaOp(MetaOp, register=False):
    """Two elementwise ops, one after the other."""

    op_name = "meta_predicate"

    @classmethod
    def objection(cls, steps: Sequence[Step]) -> str | None:
        return _pair_objection(steps, "elementwise", "takes two elementwise ops")


class InvertedPredicateMetaOp(MetaOp, register=False):
    """Two elementwise ops, one after the other. `sd.fuse` picks it for two arrays and then a number."""

    op_name = "meta_predicate_inverted"

    @classmethod
    def objection(cls, steps: Sequence[Step]) -> str | None:
        return PredicateMetaOp.objection(steps)


class PostulateMetaOp(MetaOp, register=False):
    """An elementwise op, and then a reduction."""

    op_name = "meta_postulate"

    @classmethod
    def objection(cls, steps: Sequence[Step]) -> str | None:
        return _pair_objection(steps, "reduction", "takes an elementwise op and then a reduction")


class ReduceMetaOp(MetaOp, register=False):
    """An elementwise op, and then a reduction along given dimensions."""

    op_name = "meta_reduce"

    @classmethod
    def objection(cls, steps: Sequence[Step]) -> str | None:
        if problem := PostulateMetaOp.objection(steps):
            return problem
        return "takes a reduction with dimensions" if steps[1].descriptor.dimensions is None else None


_CLASSES: list[type[GridOp]] = [GridOp, FreeGridOp, MetaOp, *MetaOp.__subclasses__()]
KINDS = {kind.op_name: kind for kind in _CLASSES}


def fitting_kind(steps: Sequence[Step]) -> type[GridOp]:
    """The most specific kind of grid for these ops."""
    if not PredicateMetaOp.objection(steps):
        inverted = len(steps[0].operands) == 2 and not steps[0].has_scalar and steps[1].has_scalar
        return InvertedPredicateMetaOp if inverted else PredicateMetaOp
    if not PostulateMetaOp.objection(steps):
        return ReduceMetaOp if steps[0].has_scalar and not ReduceMetaOp.objection(steps) else PostulateMetaOp
    return FreeGridOp if len(steps) > 1 and not FreeGridOp.objection(steps) else GridOp


def _pair_objection(steps: Sequence[Step], second: str, problem: str) -> str | None:
    fits = [step.kind for step in steps] == ["elementwise", second]
    return MetaOp.objection(steps) if fits else problem


def _wired(items: Sequence[Any], chained: bool) -> list[Step]:
    """The steps for `items`. An op that is only named as an operand joins the queue before its user."""
    steps: list[Step] = []
    positions: dict[int, int] = {}

    def earlier(step: Step) -> Iterator[tuple[int, OutputOf]]:
        for n, operand in enumerate(step.operands):
            if isinstance(operand, DifferentialFunction | OutputOf):
                yield n, operand if isinstance(operand, OutputOf) else OutputOf(operand, 0)

    def add(item: Any, chained: bool) -> None:
        if isinstance(item.op if isinstance(item, OpDescriptor) else item, GridOp):
            raise ArgumentError("A grid cannot hold another. List its ops, or apply both and use sd.fuse.")
        step = step_from(item)
        previous = len(steps) - 1
        for _, source in earlier(step):
            if id(source.op) not in positions:
                add(source.op, False)
        operands = list(step.operands)
        for n, source in earlier(step):
            operands[n] = Wire(len(steps) - positions[id(source.op)], source.index)
        step = step._replace(operands=tuple(operands))
        if not isinstance(item, Step):
            # Pointers that come from a grid are wired already.
            is_new = not (isinstance(item, GridPointers) and item.op and step.is_wired)
            step = _linked(step, len(steps), chained and is_new and previous >= 0, len(steps) - previous)
        positions[id(step.descriptor.op)] = len(steps)
        steps.append(step)

    for item in items:
        add(item, chained)
    return steps


def _linked(step: Step, position: int, chained: bool, back: int = 1) -> Step:
    """The step at `position`, with the previous result for its first open operand if it is `chained`."""
    operands = [Open() if isinstance(v, Wire) and v.back > position else v for v in step.operands]
    first = next((n for n, operand in enumerate(operands) if isinstance(operand, Open)), None)
    if chained and position and first is not None:
        operands[first] = Wire(back)
    return step._replace(operands=tuple(operands))


def _typed(operand: Any, earlier: Sequence[Sequence[Typed]]) -> Any:
    """What stands for an operand while types are worked out, or None if its type is not known."""
    if isinstance(operand, Wire):
        outputs = earlier[-operand.back]
        return outputs[operand.index] if operand.index < len(outputs) else None
    if found := type_of(operand):
        return Typed(*found)
    return None if isinstance(operand, Open | str) else operand
