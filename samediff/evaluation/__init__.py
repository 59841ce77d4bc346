"""Metrics that are added up batch by batch, in plain NumPy."""

from samediff.evaluation.base import Evaluator
from samediff.evaluation.calibration import EvaluationCalibration
from samediff.evaluation.classification import Evaluation, EvaluationBinary
from samediff.evaluation.outcomes import Outcomes
from samediff.evaluation.regression import RegressionEvaluation
from samediff.evaluation.roc import ROC, ROCBinary

__all__ = [
    "ROC",
    "Evaluation",
    "EvaluationBinary",
    "EvaluationCalibration",
    "Evaluator",
    "Outcomes",
    "ROCBinary",
    "RegressionEvaluation",
]
