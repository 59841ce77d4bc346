"""Notices when a notebook has changed the code behind a custom op, so that nothing compiled goes stale."""

import types
from typing import Any

from samediff.core.origin import current_cell
from samediff.ops import registry


class _Watch:
    """The global names that custom ops use, and what they stood for when the current cell was first seen."""

    def __init__(self) -> None:
        self.changes = 0
        self._moment: tuple[object, int] = (None, 0)
        self._bindings: list[tuple[dict[str, Any], str, Any]] = []

    def look(self) -> None:
        cell = current_cell()
        if cell is None or (cell is self._moment[0] and len(registry.custom_classes) == self._moment[1]):
            return
        self._moment = cell, len(registry.custom_classes)
        self.changes += any(scope.get(name) is not value for scope, name, value in self._bindings)
        self._bindings = _bindings(list(registry.custom_classes))


_watch = _Watch()


def code_version() -> int:
    """A number that grows when an op's class, or a global that its code uses, is defined again in a cell."""
    if registry.custom_classes:
        _watch.look()
    return len(registry.successors) + _watch.changes


def _bindings(waiting: list[Any]) -> list[tuple[dict[str, Any], str, Any]]:
    """Follow classes and functions to the globals that they name, without leaving the user's module."""
    found, seen = [], set()
    while waiting:
        item = waiting.pop()
        item = getattr(item, "__wrapped__", item)  # a jitted or static function
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, type):
            own = [base for base in item.__mro__ if base.__module__ == item.__module__]
            waiting.extend(value for base in own for value in vars(base).values() if callable(value))
        elif isinstance(item, types.FunctionType):
            scope = item.__globals__
            for name in _names(item.__code__) & scope.keys():
                found.append((scope, name, scope[name]))
                if callable(scope[name]) and getattr(scope[name], "__module__", None) == item.__module__:
                    waiting.append(scope[name])
    return found


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)
