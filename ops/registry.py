"""Op classes by name. A saved graph can only name what is here."""

from typing import TYPE_CHECKING, Any, TypeAlias

from samediff.core.errors import UnknownNameError, suggest

if TYPE_CHECKING:
    from samediff.ops.function import DifferentialFunction

OpClass: TypeAlias = "type[DifferentialFunction[Any]]"

_built_in: dict[str, OpClass] = {}
# Kept apart, so that a user's `Swish` never stands in for ours: by name, then by where it was defined.
_custom: dict[str, dict[str, OpClass]] = {}


def register(op_class: OpClass) -> None:
    """Note a new op class. A class that is defined again replaces its earlier self."""
    place = defined_in(op_class)
    if place is None:
        _built_in[op_class.op_name] = op_class
    else:
        _custom.setdefault(op_class.op_name, {})[place] = op_class


def defined_in(op_class: OpClass) -> str | None:
    """The dotted path of a custom op's class, or None for a built-in op."""
    if op_class.__module__.startswith("samediff.ops."):
        return None
    return f"{op_class.__module__}.{op_class.__qualname__}"


def list_ops() -> list[str]:
    """The names of the built-in ops."""
    return sorted(_built_in)


def find_op(name: str, place: str | None = None) -> OpClass:
    """The built-in op of this name, or with `place`, the custom op that was defined there."""
    if place is None:
        if name not in _built_in:
            raise UnknownNameError(f"There is no op named {name!r}.{suggest(name, _built_in)}")
        return _built_in[name]
    candidates = _custom.get(name, {})
    if place in candidates:
        return candidates[place]
    if len(candidates) == 1:  # the class has moved, as from a script to a module
        return next(iter(candidates.values()))
    if candidates:
        raise UnknownNameError(f"The custom op {place} could be any of {', '.join(candidates)}.")
    raise UnknownNameError(f"The custom op {name!r} is not defined. Define or import {place} first.")
