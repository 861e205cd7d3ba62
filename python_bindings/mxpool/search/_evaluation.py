"""Ranking metrics of held-out items."""

from typing import Any

import numpy as np

from .._checks import Integer
from .._errors import InvalidValueError
from ..context import cpu
from ..nd import _lists
from ..nd._array import wrap
from . import _inputs
from ._inputs import Floats, Ids
from ._scan import topk


def ranking_metrics(
    scores: Floats, best: Ids, held_out: _lists.Lists, items: int
) -> dict[str, float]:
    """`best` has each row's ids in order. One whose score is NaN got there by its number alone."""
    counts, k = np.diff(held_out.starts), best.shape[1]
    owners, entries = held_out.pairs(slice(0, len(best)))
    keys = np.arange(len(best))[:, None] * items + best
    hits = (np.isin(keys, owners * items + entries) & (best >= 0) & ~np.isnan(scores))[counts > 0]
    counts, places = counts[counts > 0], np.arange(1, k + 1)
    possible, gains = np.minimum(counts, k), 1 / np.log2(places + 1)
    of_rows = {
        "recall": hits.sum(axis=1) / counts,
        "precision": hits.sum(axis=1) / k,
        "hit_rate": hits.any(axis=1),
        "mrr": (hits / places).max(axis=1),
        "map": (hits * hits.cumsum(axis=1) / places).sum(axis=1) / possible,
        "ndcg": (hits * gains).sum(axis=1) / gains.cumsum()[possible - 1],
    }
    return {name: float(values.mean()) for name, values in of_rows.items()}


def evaluate(
    queries: Any,
    items: Any,
    held_out: Any,
    k: Integer,
    bias: Any = None,
    metric: str = "dot",
    exclude: Any = None,
    include: Any = None,
) -> dict[str, float]:
    """Recall, precision, hit_rate, mrr, map and ndcg of each query's best k.

    `held_out` has each query's right items, in any form that `exclude` takes. The results are means
    over the queries that have some.
    """
    number = _inputs.metric_number(metric)
    table, rows = _inputs.vectors(items, number, False), _inputs.vectors(queries, number)
    shape = _inputs.count_of(rows), _inputs.count_of(table)
    wanted = _lists.column_lists("held_out", held_out, shape, cpu())
    if wanted is None or len((lists := _lists.Lists.of(wanted)).columns) == 0:
        raise InvalidValueError("held_out names no item, so there is nothing to evaluate")
    scores, best = topk(wrap(rows), wrap(table), k, bias, metric, exclude, include)
    return ranking_metrics(scores, best, lists, shape[1])
