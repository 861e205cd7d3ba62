"""Metrics of outputs that are numbers, not classes."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from .._errors import InvalidValueError
from ..nd import NDArray
from ._base import EvalMetric, Names, listed, pairs, register


def _errors(label: NDArray, pred: NDArray) -> npt.NDArray[np.float64]:
    """The labels minus the predictions, flattened. A vector counts as a column."""
    own, other = (each.asnumpy() for each in (label, pred))
    own, other = (each[:, None] if each.ndim == 1 else each for each in (own, other))
    try:
        errors: npt.NDArray[np.float64] = np.subtract(own, other, dtype=np.float64).ravel()
    except ValueError:
        raise InvalidValueError(
            f"labels of shape {label.shape} do not suit an output of shape {pred.shape}"
        ) from None
    return errors


def _mean_square(errors: npt.NDArray[np.float64]) -> float:
    return float(np.square(errors).sum() / errors.size)


@register
class MAE(EvalMetric):
    """The mean over batches of each one's mean absolute error."""

    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            self._add(float(np.abs(_errors(label, pred)).mean()), 1)


@register
class MSE(EvalMetric):
    """The mean over batches of each one's mean squared error."""

    def __init__(
        self, name: str = "mse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            self._add(_mean_square(_errors(label, pred)), 1)


@register
class RMSE(EvalMetric):
    """The mean over batches of each one's root mean squared error."""

    def __init__(
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            self._add(math.sqrt(_mean_square(_errors(label, pred))), 1)


@register
class Loss(EvalMetric):
    """The mean of all outputs' values, for outputs that are losses."""

    def __init__(
        self, name: str = "loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        for pred in listed(preds):
            self._add(float(pred.astype(np.float64).sum().asscalar()), pred.size)
