import itertools
import random
import time

import jax
import pytest

from samediff import SameDiff
from samediff.core import xla


def pytest_addoption(parser):
    parser.addoption("--until", type=int, help="skip what is left at this Unix time; shuffle elastic sweeps")


def pytest_collection_modifyitems(config, items):
    if until := config.getoption("until"):
        # Every worker must come to the same order.
        places = [number for number, item in enumerate(items) if is_elastic(item)]
        shuffled = random.Random(until).sample([items[n] for n in places], len(places))
        for number, item in zip(places, shuffled, strict=True):
            items[number] = item


def is_elastic(item):
    return item.get_closest_marker("elastic") and item.get_closest_marker("slow")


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
