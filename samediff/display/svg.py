"""Pieces of pictures. Their colours read on light and dark pages alike, since a file cannot know its page."""

import base64
import unicodedata

from samediff.core.markup import Markup, printable, tag

INK = "#1c2128"  # for text on the opaque fills of boxes
GREY = "#7d8794"  # for text and lines on the page itself
FONT_SIZE = 11
LETTER_WIDTH = 0.605 * FONT_SIZE  # a monospace font is what lets us measure text without the font
_LARGEST_STAND_IN = 100_000
_SWAP = ".samediff:has(svg){display:block!important}.samediff:has(svg)+img{display:none}"


def picture(width: float, height: float, *children: str) -> Markup:
    """A whole SVG image."""
    return tag(
        "svg",
        *children,
        xmlns="http://www.w3.org/2000/svg",
        width=round(width),
        height=round(height),
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        font_family="ui-monospace,Menlo,Consolas,DejaVu Sans Mono,monospace",
        font_size=FONT_SIZE,
        fill=GREY,
    )


def text(x: float, y: float, content: str, anchor: str | None = None, **attributes: object) -> Markup:
    """One line, with its baseline at `y`."""
    return tag("text", printable(content), x=round(x), y=round(y), text_anchor=anchor, **attributes)


def width_of(line: str) -> float:
    """The pixels that a line of text takes."""
    return LETTER_WIDTH * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in printable(line))


def shortened(line: str, letters: int) -> str:
    """`line`, without its middle if it is longer than `letters`."""
    head = (letters - 1) // 3
    return line if len(line) <= letters else f"{line[:head]}…{line[head + 1 - max(letters, 2) :]}"


def embedded(image: Markup, description: str) -> Markup:
    """An image for a notebook.

    Viewers strip SVG and style sheets from a notebook that they do not trust, such as a fresh copy. So the
    image is also there as an <img>, which has no tooltips, and a style sheet swaps the two.
    """
    if len(image) > _LARGEST_STAND_IN:
        return image
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.encode()).decode()}"
    return tag(
        "div",
        tag("style", _SWAP),
        tag("div", image, class_="samediff", style="display:none"),
        tag("img", src=source, alt=description),
    )
