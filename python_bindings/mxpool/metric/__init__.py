"""Measures of a model's outputs against labels, gathered batch by batch."""

from ._association import F1, MCC, PCC, PearsonCorrelation
from ._base import (
    CompositeEvalMetric,
    CustomMetric,
    EvalMetric,
    alias,
    check_label_shapes,
    create,
    np,
    register,
)
from ._classes import Accuracy, CrossEntropy, NegativeLogLikelihood, Perplexity, TopKAccuracy
from ._values import MAE, MSE, RMSE, Loss

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Loss",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "alias",
    "check_label_shapes",
    "create",
    "np",
    "register",
]
