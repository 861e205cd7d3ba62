"""Each metric as a product with a bias, whose highest scores win."""

from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import nd
from .._checks import choice
from ..nd import NDArray, _lists
from ._inputs import cast

Floats: TypeAlias = npt.NDArray[np.float32]
Ids: TypeAlias = _lists.Ids

_TINY = 1e-300
_SAMPLE = 64
# How many more than k are measured at first, and how many results or values are held at a time.
_SPARE = 8
_AT_ONCE = 2**18


class Table(NamedTuple):
    rows: NDArray  # float32
    scales: NDArray | None  # float64: what each row is multiplied by
    bias: NDArray | None

    def scaled(self) -> NDArray:
        if self.scales is None:
            return self.rows
        wide = nd.broadcast_mul(cast(self.rows, np.float64), self.scales.reshape(-1, 1))
        return cast(wide, np.float32)


class Request(NamedTuple):
    queries: NDArray  # as the metric gave them
    exclude: NDArray | None  # csr
    include: NDArray | None  # csr, perhaps with one row for all

    def part(self, rows: Ids) -> "Request":
        queries, exclude, include = self
        ids = nd.array(rows, queries.context, np.int64)
        if include is not None and len(include) > 1:
            include = nd.take(include, ids)
        return Request(queries[rows], None if exclude is None else nd.take(exclude, ids), include)


class Source(Protocol):
    """The items, as a Table holds them."""

    def __len__(self) -> int: ...

    def best(self, request: Request, k: int) -> tuple[NDArray, NDArray]:
        """The highest products and their ids. k is at most the number of items."""

    def fetch(self, ids: Ids) -> tuple[NDArray, NDArray | None]:
        """The vectors, and the biases as they were given."""


class Dot:
    worst = -np.inf

    def __init__(self, items: NDArray) -> None:
        """`items` are the first that are searched."""

    def table(self, rows: NDArray, bias: NDArray | None) -> Table:
        return Table(cast(rows, np.float32), None, bias)

    def queries(self, rows: NDArray) -> NDArray:
        return cast(rows, np.float32)

    def search(self, source: Source, request: Request, k: int) -> tuple[Floats, Ids]:
        scores = np.full((len(request.queries), k), self.worst, np.float32)
        ids = np.full(scores.shape, -1, np.int64)
        if (filled := min(k, len(source))) and len(scores):
            self._fill(source, request, scores[:, :filled], ids[:, :filled])
        return scores, ids

    def _fill(self, source: Source, request: Request, scores: Floats, ids: Ids) -> None:
        scores[:], ids[:] = (each.asnumpy() for each in source.best(request, ids.shape[1]))


class Cosine(Dot):
    def table(self, rows: NDArray, bias: NDArray | None) -> Table:
        if rows.dtype == np.float64:  # its values may lie beyond float32's range
            largest = nd.maximum(rows.abs().max(axis=1, keepdims=True), _TINY)
            rows = cast(nd.broadcast_div(rows, largest), np.float32)
        squares = cast(rows, np.float64).square().sum(axis=1)
        return Table(rows, 1 / nd.maximum(squares, _TINY).sqrt(), bias)

    def queries(self, rows: NDArray) -> NDArray:
        return self.table(rows, None).scaled() if len(rows) else cast(rows, np.float32)


