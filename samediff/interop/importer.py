"""What the importers share: ordering, names, and one report of everything that cannot be imported."""

import collections
import contextlib
import graphlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff.core.errors import (
    FileFormatError,
    SameDiffError,
    UnknownNameError,
    UnsupportedError,
    reason,
    suggest,
)
from samediff.core.types import FLOATS, NDArray
from samediff.graph.nodes import VariableType
from samediff.graph.static import static_graph
from samediff.graph.variable import SDVariable
from samediff.interop.mappings import Build, Node, Table, Unsupported, attribute_names
from samediff.model import SameDiff

# Whether to train all float weights, or the names of those to train, or of scopes that hold them.
Trainable: TypeAlias = bool | str | Collection[str]
_NAMES_SHOWN = 3


class Importer:
    """Builds a graph from nodes. `values` holds what each tensor name stands for.

    A value is a variable, or any object that only mappings understand, such as a list of tensors.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.sd = SameDiff()
        self.values: collections.ChainMap[str, Any] = collections.ChainMap()
        self.node = Node("", "", (), ())  # the one that is being built
        self._problems: dict[str, list[str]] = {}

    def build(self, nodes: Iterable[Node]) -> None:
        """Build nodes, in any order. What cannot be built is noted for `finish`, and the rest goes on."""
        outer = self.node
        for node in ordered(nodes):
            self.node = node
            try:
                self._build(node)
            except Unsupported as error:
                self._problems.setdefault(f"{node.op}: {error}", []).append(node.name)
                self.values.update(dict.fromkeys(node.outputs, _FAILED))
            except _Skipped:
                self.values.update(dict.fromkeys(node.outputs, _FAILED))
        self.node = outer

    def mapping(self, node: Node) -> Build:
        """The function that builds a node."""
        build = self.table.find(node)
        if build is None:
            raise Unsupported("no mapping")
        return build

    def value(self, name: str) -> Any:
        """What a tensor name stands for, or None for one that is left out."""
        if name and name not in self.values:
            raise FileFormatError(f"{self.node.name!r} reads {name!r}, which nothing defines.")
        found = self.values[name] if name else None
        if found is _FAILED:
            raise _Skipped
        return found

    @contextlib.contextmanager
    def body(self, given: dict[str, Any]) -> Iterator[None]:
        """Build the inside of a branch, a loop or a function, which has names of its own: first `given`."""
        outer, self.values = self.values, self.values.new_child(given)
        try:
            yield
        finally:
            self.values = outer

    def define(self, name: str, value: Any) -> None:
        """Let `name` stand for a value. Outside bodies, it also becomes that name in the graph."""
        if isinstance(value, np.ndarray | np.generic):
            value = self.sd.constant(self.sd._graph.names.unused(name), value)
            value.node.generated_name = True
        if isinstance(value, SDVariable) and len(self.values.maps) == 1:
            is_new = value.node.generated_name and not value.node.literal
            value = value.rename(name) if is_new else self.sd.identity(value, name=name)
        self.values[name] = value

    def known(self, value: Any, what: str) -> NDArray:
        """The numbers of an input that a mapping needs now. They must follow from constants."""
        if not isinstance(value, SDVariable):
            return np.asarray(value)
        if value.node.value is not None:
            return np.asarray(value.node.value)
        ops, read = static_graph([value.node])
        measured = [source for op in ops if op.op.reads_shapes_only for source in op.inputs]
        if any(source.value is None for source in read) or measured or any(op.draws for op in ops):
            raise Unsupported(f"{what} must be constant")
        return value.eval({})

    def finish(self, trainable: Trainable = False) -> SameDiff:
        """The graph, or one error that lists everything that could not be built."""
        if self._problems:
            lines = [f"\n  {problem} ({_some(names)})" for problem, names in sorted(self._problems.items())]
            raise UnsupportedError(f"This {self.table.library} model cannot be imported:{''.join(lines)}")
        for weight in self._chosen(trainable):
            self.sd._graph.convert(weight.node, VariableType.VARIABLE)
        return self.sd

    def weights(self) -> list[SDVariable]:
        """The constants that `trainable=True` makes variables: floats, but no scalars, which are settings."""
        return [
            v
            for v in self.values.values()
            if isinstance(v, SDVariable) and v.variable_type is VariableType.CONSTANT
            if v.dtype in FLOATS and v.shape and not v.node.steers
        ]

    def _chosen(self, trainable: Trainable) -> list[SDVariable]:
        if isinstance(trainable, bool):
            return self.weights() if trainable else []
        weights, chosen = {weight.name: weight for weight in self.weights()}, []
        for wanted in [trainable] if isinstance(trainable, str) else trainable:
            scopes = tuple(wanted.rstrip("/.") + separator for separator in "/.")
            found = [weight for name, weight in weights.items() if name == wanted or name.startswith(scopes)]
            if not found:
                raise UnknownNameError(
                    f"No weight is named {wanted!r}, or is under it.{suggest(wanted, weights)}"
                )
            chosen += found
        return chosen

    def _build(self, node: Node) -> None:
        build = self.mapping(node)
        taken = attribute_names(build)
        if unknown := [] if taken is None else sorted(set(node.attributes) - taken):
            raise Unsupported(f"the attribute {', '.join(unknown)}")
        inputs = list(map(self.value, node.inputs))
        try:
            results = build(self, *inputs, **node.attributes)
        except FileFormatError:
            raise
        except (SameDiffError, TypeError, ValueError, LookupError) as error:
            raise Unsupported(reason(error).partition("\n  defined at")[0]) from error
        results = results if isinstance(results, tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise Unsupported(f"only {len(results)} of its outputs can be computed")
        for name, result in zip(node.outputs, results, strict=False):
            if name:
                self.define(name, result)


def ordered(nodes: Iterable[Node]) -> list[Node]:
    """The nodes, each after those whose outputs it needs, and otherwise as they are given."""
    nodes = list(nodes)
    maker = {name: number for number, node in enumerate(nodes) for name in node.outputs if name}
    needs = {
        number: [maker[name] for name in (*node.inputs, *node.after) if name in maker]
        for number, node in enumerate(nodes)
    }
    if all(earlier < number for number, needed in needs.items() for earlier in needed):
        return nodes
    try:
        return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = [nodes[number].name for number in error.args[1][1:]]
        raise FileFormatError(f"These ops need each other's results: {_some(cycle)}.") from None


class _Skipped(BaseException):
    """An input could not be built, which has been noted. It passes through the code that builds bodies."""


_FAILED = object()


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
