"""A diagram in Graphviz's DOT language, and where Graphviz puts its parts."""

import itertools
import json
from typing import NamedTuple, TypeAlias

from samediff.core.extras import optional
from samediff.core.markup import printable
from samediff.display import svg
from samediff.display.diagram import FILLS, Arrow, Box, Diagram, Frame

Point: TypeAlias = tuple[float, float]
LINE_HEIGHT = 13
_LETTERS = 34
_PER_INCH = 72
_SPARE_ARROWS = 80


class Rectangle(NamedTuple):
    left: float
    top: float
    width: float
    height: float


class Layout(NamedTuple):
    """Places in pixels from the top left. An arrow's are the control points of its curve, from its start."""

    size: Rectangle
    places: dict[Box | Frame, Rectangle]
    curves: dict[Arrow, list[Point]]


def shown_lines(box: Box) -> list[str]:
    """The lines of a box, cut to the greatest width."""
    return [svg.shortened(line, _LETTERS) for line in box.lines]


def as_dot(diagram: Diagram) -> str:
    """The diagram for Graphviz's own tools."""
    return _dot(diagram, labelled=True)[0]


def lay_out(diagram: Diagram) -> Layout:
    """Graphviz is given only sizes, so it needs no fonts and never sees a user's text."""
    source, parts = _dot(diagram, labelled=False)
    graph = optional("pygraphviz", "Drawing a graph", "draw").AGraph(string=source)
    found = json.loads(graph.draw(format="json0", prog="dot"))
    _, _, width, height = _numbers(found["bb"])
    places = {}
    for each in found.get("objects", ()):
        if "pos" in each:
            (x, y), wide, high = (
                _numbers(each["pos"]),
                *(float(each[k]) * _PER_INCH for k in ("width", "height")),
            )
            places[parts[each["name"]]] = Rectangle(x - wide / 2, height - y - high / 2, wide, high)
        else:
            left, bottom, right, top = _numbers(each["bb"])
            places[parts[each["name"]]] = Rectangle(left, height - top, right - left, top - bottom)
    curves = {}
    for edge in found.get("edges", ()):
        arrow = diagram.arrows[int(edge["id"])]
        points = [(x, height - y) for x, y in map(_numbers, edge.get("pos", "").split())]
        curves[arrow] = points[::-1] if arrow.kind == "gradient" else points
    return Layout(Rectangle(0, 0, width, height), places, curves)


def _dot(diagram: Diagram, labelled: bool) -> tuple[str, dict[str, Box | Frame]]:
    names: dict[Box | Frame, str] = {}
    numbers = itertools.count()
    look = (
        'style="rounded,filled", fontname=monospace, fontsize=11' if labelled else 'label="", fixedsize=true'
    )
    lines = ["digraph {", "nodesep=0.22; ranksep=0.3; newrank=true", f"node [shape=box, {look}]"]
    # A tidy layout of a densely connected model would take minutes.
    if len(diagram.arrows) > 2 * len(diagram.frames) + _SPARE_ARROWS:
        lines.append("nslimit=1; mclimit=0.1; splines=line")

    def add(frame: Frame) -> None:
        for child in frame.children:
            if isinstance(child, Frame):
                names[child] = f"cluster{next(numbers)}"
                lines.append(f"subgraph {names[child]} {{")
                lines.append(f"label={_quoted(child.label)}" if labelled else "margin=19")
                add(child)
                lines.append("}")
            else:
                names[child] = f"box{next(numbers)}"
                lines.append(f"{names[child]} [{_look(child) if labelled else _size(child)}]")

    add(diagram.root)
    for number, (arrow, rows) in enumerate(_spans(diagram).items()):
        upper, lower = _downwards(arrow)
        direction = ("back" if arrow.kind == "gradient" else "forward") if labelled else "none"
        style = "dashed" if arrow.kind == "control" else "solid"
        lines.append(
            f"{names[upper]} -> {names[lower]} [id={number}, minlen={rows}, dir={direction}, style={style}]"
        )
    return "\n".join([*lines, "}\n"]), {name: part for part, name in names.items()}


def _downwards(arrow: Arrow) -> tuple[Box, Box]:
    """A gradient flows upwards, beside the values that it belongs to."""
    return (arrow.end, arrow.start) if arrow.kind == "gradient" else (arrow.start, arrow.end)


def _spans(diagram: Diagram) -> dict[Arrow, int]:
    """The fewest rows that each arrow spans.

    An arrow into a layer leaves a row for the layer's weights. Otherwise they would share a row with the
    layer before, and the frames would stand side by side like stairs.
    """
    pairs, frames = list(map(_downwards, diagram.arrows)), diagram.frames
    fed = {lower for _, lower in pairs}
    weighted = {b for a, b in pairs if a not in fed and frames[a] is frames[b] is not diagram.root}
    return {
        arrow: 0 if arrow.kind == "seed" else 1 + (b in weighted and frames[a] is not frames[b])
        for arrow, (a, b) in zip(diagram.arrows, pairs, strict=True)
    }


def _size(box: Box) -> str:
    width, height = max(map(svg.width_of, shown_lines(box))) + 16, LINE_HEIGHT * len(box.lines) + 10
    return f"width={width / _PER_INCH:.3f}, height={height / _PER_INCH:.3f}"


def _look(box: Box) -> str:
    fill = _quoted(box.fill or FILLS[box.kind])
    return f"label={_quoted(*box.lines)}, tooltip={_quoted(*box.tooltip.splitlines())}, fillcolor={fill}"


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'


def _numbers(text: str) -> list[float]:
    return list(map(float, text.split(",")))