class SquaredDistance(Dot):
    """The nearest item has the highest q.x - |x|^2 / 2. That loses a distance's last digits, so it
    only finds candidates, and as many as it takes to rule out the rest."""

    worst = np.inf

    def __init__(self, items: NDArray) -> None:
        """Items that lie far from the origin are moved to it, or all would be candidates."""
        self._centre: NDArray | None = None
        self._lowest_bias = 0.0
        sample = items[:: len(items) // _SAMPLE + 1].asnumpy().astype(np.float64)
        if len(sample := sample[np.isfinite(sample).all(axis=1)]) > 1:
            centre = np.median(sample, axis=0, keepdims=True)
            centre *= (abs(sample - centre) <= abs(centre) / 2).all(
                axis=0
            )  # those subtract exactly
            if np.linalg.norm(centre) > 4 * np.median(np.linalg.norm(sample - centre, axis=1)):
                self._centre = nd.array(centre, items.context, items.dtype)

    def queries(self, rows: NDArray) -> NDArray:
        if self._centre is not None:
            dtype = np.promote_types(rows.dtype, self._centre.dtype)
            centre = cast(self._centre, dtype).as_in_context(rows.context)
            rows = nd.broadcast_sub(cast(rows, dtype), centre)
        return cast(rows, np.float32)

    def table(self, rows: NDArray, bias: NDArray | None) -> Table:
        rows = self.queries(rows)
        squares = rows.square().sum(axis=1)
        if bias is not None and len(bias):
            lowest = float(nd.topk(bias, ret_typ="value", is_ascend=True).asscalar())
            self._lowest_bias = min(self._lowest_bias, lowest)
        return Table(rows, None, (squares if bias is None else squares + bias) * -0.5)

    def _fill(self, source: Source, request: Request, scores: Floats, ids: Ids) -> None:
        k, rows = ids.shape[1], np.arange(len(ids))
        taken = min(k + _SPARE, len(source))
        while len(rows):
            doubtful = []
            for group in np.array_split(rows, min(len(rows) * taken // _AT_ONCE + 1, len(rows))):
                own = request if len(group) == len(ids) else request.part(group)
                products, found = (each.asnumpy() for each in source.best(own, taken))
                with np.errstate(all="ignore"):
                    distances = _distances(source, own.queries, found)
                    order = np.lexsort((found, distances, found < 0))[:, :k]
                    best = np.take_along_axis(distances, order, 1)
                    scores[group], ids[group] = best, np.take_along_axis(found, order, 1)
                    is_sure = self._is_sure(own.queries, best[:, -1], products[:, -1])
                doubtful.append(group[~is_sure & (found[:, -1] >= 0)])
            rows = np.concatenate(doubtful) if taken < len(source) else rows[:0]
            taken = min(8 * taken, len(source))

    def _is_sure(self, queries: NDArray, kth: Any, last_product: Any) -> Any:
        """For each row, whether no item with a product below the last could be nearer than kth."""
        squares = cast(queries, np.float64).square().sum(axis=1).asnumpy()
        # Such an item's length and the query's add up to no more than this.
        reach = 2 * np.sqrt(squares) + np.sqrt(np.maximum(kth - self._lowest_bias, 0))
        size = reach**2 + abs(kth) - self._lowest_bias
        error = (queries.shape[1] + 8) * 2.0**-24 * size + 1e-35
        is_clear = (squares - 2.0 * last_product - error > kth) & (size < 1e37)
        return is_clear | ~np.isfinite(squares)


def _distances(source: Source, queries: NDArray, ids: Ids) -> npt.NDArray[np.float64]:
    flat, step = ids.ravel(), _AT_ONCE // queries.shape[1] + 1
    distances = np.full(len(flat), np.inf)
    for first in range(0, len(flat), step):
        if len(places := first + np.flatnonzero(flat[first : first + step] >= 0)):
            rows, bias = source.fetch(flat[places])
            gaps = rows.asnumpy() - queries[places // ids.shape[1]].asnumpy().astype(np.float64)
            distances[places] = np.einsum("ij,ij->i", gaps, gaps)
            distances[places] += 0 if bias is None else bias.asnumpy()
    return distances.reshape(ids.shape)


_METRICS = {"dot": Dot, "cosine": Cosine, "l2": SquaredDistance}


def metric_for(name: str, items: NDArray) -> Dot:
    choice("metric", name, tuple(_METRICS))
    return _METRICS[name](items)


def request_for(metric: Dot, queries: NDArray, items: int, exclude: Any, include: Any) -> Request:
    shape, ctx = (len(queries), items), queries.context
    return Request(
        metric.queries(queries),
        _lists.column_lists("exclude", exclude, shape, ctx),
        _lists.column_lists("include", include, shape, ctx),
    )
