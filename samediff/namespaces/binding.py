"""Binds op classes as the methods of a namespace."""

import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from samediff.graph.graph import Graph
from samediff.graph.variable import apply_class, plain_signature
from samediff.ops import DifferentialFunction

P = ParamSpec("P")
Out = TypeVar("Out")


class Namespace:
    """A group of methods that add ops to one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph


def method(op_class: Callable[P, DifferentialFunction[Out]]) -> Callable[Concatenate[Namespace, P], Out]:
    """A namespace method with the signature and the docstring of an op class."""

    def call(self: Namespace, /, *args: P.args, **kwargs: P.kwargs) -> Out:
        return apply_class(self._graph, op_class, *args, **kwargs)

    owner = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(call)["__signature__"] = inspect.Signature([owner, *plain_signature(op_class).parameters.values()])
    call.__doc__, call.__name__ = op_class.__doc__, vars(op_class)["op_name"]
    return call
