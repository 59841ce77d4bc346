"""The base of results that show themselves as a heading and tables, in text and in HTML."""

import html
from collections.abc import Sequence
from typing import TypeAlias

from samediff.core.tables import aligned

Table: TypeAlias = Sequence[Sequence[str]]  # its first row is the header


class Report:
    """Subclasses give the heading and the tables. A table that has only its header is left out."""

    def _heading(self) -> str:
        raise NotImplementedError

    def _tables(self) -> list[Table]:
        raise NotImplementedError

    def __str__(self) -> str:
        tables = [[list(map(_printable, row)) for row in table] for table in self._tables() if table[1:]]
        return "\n\n".join([self._heading(), *map(aligned, tables)])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            cells = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in row)
            return f"<tr>{cells}</tr>"

        tables = "".join(
            f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"
            for header, *rows in self._tables()
            if rows
        )
        return f"<p>{html.escape(self._heading())}</p>{tables}"


def _printable(cell: str) -> str:
    return cell if cell.isprintable() else repr(cell)[1:-1]
