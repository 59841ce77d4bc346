"""Tuned lowerings: subclasses that stand in for a built-in op on one platform."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from samediff.ops.function import DifferentialFunction

Form = TypeVar("Form", bound=type)
_FORMS: dict[tuple[str, type], tuple[type, Callable[..., object]]] = {}


def on_cpu(suits: Callable[..., object]) -> Callable[[Form], Form]:
    """Have a class stand in for its last base wherever `suits(op, *inputs)`, which sees no values, holds."""

    def register(form: Form) -> Form:
        _FORMS["cpu", form.__bases__[-1]] = form, suits
        return form

    return register


def tuned_form(op: "DifferentialFunction[Any]", platform: str, *inputs: Any) -> "DifferentialFunction[Any]":
    """The op to run in the place of `op`, which may be itself."""
    form, suits = _FORMS.get((platform, type(op)), (None, bool))
    return form(**op.field_values()) if form and suits(op, *inputs) else op
