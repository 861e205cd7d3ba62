"""Search without an index."""

from typing import Any

from .. import _core
from .._checks import Integer
from ..nd.sparse import CSRNDArray
from . import _inputs
from ._inputs import Floats, Ids


def _sides(
    queries: Any, items: Any, bias: Any, metric: str
) -> tuple[_core.Array, _core.Array, tuple[int, _core.Array | None]]:
    number = _inputs.metric_number(metric)
    table = _inputs.vectors(items, number, may_be_one=False)
    rows = table if queries is items else _inputs.vectors(queries, number)
    return rows, table, (number, _inputs.bias_of(bias, _inputs.count_of(table)))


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
    rows, table, scores = _sides(queries, items, bias, metric)
    request = _inputs.request(rows, _inputs.count_of(table), exclude, include, dtype)
    return _inputs.on_host(_core.search_topk(rows, table, _inputs.k_of(k), scores, request))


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
    rows, table, scores = _sides(queries, items, bias, metric)
    request = _inputs.request(rows, _inputs.count_of(table), exclude, include, dtype)
    pairs = _core.search_within(rows, table, _inputs.thresholds_of(threshold), scores, request)
    return CSRNDArray(pairs)
