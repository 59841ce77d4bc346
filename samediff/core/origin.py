"""Where in the user's code something was defined."""

import linecache
import sys
from types import FrameType
from typing import NamedTuple


class Origin(NamedTuple):
    """A defining line. `cell` stands for one run of an IPython cell, and is None outside IPython."""

    file: str
    line: int = 0
    cell: object = None

    def __str__(self) -> str:
        if not self.line:
            return self.file
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f": {source}" if source else "")


def user_frame(frame: FrameType) -> tuple[FrameType, int]:
    """The nearest caller outside samediff, and how many frames above `frame` it is."""
    depth = 0
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("samediff."):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def current_origin() -> Origin:
    """The user's line that is running now."""
    frame, _ = user_frame(sys._getframe())
    return Origin(frame.f_code.co_filename, frame.f_lineno, current_cell())


def current_cell() -> object:
    """An object that stands for the IPython cell run that is under way, or None outside IPython."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is None:
        return None
    # execution_count stands still for cells that keep no history. The request of the previous run
    # is a new object each time, so it tells runs apart.
    previous = shell.last_execution_result
    return previous.info if previous else shell
