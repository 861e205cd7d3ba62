"""Metrics of outputs that score classes. None of them stores a lazy output."""

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import nd
from .._checks import integer
from .._errors import InvalidIndexError, InvalidValueError
from ..nd import NDArray
from ._base import EvalMetric, Names, alias, pairs, register
from ._facts import RowFacts, facts_of

_Ids: TypeAlias = npt.NDArray[np.int64]
_Marks: TypeAlias = npt.NDArray[np.bool_]


def _ids(label: NDArray, pred: NDArray, count: int) -> _Ids:
    if label.size != count:
        raise InvalidValueError(
            f"an output of shape {pred.shape} needs {count} labels, not shape {label.shape}"
        )
    return label.asnumpy().astype(np.int64).ravel()


def row_ids(label: NDArray, pred: NDArray, axis: int = -1) -> _Ids:
    if not -pred.ndim <= axis < pred.ndim:
        raise InvalidValueError(
            f"an output of shape {pred.shape} has no axis {axis} for classes; "
            "a metric such as 'mse' or 'loss' may suit it"
        )
    return _ids(label, pred, pred.size // max(pred.shape[axis], 1))


def _facts_for(pred: NDArray, ids: _Ids) -> RowFacts | None:
    """The facts that the loss found for `pred`, but only if it had these same labels."""
    facts = facts_of(pred)
    known = (label.asnumpy().ravel() for label in facts.labels) if facts else ()
    return facts if any(np.array_equal(each, ids) for each in known) else None


def _is_nan(pred: NDArray, ids: _Ids, axis: int, asked: _Marks) -> _Marks:
    """Marks those of the `asked` rows in which the label's score is NaN, and so earns no hit."""
    if axis % pred.ndim == pred.ndim - 1 and (facts := facts_of(pred)):
        return np.asarray(asked & np.isnan(facts.log_probabilities.asnumpy()))
    found, rows = np.zeros_like(asked), np.flatnonzero(asked)
    if pred.is_lazy and len(rows):
        lines = nd.moveaxis(pred, axis, -1).reshape(len(ids), -1)
        found[rows] = np.isnan(lines[rows, ids[rows]].asnumpy())
    elif len(rows):
        found[rows] = np.isnan(_picked(pred, ids * asked, axis)[rows])
    return found


def _picked(pred: NDArray, ids: _Ids, axis: int) -> npt.NDArray[Any]:
    shape = np.delete(pred.shape, axis).tolist() or [1]
    return nd.pick(pred, ids.reshape(shape), axis=axis).asnumpy().ravel()


def predicted(pred: NDArray, ids: _Ids, axis: int) -> _Ids:
    """Each row's best class, or a wrong one if the best is the label only by being NaN."""
    if (facts := facts_of(pred)) and axis % pred.ndim == pred.ndim - 1:
        best = facts.best_classes.asnumpy()
    else:
        best = nd.argmax(pred, axis=axis, dtype="int64").asnumpy().ravel()
    return np.where(_is_nan(pred, ids, axis, best == ids), ids == 0, best)


def classes_of(label: NDArray, pred: NDArray, axis: int) -> tuple[_Ids, _Ids]:
    """The true classes and the predicted ones. An output of the labels' shape holds classes."""
    if pred.shape == label.shape:
        ids, said = _ids(label, pred, pred.size), pred.asnumpy().ravel()
        return ids, np.where(np.isnan(said), ids == 0, said).astype(np.int64)
    ids = row_ids(label, pred, axis)
    return ids, predicted(pred, ids, axis)


def _probabilities(pred: NDArray, ids: _Ids, axis: int, counts: Any) -> npt.NDArray[np.float64]:
    """The labels' probabilities in the rows that `counts` marks. Negative labels wrap around."""
    classes, counted = pred.shape[axis], ids[counts]
    if (outside := counted[(counted < -classes) | (counted >= classes)]).size:
        raise InvalidIndexError(f"a metric got the label {outside[0]}, but {classes} classes")
    if axis % pred.ndim == pred.ndim - 1 and (facts := _facts_for(pred, ids)):
        values = np.exp(facts.log_probabilities.asnumpy().astype(np.float64))
    else:
        values = _picked(pred, ids % classes, axis).astype(np.float64)
    chosen: npt.NDArray[np.float64] = values[counts]
    return chosen


@register
@alias("acc")
class Accuracy(EvalMetric):
    """The share of labels that are the best class. An output of the labels' shape holds classes."""

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis, has_global_stats=True)
        self.axis = axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            ids, best = classes_of(label, pred, self.axis)
            self._add(int(np.count_nonzero(best == ids)), len(ids))


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    """The share of labels among the best `top_k` classes. Of tied classes, the lowest go first."""

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if integer("top_k", top_k) < 1:
            raise InvalidValueError(f"top_k must be positive, not {top_k}")
        full_name = f"{name}_{top_k}"
        super().__init__(full_name, output_names, label_names, top_k=top_k, has_global_stats=True)
        self.top_k = top_k

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            ids, classes = row_ids(label, pred), pred.shape[-1]
            is_class = (ids >= 0) & (ids < classes)
            if facts := _facts_for(pred, ids):
                ranks = facts.ranks.asnumpy()
            else:
                ranks = nd.rank(pred.reshape(-1, classes), ids * is_class).asnumpy()
            hits = is_class & (ranks < self.top_k)
            self._add(int(np.count_nonzero(hits & ~_is_nan(pred, ids, -1, hits))), len(ids))


@register
@alias("ce")
class CrossEntropy(EvalMetric):
    """The mean of -log(the label's probability + eps)."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps, has_global_stats=True)
        self.eps = eps

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            chances = _probabilities(pred, row_ids(label, pred), -1, ...)
            self._add(-float(np.log(chances + self.eps).sum()), len(chances))


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """CrossEntropy under another name."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(EvalMetric):
    """The exponential of the cross-entropy, without the rows of `ignore_label`."""

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(
            name, output_names, label_names, ignore_label=ignore_label, has_global_stats=True
        )
        self.ignore_label, self.axis = ignore_label, axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            ids = row_ids(label, pred, self.axis)
            counts = ... if self.ignore_label is None else ids != self.ignore_label
            chances = _probabilities(pred, ids, self.axis, counts)
            self._add(-float(np.log(np.maximum(chances, 1e-10)).sum()), len(chances))

    def _value(self, total: Any, count: int) -> Any:
        return math.exp(super()._value(total, count))
