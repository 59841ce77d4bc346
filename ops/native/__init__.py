"""Finds ops by name, with ND4J's argument orders where they differ from the order of our fields.

Each builder in this package takes ND4J's arguments by name, and computes the result with our ops.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from samediff.core.errors import ArgumentError
from samediff.ops import registry
from samediff.ops.foreign import FOREIGN_NAMES
from samediff.ops.layouts import Layout, layout_from_fields
from samediff.ops.native import elementwise, losses, networks, reductions, shapes, windows  # noqa: F401
from samediff.ops.native.table import LAYOUTS
from samediff.ops.registry import OpClass

_OUR_NAMES = {native: ours for ours, names in FOREIGN_NAMES.items() for native in names.native}
_CONTROL_FLOW = ("if_cond", "while_loop", "scan")


class Entry(NamedTuple):
    """An op as it is called by name."""

    name: str
    op_class: OpClass
    layout: Layout

    def is_control_flow(self) -> bool:
        """Whether it holds parts of a graph."""
        return self.name in _CONTROL_FLOW and not registry.defined_in(self.op_class)


def look_up(op: str | OpClass) -> Entry:
    """The op with this name, ours or ND4J's, or of this class."""
    if isinstance(op, str):
        if op in _OUR_NAMES and op in LAYOUTS:
            return Entry(op, registry.find_op(_OUR_NAMES[op]), LAYOUTS[op])
        op = registry.find_any_op(_OUR_NAMES.get(op, op))
    if not isinstance(op, type) or not hasattr(op, "op_name"):
        raise ArgumentError(f"Expected the name or the class of an op, but got {op!r}.")
    return _entry(registry.latest(op))


def _make_entry(op_class: OpClass) -> Entry:
    native = None if registry.defined_in(op_class) else LAYOUTS.get(op_class.op_name)
    return Entry(op_class.op_name, op_class, native or layout_from_fields(op_class))


_entry: Callable[[Any], Entry] = functools.cache(_make_entry)
