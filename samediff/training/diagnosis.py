"""Finds out why a training step was not sound."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from samediff.core.errors import NonFiniteError, RangeError
from samediff.core.types import FLOATS, NDArray
from samediff.graph.blame import about, user_op
from samediff.graph.body import BodyOp
from samediff.graph.nodes import Variable, VariableType
from samediff.training.step import Step


def explain_failure(
    step: Step, given: Mapping[Variable, Any], words: NDArray, rows: NDArray | None
) -> NoReturn:
    """Repeat the step on the examples `rows`, and raise its failed check or the source of its NaN."""
    computed = [v for op in step.program.ops for v in op.outputs if v.type.dtype in FLOATS]
    program = step.program.computing([*step.program.outputs, *computed])
    values = {**given, **dict(zip(program.outputs, program.inspect(given, words), strict=True))}

    def is_bad(variable: Variable) -> bool:
        return variable in values and not np.isfinite(values[variable]).all()

    # Only what reaches a result matters, so walk back from one for as long as an input is bad too.
    culprit = next(filter(is_bad, [*step.losses, *step.computed]), None)
    if culprit is None:
        raise NonFiniteError(
            "A gradient or a weight has grown too large. Scale the data, or try a lower learning rate."
        )
    while culprit.producer and (earlier := next(filter(is_bad, culprit.producer.inputs), None)):
        culprit = earlier
    array = np.asarray(values[culprit])
    position = [int(i) for i in np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]]
    value = np.atleast_1d(array)[tuple(position)]
    if culprit.producer:
        advice = "Check the range of its inputs, or try a lower learning rate."
        if any(variable in values and not values[variable].size for variable in culprit.producer.inputs):
            advice = "In this batch, it was given no elements."
        if isinstance(user_op(culprit.producer).op, BodyOp):
            try:
                program.computing([culprit]).inspect(given, words, finds_nan=True)
            except RangeError as error:
                raise NonFiniteError(f"{error}\n{advice}") from None
        raise NonFiniteError(about(culprit.producer, f"It made {value} from finite inputs. {advice}"))
    if culprit.kind is VariableType.PLACEHOLDER and array.ndim and rows is not None:
        position[0] = int(rows[position[0]])
    place = f" at {position}" if array.ndim else ""
    raise NonFiniteError(f"{culprit} has the value {value}{place}.\n  defined at {culprit.origin}")
