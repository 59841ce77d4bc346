"""A graph at a glance: its totals, its tables of scopes and variables, and its picture."""

import math
from typing import Any

from samediff.core.errors import MissingLibraryError
from samediff.core.markup import Table, tag
from samediff.display.diagram import Diagram
from samediff.display.drawing import Drawing
from samediff.display.report import as_html, as_text, in_bytes, tables
from samediff.display.scopes import Scope, elements, scope_tree
from samediff.graph.graph import Graph
from samediff.graph.nodes import SameDiffOp, Variable, VariableType
from samediff.graph.wording import formula, kind_of, totals

__all__ = ["Summary", "summary_html", "summary_text", "totals"]

_SCOPES_SHOWN = 40
_VARIABLES_IN_HTML = 200


class Summary(str):
    """The text of `sd.summary()`, which a notebook shows as tables."""

    _html = ""

    def _repr_html_(self) -> str:
        return self._html

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def summary_text(graph: Graph) -> Summary:
    """The totals, a line for each variable, and one for each of the outer scopes."""
    variables, scopes = _variables(graph), _scopes(graph)
    summary = Summary(as_text(totals(graph), [variables, scopes]))
    if (hidden := len(variables) - 1 - _VARIABLES_IN_HTML) > 0:
        variables = [*variables[:-hidden], (f"and {hidden:,} more", "", "", "")]
    summary._html = as_html(totals(graph), tables([scopes, variables]))
    return summary


def summary_html(graph: Graph) -> str:
    """The picture, or the tables where the library for pictures is missing."""
    try:
        return Drawing(Diagram(graph), totals(graph))._repr_html_()
    except MissingLibraryError as error:
        return summary_text(graph)._html + tag("p", str(error))


def _variables(graph: Graph) -> Table:
    rows = [
        (v.name, kind_of(v), str(v.type), formula(v.producer) if v.producer else "")
        for v in graph.names.variables()
        if not v.literal
    ]
    return [("name", "kind", "type", "computed as"), *rows]


def _scopes(graph: Graph) -> Table:
    root = scope_tree(graph)
    named = [scope for scope in root.scopes() if scope.name]
    depths = sorted(scope.name.count("/") for scope in named)
    too_deep = max(depths[_SCOPES_SHOWN], 1) if depths[_SCOPES_SHOWN:] else math.inf
    shown = [scope for scope in named if scope.name.count("/") < too_deep]
    return [("scope", "ops", "parameters", "stored", "activations"), *map(_scope_row, [*shown, root])]


def _scope_row(scope: Scope) -> tuple[str, ...]:
    items = list(scope.items())
    ops = [item for item in items if isinstance(item, SameDiffOp)]
    stored = [item for item in items if isinstance(item, Variable) and item.value is not None]
    return (
        scope.name or "(all)",
        f"{len({op.region or op for op in ops}):,}",
        f"{elements(items, VariableType.VARIABLE):,}",
        _memory(stored),
        _memory([variable for op in ops for variable in op.outputs]),
    )


def _memory(variables: list[Variable]) -> str:
    """An unknown size counts as 1, which gives the memory for one example."""
    sizes = (math.prod(1 if size is None else size for size in v.type.shape) for v in variables)
    return in_bytes(sum(size * v.type.dtype.itemsize for size, v in zip(sizes, variables, strict=True)))
