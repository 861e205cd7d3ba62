"""Search in a table that serves many queries, and changes meanwhile."""

import os
import threading
from typing import Any

import numpy as np

from .. import _core, autograd
from .._checks import Integer
from .._dtypes import is_narrow_float
from .._errors import InvalidIndexError, InvalidTypeError, InvalidValueError
from ..context import cpu
from ..nd import NDArray, _csr, _foreign
from . import _inputs
from ._metrics import Floats, Ids, Request, metric_for, request_for

# Writes take turns, and a fork waits for the one in progress, so a child inherits no half of one.
_writing = threading.RLock()
os.register_at_fork(
    before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release
)


def _on_host(what: str, source: Any, depth: int | None = None) -> NDArray:
    return _inputs.matrix(what, source, depth).as_in_context(cpu())


def _table(what: str, source: Any, depth: int | None, copy: bool | None) -> NDArray:
    """The rows, in memory that nobody else can write to unless `copy` is false."""
    rows = _on_host(what, source, depth)
    if copy is None:
        copy = rows._handle.reads_external and not _foreign.is_read_only_mapping(source)
    if not copy:
        return rows
    if isinstance(source, NDArray) and is_narrow_float(source.dtype) and source.stype == "default":
        return _on_host(what, source.copy(), depth)
    own = _foreign.copied_matrix(source)
    return rows.copy() if own is None else NDArray(own)


def _handle(array: NDArray | None) -> _core.Array | None:
    return None if array is None else array._handle


class _Version:
    """An index as it is now, whatever is written later."""

    def __init__(self, index: _core.Index) -> None:
        self._index = index.copy()

    def __len__(self) -> int:
        return self._index.size

    def best(self, request: Request, k: int) -> tuple[NDArray, NDArray]:
        queries, exclude, include = request
        values, ids = self._index.topk(queries._handle, k, _handle(exclude), _handle(include))
        return NDArray(values), NDArray(ids)

    def fetch(self, ids: Ids) -> tuple[NDArray, NDArray]:
        vectors, bias = self._index.gather(_core.borrow(ids), True)
        return NDArray(vectors), NDArray(bias)


class Index:
    """A table on the host with its screens computed ahead. It finds what search.topk finds.

    Any number of threads may query it while others update it. It copies a table that others
    can write to, such as NumPy's or PyTorch's, but not a read-only mapping. With `copy=False` it
    reads any table where that lies, and the table must then never change.
    """

    def __init__(
        self, items: Any, bias: Any = None, metric: str = "dot", copy: bool | None = None
    ) -> None:
        with autograd.pause():
            rows = _table("items", items, None, copy)
            self._depth, self._metric = rows.shape[1], metric_for(metric, rows)
            self._index = _core.Index(*self._parts(rows, _inputs.bias_of(bias, len(rows), cpu())))

    def _parts(
        self, rows: NDArray, bias: NDArray | None
    ) -> tuple[_core.Array, _core.Array | None, _core.Array | None, _core.Array | None]:
        """The bias as it was given goes along as the core's notes."""
        bias = None if bias is None else bias.copy()
        table = self._metric.table(rows, bias)
        return table.rows._handle, _handle(table.scales), _handle(table.bias), _handle(bias)

    def __len__(self) -> int:
        return self._index.size

    def __repr__(self) -> str:
        return f"<Index of {len(self)} items of {self._depth} values>"

    def __reduce__(self) -> Any:
        raise InvalidTypeError("an Index cannot be pickled; save its table, and index that again")

    def topk(
        self, queries: Any, k: Integer, exclude: Any = None, include: Any = None
    ) -> tuple[Floats, Ids]:
        """As search.topk."""
        with autograd.pause():
            rows, k = _on_host("queries", queries, self._depth), _inputs.count_of(k)
            version = _Version(self._index)
            request = request_for(self._metric, rows, len(version), exclude, include)
            return self._metric.search(version, request, k)

    def update(self, ids: Any, rows: Any, bias: Any = None) -> None:
        """Gives these items other vectors. Without `bias` they keep theirs.

        Of a repeated id, the last counts.
        """
        with autograd.pause():
            given, vectors = _csr.whole_numbers("id", ids), _on_host("rows", rows, self._depth)
            if len(given) != len(vectors):
                raise InvalidValueError(f"there are {len(given)} ids, but {len(vectors)} rows")
            biases, size = _inputs.bias_of(bias, len(given), cpu()), len(self)
            if (outside := given[(given < 0) | (given >= size)]).size:
                raise InvalidIndexError(f"id {outside[0]} is not among the index's {size} items")
            if len(given) == 0:
                return
            rising, from_end = np.unique(given[::-1], return_index=True)
            places, listed = len(given) - 1 - from_end, _core.borrow(rising)
            with _writing:
                own = (
                    NDArray(self._index.gather(listed, False)[1])
                    if biases is None
                    else biases[places]
                )
                self._index.write(listed, *self._parts(vectors[places], own))

    def add(self, rows: Any, bias: Any = None) -> Ids:
        """Appends items, and returns their ids."""
        with autograd.pause():
            vectors = _table("rows", rows, self._depth, None)
            parts = self._parts(vectors, _inputs.bias_of(bias, len(vectors), cpu()))
            with _writing:
                ids = np.arange(len(self), len(self) + len(vectors), dtype=np.int64)
                self._index.write(_core.borrow(ids), *parts)
            return ids
