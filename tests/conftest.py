import itertools
import random
import time

import jax
import pytest

from samediff import SameDiff
from samediff.core import xla


def pytest_addoption(parser):
    parser.addoption(
        "--until", type=int, help="run in a random order, and skip what is left at this Unix time"
    )


def pytest_collection_modifyitems(config, items):
    if until := config.getoption("until"):
        random.Random(until).shuffle(items)  # the same in every worker
        items.sort(key=lambda item: hasattr(item, "callspec"))  # what is skipped should be cases of sweeps


def pytest_runtest_setup(item):
    if (until := item.config.getoption("until")) and time.time() > until:
        pytest.skip("the time of --until is over")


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
