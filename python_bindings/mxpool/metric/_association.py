"""Metrics that are no mean over rows, but a function of a summary of them all."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .._checks import choice
from .._errors import InvalidValueError
from ..nd import NDArray
from ._base import EvalMetric, Names, alias, check_label_shapes, pairs, register
from ._classes import classes_of, predicted, row_ids

_Summary: TypeAlias = npt.NDArray[np.float64]


class _OfSummary(EvalMetric):
    """The mean of each batch's score ("macro"), or the score of all rows together ("micro")."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        choice("average", average, ("macro", "micro"))
        super().__init__(name, output_names, label_names, has_global_stats=True, average=average)
        self.average = average

    def _summary(self, label: NDArray, pred: NDArray) -> _Summary:
        raise NotImplementedError

    def _joined(self, a: _Summary, b: _Summary) -> _Summary:
        return a + b

    def _score(self, summary: _Summary) -> float:
        raise NotImplementedError

    def reset(self) -> None:
        super().reset()
        self._local: _Summary | None = None
        self._global: _Summary | None = None

    def reset_local(self) -> None:
        super().reset_local()
        self._local = None

    def update(self, labels: Any, preds: Any) -> None:
        summaries = [self._summary(*pair) for pair in pairs(labels, preds)]
        if not summaries:
            return
        batch = functools.reduce(self._joined, summaries)
        if self.average == "macro":
            self._add(self._score(batch), 1)
            return
        self._local, self._global = (
            batch if known is None else self._joined(known, batch)
            for known in (self._local, self._global)
        )
        self._add(0, sum(label.size for label, _ in pairs(labels, preds)))
        self.sum_metric = self._score(self._local) * self.num_inst
        self.global_sum_metric = self._score(self._global) * self.global_num_inst


def _tally(ids: npt.NDArray[np.int64], said: npt.NDArray[np.int64]) -> _Summary:
    """For each class, how often it is the label, is predicted, and is both."""
    if (lowest := min(ids.min(initial=0), said.min(initial=0))) < 0:
        raise InvalidValueError(f"a metric got the class {lowest}, but classes count from 0")
    classes = max(ids.max(initial=1), said.max(initial=1)) + 1
    counts = [np.bincount(each, minlength=classes) for each in (ids, said, ids[ids == said])]
    return np.array(counts, np.float64)


def _correlation(tally: _Summary) -> float:
    """Matthews' coefficient for any number of classes. NaN if either side has only one."""
    true, said, right = tally
    count = true.sum()
    spread = math.sqrt((count**2 - true @ true) * (count**2 - said @ said))
    return float(right.sum() * count - true @ said) / spread if spread else math.nan


class _OfTwoClasses(_OfSummary):
    def _summary(self, label: NDArray, pred: NDArray) -> _Summary:
        ids = row_ids(label, pred, 1)
        if len(np.unique(ids)) > 2:
            name = type(self).__name__
            raise InvalidValueError(f"{name} takes two classes, but the labels have more")
        return _tally((ids == 1).astype(np.int64), (predicted(pred, ids, 1) == 1).astype(np.int64))


@register
class F1(_OfTwoClasses):
    """The F1 score of class 1 of two: the mean over batches ("macro"), or of all rows ("micro")."""

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, summary: _Summary) -> float:
        true, said, right = summary[:, 1]
        return float(2 * right / (true + said)) if right else 0.0


@register
class MCC(_OfTwoClasses):
    """Matthews' correlation of two classes, averaged as in F1. It is 0 if either side has one."""

    def __init__(
        self,
        name: str = "mcc",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, summary: _Summary) -> float:
        return float(np.nan_to_num(_correlation(summary)))


@register
class PCC(_OfSummary):
    """Matthews' correlation for any number of classes, over all rows."""

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names, "micro")
        self._has_global_stats, self._kwargs = has_global_stats, {}

    def _summary(self, label: NDArray, pred: NDArray) -> _Summary:
        return _tally(*classes_of(label, pred, 1))

    def _joined(self, a: _Summary, b: _Summary) -> _Summary:
        classes = max(a.shape[1], b.shape[1])
        a, b = (np.pad(each, ((0, 0), (0, classes - each.shape[1]))) for each in (a, b))
        return a + b

    def _score(self, summary: _Summary) -> float:
        return _correlation(summary)


@register
@alias("pearsonr")
class PearsonCorrelation(_OfSummary):
    """The correlation of outputs with labels of the same shape, averaged as in F1."""

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _summary(self, label: NDArray, pred: NDArray) -> _Summary:
        """The count, the two means, and the 2 x 2 sums of products about those means."""
        check_label_shapes(label, pred, shape=True)
        values = np.array([label.asnumpy().ravel(), pred.asnumpy().ravel()], np.float64)
        means = values.mean(axis=1)
        values -= means[:, None]
        return np.array([label.size, *means, *(values @ values.T).flat])

    def _joined(self, a: _Summary, b: _Summary) -> _Summary:
        count, gap = a[0] + b[0], b[1:3] - a[1:3]
        products = a[3:] + b[3:] + np.outer(gap, gap).ravel() * a[0] * b[0] / count
        return np.array([count, *(a[1:3] + gap * b[0] / count), *products])

    def _score(self, summary: _Summary) -> float:
        spread = math.sqrt(summary[3] * summary[6])
        return float(summary[4]) / spread if spread else math.nan
