"""Colours the boxes of a diagram by XLA's kernels, or by measured time."""

import collections

import numpy as np

from samediff.display.diagram import Box, Diagram
from samediff.inspection.plan import Plan
from samediff.inspection.profile import Profile

_PLAIN = "#f1f3f5"
_GROUPS = ("#a9d1ff", "#ffcf9e", "#a9e5b6", "#ffb8bc", "#d5c0fa", "#f1e58c", "#9fe4e6", "#f8c0e6")
_COLD, _HOT = np.array([255, 247, 230]), np.array([255, 112, 77])
_KERNELS_NAMED = 4


def show_kernels(diagram: Diagram, plan: Plan) -> str:
    """Number each box's kernels as the plan does, give boxes that share one a colour, and say so."""
    numbers: dict[str, set[int]] = collections.defaultdict(set)
    for number, kernel in enumerate(plan.kernels, 1):
        for name in kernel.op_names:
            numbers[name].add(number)
    members: dict[int, list[Box]] = collections.defaultdict(list)
    for box in diagram.frames:
        box.fill = _PLAIN
        own = sorted({number for name in box.names for number in numbers[name + "_bp" * box.backward]})
        if len(own) > _KERNELS_NAMED:
            box.lines.append(f"{len(own)} kernels")
        elif own:
            box.lines.append(f"kernel{'s' * (len(own) > 1)} {', '.join(map(str, own))}")
            for number in own:
                members[number].append(box)
    # XLA may compute an op in several kernels. Its box gets the colour of the one that spans most boxes.
    colours = 0
    for boxes in sorted(members.values(), key=len, reverse=True):
        if len(free := [box for box in boxes if box.fill == _PLAIN]) > 1:
            for box in free:
                box.fill = _GROUPS[colours % len(_GROUPS)]
            colours += 1
    return f"{plan.title}: ops that are shaded alike share a kernel"


def show_times(diagram: Diagram, profile: Profile) -> str:
    """Give each box its time, and a colour that is hotter the more that is, and say so."""
    seconds = {
        box: sum(profile.ops[name][box.backward] for name in box.names if name in profile.ops)
        for box in diagram.frames
    }
    total, most = sum(seconds.values()), max(seconds.values(), default=0)
    for box, own in seconds.items():
        box.fill = _PLAIN
        if own:
            box.lines.append(f"{own * 1e3:.3g} ms, {own / total:.0%}")
            box.fill = "#" + bytes((_COLD + (_HOT - _COLD) * own / most).astype(np.uint8)).hex()
    return f"{profile.title}: {total * 1e3:.3g} ms in ops"
