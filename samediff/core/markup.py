"""HTML and SVG in which a user's text stays text."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

Table: TypeAlias = Sequence[Sequence[str]]  # its first row is the header

_NUMBER = re.compile(r"(-?[\d.,]+(e[-+]\d+)?( ?(%|[kMGT]?B))?|nan|)")


class Markup(str):
    """Text that is HTML already, which `tag` does not escape again."""


def printable(text: str) -> str:
    """`text` with control characters spelt out. XML forbids most of them, and a terminal obeys them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def joined(parts: Iterable[str]) -> Markup:
    """The parts one after another, with all that is not `Markup` escaped."""
    return Markup("".join(part if isinstance(part, Markup) else _escaped(part) for part in parts))


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """An element, without the attributes that are None. An underscore in their names is a hyphen."""
    settings = "".join(
        f' {key.strip("_").replace("_", "-")}="{_escaped(f"{v:.6g}" if isinstance(v, float) else str(v))}"'
        for key, v in attributes.items()
        if v is not None
    )
    inside = "" if name == "img" else f"{joined(children)}</{name}>"
    return Markup(f"<{name}{settings}>{inside}")


def table(rows: Table, backgrounds: Sequence[Sequence[str]] = ()) -> Markup:
    """A table with columns of numbers set to the right. `backgrounds` may colour its body's cells."""
    header, *body = rows
    sides = [
        "right" if all(_NUMBER.fullmatch(row[n]) for row in body) else "left" for n in range(len(header))
    ]

    def line(kind: str, row: Sequence[str], colours: Sequence[str] = ()) -> Markup:
        styles = [f"text-align:{side}" for side in sides]
        for position, colour in enumerate(colours):
            styles[position] += f";background-color:{colour}" if colour else ""
        return tag("tr", *(tag(kind, cell, style=style) for cell, style in zip(row, styles, strict=True)))

    lines = (line("td", row, backgrounds[n] if backgrounds else ()) for n, row in enumerate(body))
    return tag("table", tag("thead", line("th", header)), tag("tbody", *lines), style="margin:4px 0")


def _escaped(text: str) -> str:
    return html.escape("\n".join(map(printable, text.split("\n"))))
