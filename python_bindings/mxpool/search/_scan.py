"""Search without an index."""

from typing import Any

from .. import autograd, nd
from .._checks import Integer
from ..nd import NDArray
from . import _inputs
from ._metrics import Dot, Floats, Ids, Request, metric_for, request_for


class _Scan:
    def __init__(self, metric: Dot, items: NDArray, bias: NDArray | None) -> None:
        self._table, self._bias = metric.table(items, bias), bias

    def __len__(self) -> int:
        return len(self._table.rows)

    def best(self, request: Request, k: int) -> tuple[NDArray, NDArray]:
        queries, exclude, include = request
        bias = self._table.bias
        scores = nd.FullyConnected(queries, self._table.scaled(), bias, len(self), bias is None)
        values, ids = nd.topk(scores, 1, k, "both", dtype="int64", exclude=exclude, include=include)
        return values, ids

    def fetch(self, ids: Ids) -> tuple[NDArray, NDArray | None]:
        return self._table.rows[ids], None if self._bias is None else self._bias[ids]


def topk(
    queries: Any,
    items: Any,
    k: Integer,
    bias: Any = None,
    metric: str = "dot",
    exclude: Any = None,
    include: Any = None,
) -> tuple[Floats, Ids]:
    """The scores and the ids of the best k items for each query, best first.

    `metric` is "dot", "cosine" or "l2", the squared distance. `bias` is added to each item's score.
    `exclude` and `include` are as in nd.topk. An empty slot has the id -1.
    """
    with autograd.pause():
        items = _inputs.matrix("items", items)
        queries, k = _inputs.matrix("queries", queries, items.shape[1]), _inputs.count_of(k)
        if items.context.device_type == "gpu":
            queries = queries.as_in_context(items.context)
        bias, kind = _inputs.bias_of(bias, len(items), items.context), metric_for(metric, items)
        request = request_for(kind, queries, len(items), exclude, include)
        return kind.search(_Scan(kind, items, bias), request, k)
