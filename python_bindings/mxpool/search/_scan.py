"""Search without an index."""

from typing import Any

from .. import _core
from .._checks import Integer
from ..nd.sparse import CSRNDArray
from . import _inputs
from ._inputs import Floats, Ids, Request


def _arguments(
    queries: Any, items: Any, bias: Any, metric: str, exclude: Any, include: Any, dtype: Any
) -> tuple[_core.Array, _core.Array, tuple[int, _core.Array | None], Request]:
    """Callers keep these in no variable, or the traceback of a refusal would hold their memory."""
    number = _inputs.metric_number(metric)
    table = _inputs.vectors(items, number, may_be_one=False)
    rows, count = (
        table if queries is items else _inputs.vectors(queries, number),
        _inputs.count_of(table),
    )
    scores = number, _inputs.bias_of(bias, count)
    return rows, table, scores, _inputs.request(rows, count, exclude, include, dtype)


def topk(
    queries: Any,
    items: Any,
    k: Integer,
    bias: Any = None,
    metric: str = "dot",
    exclude: Any = None,
    include: Any = None,
    *,
    dtype: Any = "float32",
) -> tuple[Floats, Ids]:
    """The scores and the ids of the best k items for each query, best first.

    `metric` is "dot", "cosine" or "l2", the squared distance. `bias` is added to each item's score.
    `exclude` and `include` are as in nd.topk. An empty slot has the id -1. Under "l2" the scores'
    `dtype` may be float64.
    """
    given = queries, items, bias, metric, exclude, include, dtype
    return _inputs.on_host(_core.search_topk(_inputs.k_of(k), *_arguments(*given)))


def within(
    queries: Any,
    items: Any,
    threshold: Any,
    bias: Any = None,
    metric: str = "dot",
    exclude: Any = None,
    include: Any = None,
    *,
    dtype: Any = "float32",
) -> CSRNDArray:
    """Every score at or above the threshold, or under "l2" every one at or below it.

    The result has shape (queries, items), lies on the host, and stores a score of 0 like any other.
    The threshold is a number, or one for each query. The other arguments are those of topk.
    """
    given = queries, items, bias, metric, exclude, include, dtype
    return CSRNDArray(_core.search_within(_inputs.thresholds_of(threshold), *_arguments(*given)))
