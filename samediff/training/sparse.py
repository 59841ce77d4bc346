"""Gradients that touch only some rows of a table, as an embedding's does."""

from typing import NamedTuple

from samediff.core.types import HALVES
from samediff.graph.nodes import Variable
from samediff.ops.backward import Backward
from samediff.ops.catalogue.binary import Add
from samediff.ops.catalogue.indexing import EmbeddingLookup, Gather


class Rows(NamedTuple):
    """The gradient of the rows that one lookup has read."""

    ids: Variable
    grad: Variable


def row_gradients(table: Variable, grad: Variable) -> list[Rows] | None:
    """The lookups whose gradients add up to `grad`, or None if the table is used in any other way."""
    if table.type.dtype in HALVES:  # each repeat of an id would round the row again
        return None
    found, waiting = [], [grad]
    while waiting:
        op = waiting.pop().producer
        if op and isinstance(op.op, Add):
            waiting += op.inputs
        elif op and isinstance(op.op, Backward) and _reads_rows(op.op.op) and op.inputs[0] is table:
            (_, ids), _, (rows,), _ = op.op.arguments(op.inputs)
            found.append(Rows(ids, rows))
        else:
            return None
    return found


def _reads_rows(op: object) -> bool:
    return type(op) is EmbeddingLookup or (type(op) is Gather and op.axis == 0 and op.mode == "error")
