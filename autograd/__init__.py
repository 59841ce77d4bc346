"""Automatic differentiation: higher orders, and checks of gradients and ops."""

from samediff.autograd.checking import check_gradients
from samediff.autograd.higher import hessian, hvp, jacobian, per_example_gradients
from samediff.autograd.report import Failure, GradientCheckError, InputCheck, Report
from samediff.autograd.validation import validate_op

__all__ = [
    "Failure",
    "GradientCheckError",
    "InputCheck",
    "Report",
    "check_gradients",
    "hessian",
    "hvp",
    "jacobian",
    "per_example_gradients",
    "validate_op",
]
