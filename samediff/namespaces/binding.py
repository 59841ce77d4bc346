"""Binds op classes as the methods of a namespace."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from samediff.core.tracebacks import short_tracebacks
from samediff.graph.graph import Graph
from samediff.graph.variable import apply_class, document
from samediff.ops import DifferentialFunction

P = ParamSpec("P")
Out = TypeVar("Out")


class Namespace:
    """A group of methods that add ops to one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __init_subclass__(cls) -> None:
        short_tracebacks(cls)


def method(op_class: Callable[P, DifferentialFunction[Out]]) -> Callable[Concatenate[Namespace, P], Out]:
    """A namespace method with the signature and the docstring of an op class."""

    def call(self: Namespace, /, *args: P.args, **kwargs: P.kwargs) -> Out:
        return apply_class(self._graph, op_class, *args, **kwargs)

    document(call, op_class)
    return call


def overloaded(
    usual: Callable[..., DifferentialFunction[Out]],
    other: Callable[..., DifferentialFunction[Out]],
    means_other: Callable[[Sequence[object]], bool],
    when: str,
) -> Callable[..., Out]:
    """A method for two ops that share a name in Java. `when` tells users which arguments mean the other."""
    first = method(usual)

    @functools.wraps(first)
    def call(self: Namespace, /, *args: Any, **kwargs: Any) -> Out:
        is_other = means_other(args) and set(kwargs) <= {"name"}
        return apply_class(self._graph, other if is_other else usual, *args, **kwargs)

    call.__doc__ = f"{inspect.getdoc(usual)}\n\n{when}"
    return call
