"""Libraries that only some features need."""

import importlib
from types import ModuleType

from samediff.core.errors import MissingLibraryError


def optional(module: str, feature: str, extra: str) -> ModuleType:
    """Import `module`, or say which of our extras installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingLibraryError(
            f'{feature} needs {error.name}. In a clone of samediff, run: pip install ".[{extra}]"'
        ) from None
