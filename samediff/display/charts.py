"""Line charts and shaded matrices for notebooks, which need no plotting library."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from samediff.core.markup import Markup, Table, table, tag
from samediff.core.types import NDArray
from samediff.display import svg

_COLOURS = (
    "#3b8ae6",
    "#e8802a",
    "#2fa566",
    "#e0565b",
    "#9d74dc",
    "#b0835a",
    "#d96bb5",
    "#a3a020",
    "#1fa9b8",
    svg.GREY,
)
MAX_LINES = len(_COLOURS)
_LEFT, _TOP, _WIDTH, _HEIGHT, _LINE = 56, 24, 250, 180, 15


def line_chart(
    lines: Mapping[str, tuple[Any, Any]],
    x_label: str,
    y_label: str,
    *,
    unit: bool = False,
    diagonal: bool = False,
) -> Markup:
    """A line for each pair of xs and ys, without the points that are not finite.

    With `unit`, both axes run from 0 to 1. A line whose name is empty is not in the legend.
    """
    points = [np.array(pair, float).reshape(2, -1) for pair in lines.values()]
    points = [pair[:, np.isfinite(pair).all(axis=0)] for pair in points]
    xs, ys = np.array([[0, 1], [0, 1]]) if unit else np.hstack([np.zeros((2, 0)), *points])
    x_ticks, x_share = _axis(xs, whole=not unit)
    y_ticks, y_share = _axis(ys, whole=False)

    def place(x: Any, y: Any) -> NDArray:
        return np.array([_LEFT + _WIDTH * x_share(x), _TOP + _HEIGHT * (1 - y_share(y))]).T.round(1)

    def line(places: NDArray, colour: str, **style: object) -> Markup:
        # Many points share a pixel, and a curve may have millions of them.
        moves = np.abs(np.diff(places.round(), axis=0, prepend=-1)).any(axis=1)
        path = " ".join(f"{x:g},{y:g}" for x, y in places[moves])
        return tag("polyline", points=path, fill="none", stroke=colour, **style)

    (left, bottom), (right, top) = corners = place(x_ticks[[0, -1]], y_ticks[[0, -1]])
    parts = [svg.text(left, 12, y_label), svg.text((left + right) / 2, bottom + 32, x_label, "middle")]
    for tick, (_, y) in zip(y_ticks, place(np.full_like(y_ticks, x_ticks[0]), y_ticks), strict=True):
        parts.append(line(np.array([[left, y], [right, y]]), svg.GREY, opacity=0.3))
        parts.append(svg.text(left - 6, y + 4, f"{tick:.6g}", "end"))
    for tick, (x, _) in zip(x_ticks, place(x_ticks, np.full_like(x_ticks, y_ticks[0])), strict=True):
        parts.append(svg.text(x, bottom + 16, f"{tick:.6g}", "middle"))
    if diagonal:
        parts.append(line(corners, svg.GREY, stroke_dasharray="4 4"))
    names = [svg.shortened(name, 24) for name in lines]
    for row, (name, pair, colour) in enumerate(zip(names, points, _COLOURS, strict=False)):
        places = place(*pair)
        parts.append(line(places, colour, stroke_width=2, stroke_linejoin="round"))
        parts += [tag("circle", cx=x, cy=y, r=2.5, fill=colour) for x, y in places if len(places) <= 20]
        parts.append(svg.text(right + 14, top + 8 + _LINE * row, name, fill=colour))
    width = right + 20 + max(map(svg.width_of, names), default=0)
    return svg.embedded(svg.picture(width, bottom + 40, *parts), f"{y_label} against {x_label}")


def shaded_matrix(rows: Table, counts: NDArray) -> Markup:
    """A table of `counts` after a column of names, shaded by each one's share of its row.

    The diagonal is blue and the rest is red. The root of the share lets rare mistakes be seen.
    """
    depth = 0.7 * np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300))
    colours = [
        [
            "",
            *(
                f"rgba({'59,138,230' if i == j else '224,86,91'},{a:.2f})" if a else ""
                for j, a in enumerate(row)
            ),
        ]
        for i, row in enumerate(depth)
    ]
    return table(rows, colours)


def _axis(values: NDArray, whole: bool) -> tuple[NDArray, Callable[[Sequence[float]], NDArray]]:
    """Round numbers that span `values`, and the function that says how far along them a value lies."""
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    if not whole and low > 0 and high > 100 * low:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        stride = math.ceil((last - first) / 5)
        powers = np.arange(first, last + stride, stride, dtype=float)
        return 10**powers, lambda value: (np.log10(value) - first) / (powers[-1] - first)
    span = max(high - low, 1e-4 * abs(high)) or 1.0
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = max(next(power * n for n in (1, 2, 5, 10) if power * n >= span / 5), float(whole))
    first = math.floor(low / step)
    ticks = step * np.arange(first, max(math.ceil(high / step), first + 1) + 1)
    return ticks, lambda value: (np.asarray(value) - ticks[0]) / (ticks[-1] - ticks[0])
