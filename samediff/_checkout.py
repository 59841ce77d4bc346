"""Finds `ops/` and `autograd/` in a checkout where git wrote the symlinks to them as text files."""

import sys
from pathlib import Path

_package = Path(__file__).parent
if not (_package / "ops").is_dir():
    sys.modules["samediff"].__path__.append(str(_package.parent))
