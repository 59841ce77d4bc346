"""Example values, which eager mode shows while a graph is being built."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from samediff.compiler.feeds import converted
from samediff.compiler.session import Session
from samediff.core.types import FLOATS, NDArray
from samediff.graph.nodes import Handle, Variable
from samediff.graph.variable import Example

_UNKNOWN_SIZE = 2


def example(session: Session, variable: Handle, feeds: Mapping[str, Any]) -> Example:
    """The value for `feeds`, and for made-up ones where those are missing. Nothing is stored or used up."""
    function = session.function((session.graph.resolve(variable),), False)
    given = {v: converted(v, feeds[v.name]) for v in function.placeholders if v.name in feeds}
    missing = [v for v in function.placeholders if v not in given]
    batch = next((len(array) for v, array in given.items() if v.type.shape[:1] == (None,)), _UNKNOWN_SIZE)
    fed = [given[v] if v in given else _made_up(v, batch) for v in function.placeholders]
    stored = [v.value for v in function.program.stored]
    (value,), _, _ = function.runner.run(stored, fed, session.graph.randomness)
    return Example(np.array(value), [v.name for v in missing])


def _made_up(placeholder: Variable, batch: int) -> NDArray:
    """Floats from 0 to 1, zeros for integers and true for masks, which are in the domain of most ops."""
    sizes, dtype = placeholder.type
    shape = [(_UNKNOWN_SIZE if axis else batch) if size is None else size for axis, size in enumerate(sizes)]
    if dtype in FLOATS:
        return np.asarray(np.random.default_rng(list(placeholder.name.encode())).random(shape), dtype)
    return np.full(shape, dtype.kind == "b", dtype)
