import itertools

import jax
import pytest

from samediff import SameDiff
from samediff.core import xla


@pytest.fixture
def sd():
    return SameDiff(seed=0)


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever a program is compiled."""
    seen, compile_lowered = [], xla.compile_lowered

    def counted(lowered):
        seen.append(compile_lowered(lowered))
        return seen[-1]

    monkeypatch.setattr(xla, "compile_lowered", counted)
    return seen


_finished = itertools.count(1)


@pytest.fixture(autouse=True)
def _free_executables():
    # Thousands of live executables would run into the system's limit on memory maps.
    yield
    if next(_finished) % 200 == 0:
        jax.clear_caches()
