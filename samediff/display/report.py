"""The base of results that show themselves as a heading and tables, in text and in HTML."""

from collections.abc import Iterable

from samediff.core.markup import Markup, Table, printable, table, tag
from samediff.core.tables import aligned

_ROWS_WITHOUT_SCROLLING = 16


class Report:
    """Subclasses give the heading and the tables. A table that has only its header is left out."""

    def _heading(self) -> str:
        raise NotImplementedError

    def _tables(self) -> list[Table]:
        raise NotImplementedError

    def _panels(self) -> list[Markup]:
        """What a notebook shows under the heading."""
        return tables(self._tables())

    def __str__(self) -> str:
        return as_text(self._heading(), self._tables())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self._heading(), self._panels())


def as_text(heading: str, shown: Iterable[Table]) -> str:
    """A heading over tables."""
    cleaned = [[list(map(printable, row)) for row in rows] for rows in shown if rows[1:]]
    return "\n\n".join([heading, *map(aligned, cleaned)])


def as_html(heading: str, panels: Iterable[Markup]) -> Markup:
    """A heading over panels, which stand side by side as far as there is room."""
    style = "display:inline-block;vertical-align:top;margin:0 24px 8px 0;max-width:100%"
    return tag("div", tag("p", tag("strong", heading)), *(tag("div", panel, style=style) for panel in panels))


def tables(shown: Iterable[Table]) -> list[Markup]:
    """The tables as panels, of which the long ones scroll."""
    return [
        scrolling(table(rows)) if len(rows) > _ROWS_WITHOUT_SCROLLING else table(rows)
        for rows in shown
        if rows[1:]
    ]


def scrolling(content: Markup, height: int = 420) -> Markup:
    """`content` in a frame of at most `height` pixels."""
    return tag("div", content, style=f"max-height:{height}px;overflow:auto")


def in_bytes(count: int) -> str:
    """A size to three digits, such as 1.25 MB."""
    power = min((len(str(round(float(f"{count:.3g}")))) - 1) // 3, 4)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
