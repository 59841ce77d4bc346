"""A graph as a table, in text and in HTML."""

import html
import math

from samediff.core.tables import aligned
from samediff.graph.graph import Graph
from samediff.graph.nodes import Variable, VariableType

_HEADER = ("name", "kind", "type", "computed as")


def summary_text(graph: Graph) -> str:
    """One line for each variable, then the totals."""
    return f"{aligned([_HEADER, *_rows(graph)])}\n\n{totals(graph)}"


def summary_html(graph: Graph) -> str:
    """The same table for a notebook."""

    def line(tag: str, row: tuple[str, ...]) -> str:
        cells = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in row)
        return f"<tr>{cells}</tr>"

    body = "".join(line("td", row) for row in _rows(graph))
    return f"<table>{line('th', _HEADER)}{body}</table><p>{html.escape(totals(graph))}</p>"


def totals(graph: Graph) -> str:
    """The numbers of ops and parameters, and the declared losses."""
    variables = [v for v in graph.names.variables() if v.kind is VariableType.VARIABLE]
    trainable, frozen = (
        sum(math.prod(v.value.shape) for v in variables if v.frozen == f) for f in (False, True)
    )
    text = f"{len({op.region or op for op in graph.ops()}):,} ops, {trainable:,} trainable parameters"
    if frozen:
        text += f", {frozen:,} frozen"
    return text + (f", loss: {' + '.join(graph.loss_names)}" if graph.loss_names else "")


def _rows(graph: Graph) -> list[tuple[str, ...]]:
    return [
        (v.name, "frozen variable" if v.frozen else str(v.kind), str(v.type), _formula(v))
        for v in graph.names.variables()
        if not v.literal
    ]


def _formula(variable: Variable) -> str:
    if variable.producer is None:
        return ""
    inputs = [
        (str(v.type if v.type.shape else v.value) if v.literal else v.name) for v in variable.producer.inputs
    ]
    fused = ", fused" if variable.producer.region else ""
    return f"{variable.producer.op.op_name}({', '.join(inputs)}){fused}"
