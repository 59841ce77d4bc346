"""Writing that never leaves half a file."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a draft to write, in a folder of its own. It takes the place of `path` if nothing fails."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: there is no folder {target.parent}.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save {path}: it is a folder, and a graph is saved as one file.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        draft, ordinary = Path(folder, "draft"), Path(folder, "ordinary")
        yield draft
        ordinary.touch()  # shows the permissions of a new file, which some writers do not use
        shutil.copymode(target if target.is_file() else ordinary, draft)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
