"""What the tables of cases are written with."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Seeded again before each table is read, so that adding a case changes no other table.
rng = np.random.default_rng(0)


@dataclass
class Case:
    """`reference(*inputs, **attributes)` computes what the op should. An input may be a list of arrays."""

    op: str
    reference: Callable
    inputs: tuple
    attributes: dict
    is_variant: bool = False


def case(op, reference, *inputs, **attributes):
    """A case that gets every check."""
    return Case(op, reference, inputs, attributes)


def variant(op, reference, *inputs, **attributes):
    """A further case of an op, such as an empty input, for which its values and `validate_op` are enough."""
    return Case(op, reference, inputs, attributes, is_variant=True)


def normal(*shape):
    return rng.normal(size=shape)


def between(low, high, *shape):
    return rng.uniform(low, high, shape)


def integers(low, high, *shape):
    return rng.integers(low, high, shape, "int32")


def bools(*shape):
    return rng.random(shape) < 0.5
