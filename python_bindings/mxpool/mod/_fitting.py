"""The loops of Module.fit and Module.score."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._errors import InvalidTypeError, InvalidValueError
from ..metric import EvalMetric
from ..model import BatchEndParam

Callbacks = list[Callable[..., Any]]


def callbacks(what: str, given: Any) -> Callbacks:
    listed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(map(callable, listed)):
        raise InvalidTypeError(f"{what} must be a function or a list of them, not {given!r}")
    return listed


def _call(functions: Callbacks, *arguments: Any) -> None:
    for function in functions:
        function(*arguments)


@contextlib.contextmanager
def _progress(epoch: int, total: int | None, metric: EvalMetric) -> Iterator[Callable[[], None]]:
    """Yields what to call after each batch."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda: None
        return
    from tqdm import tqdm

    with tqdm(desc=f"Epoch {epoch}", total=total, unit=" batches") as bar:

        def advance() -> None:
            if bar.update():  # true only when the bar was redrawn
                bar.set_postfix(dict(metric.get_global_name_value()), refresh=False)

        yield advance
        bar.total = bar.n
        bar.set_postfix(dict(metric.get_global_name_value()))


def _expected_batches(batches: Any) -> int | None:
    rows, size = getattr(batches, "num_data", None), getattr(batches, "batch_size", None)
    return -(-rows // size) if isinstance(rows, int) and isinstance(size, int) and size else None


def train_epoch(
    self: Any,
    step: Callable[[Any, EvalMetric], None],
    train_data: Any,
    eval_metric: EvalMetric,
    epoch: int,
    batch_end: Callbacks,
    total: int | None,
) -> int:
    """Returns the number of batches. Callbacks find these locals under MXNet's names."""
    start, nbatch, values = time.perf_counter(), -1, []
    eval_metric.reset()
    with _progress(epoch, total or _expected_batches(train_data), eval_metric) as advance:
        for nbatch, data_batch in enumerate(train_data):
            step(data_batch, eval_metric)
            advance()
            if batch_end:
                values = eval_metric.get_global_name_value()  # a callback may reset the metric
                _call(batch_end, BatchEndParam(epoch, nbatch, eval_metric, locals()))
    if nbatch < 0:
        raise InvalidValueError(f"train_data gave no batch in epoch {epoch}; it may need reset()")
    for name, value in values or eval_metric.get_global_name_value():
        self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
    self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.perf_counter() - start)
    return nbatch + 1


def score(
    self: Any,
    eval_data: Any,
    batches: Iterable[tuple[Any, Any]],
    eval_metric: EvalMetric,
    epoch: int,
    batch_end: Callbacks,
    score_end: Callbacks,
) -> list[tuple[str, Any]]:
    """`batches` runs each batch, and gives it with the labels that count."""
    nbatch = -1
    eval_metric.reset()
    for nbatch, (eval_batch, labels) in enumerate(batches):  # noqa: B007 (callbacks may read it)
        self.update_metric(eval_metric, labels)
        _call(batch_end, BatchEndParam(epoch, nbatch, eval_metric, locals()))
    _call(score_end, BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
    return eval_metric.get_name_value()
