"""Writes the pages beside this file from the namespaces' classes: `python docs/reference/generate.py`.

A comment line in the body of a namespace's class is the heading of the methods below it.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path

import numpy as np

from samediff import SameDiff
from samediff.layers import FeedForwardLayers, Layers, NormalizationLayers, SequenceLayers
from samediff.namespaces import BaseOps
from samediff.namespaces.binding import Namespace

WIDTH = 110
# `name` is common to all, and the ops fill in `begin_variables` themselves.
HIDDEN_ARGUMENTS = ("self", "name", "begin_variables")
LAYER_FAMILIES = {
    "Dense, convolution and embedding": FeedForwardLayers,
    "Normalisation": NormalizationLayers,
    "Sequences": SequenceLayers,
}
NOTICE = "<!-- Written by generate.py. Edit the docstrings, then run it. -->"
COMMON = "Every method also takes `name=`. [Ops](../ops.md) has the conventions that they share."


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    found = {"sd.md": page("sd", BaseOps)}
    for attribute, value in vars(SameDiff()).items():
        if isinstance(value, Namespace):
            found[f"{attribute}.md"] = page(f"sd.{attribute}", type(value))
    return found


def page(prefix: str, namespace: type) -> str:
    index, entries = ["| Group | Methods |", "| --- | --- |"], []
    for heading, names in groups(namespace).items():
        links = []
        entries.append(f"## {heading}")
        for first, *others in synonyms(namespace, names):
            links.append(" = ".join(f"[`{name}`](#{first})" for name in (first, *others)))
            entries.append(entry(prefix, first, others, getattr(namespace, first)))
        index.append(f"| {heading} | {', '.join(links)} |")
    summary = re.sub(rf"^`{prefix}`[:.] ", "", inspect.getdoc(namespace))
    summary = summary[0].upper() + summary[1:]
    return "\n\n".join([NOTICE, f"# `{prefix}`", summary, COMMON, "\n".join(index), *entries]) + "\n"


def groups(namespace: type) -> dict[str, list[str]]:
    """The names of the methods under each heading."""
    if namespace is Layers:
        return {
            heading: [name for name in vars(family) if not name.startswith("_")]
            for heading, family in LAYER_FAMILIES.items()
        }
    _, *parts = re.split(r"^    # (.*)$", inspect.getsource(namespace), flags=re.MULTILINE)
    return {
        heading: re.findall(r"^    (\w+) = ", body, re.MULTILINE)
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    }


def synonyms(namespace: type, names: list[str]) -> list[list[str]]:
    """`names`, with those of one op together."""
    found: dict[tuple[str, str], list[str]] = {}
    for name in names:
        method = getattr(namespace, name)
        found.setdefault((method.__name__, method.__doc__), []).append(name)
    return list(found.values())


def entry(prefix: str, name: str, others: list[str], method: Callable[..., object]) -> str:
    parts = [f"### {name}", f"```text\n{call(f'{prefix}.{name}', method)}\n```", inspect.getdoc(method)]
    if others:
        parts.append(f"Also called {' and '.join(f'`{other}`' for other in others)}.")
    return "\n\n".join(parts)


def call(name: str, method: Callable[..., object]) -> str:
    """The signature without annotations, wrapped to the page's width."""
    arguments, starred = [], False
    parameters = inspect.signature(method).parameters.values()
    # Required keywords go before the optional ones.
    for each in sorted(parameters, key=lambda each: (each.kind, each.default is not each.empty)):
        if each.name in HIDDEN_ARGUMENTS:
            continue
        if each.kind is each.KEYWORD_ONLY and not starred:
            arguments.append("*")
        starred |= each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        star = "*" if each.kind is each.VAR_POSITIONAL else ""
        default = "" if each.default is each.empty else f"={literal(each.default)}"
        arguments.append(f"{star}{each.name}{default}")
    return textwrap.fill(f"{name}({', '.join(arguments)})", WIDTH, subsequent_indent=" " * 4)


def literal(value: object) -> str:
    return f'"{value}"' if isinstance(value, str | np.dtype) else repr(value)


if __name__ == "__main__":
    for file_name, text in pages().items():
        Path(__file__).with_name(file_name).write_text(text, encoding="utf-8")
