"""One report of all the ops that cannot be carried from one format to another."""

from collections.abc import Sequence

from samediff.core.errors import UnsupportedError

_NAMES_SHOWN = 3


class Problems:
    """The ops that have been refused so far, by kind and reason."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}

    def note(self, kind: str, reason: Exception, name: str) -> None:
        """Note that the op `name` has been refused."""
        self._names.setdefault(f"{kind}: {reason}", []).append(name)

    def require_none(self, headline: str) -> None:
        """Raise an error that lists them all, if there are any."""
        if self._names:
            lines = [f"\n  {problem} ({some(names)})" for problem, names in sorted(self._names.items())]
            raise UnsupportedError(f"{headline}:{''.join(lines)}")


def some(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
