"""Search in a table that serves many queries, and changes meanwhile."""

import os
import threading
from typing import Any

import numpy as np

from .. import _core
from .._checks import Integer
from .._errors import InvalidTypeError
from ..nd import _foreign
from ..nd.sparse import CSRNDArray
from . import _inputs
from ._inputs import Floats, Ids, Request

# Writes take turns, and a fork waits for the one in progress, so a child inherits no half of one.
_writing = threading.RLock()
os.register_at_fork(
    before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release
)


class Index:
    """A table on the host with its screens computed ahead. It finds what search.topk finds.

    Any number of threads may query it while others update it. It copies a table that others
    can write to, such as NumPy's or PyTorch's, but not a read-only mapping. With `copy=False` it
    reads any table where that lies, and the table must then never change.
    """

    def __init__(
        self, items: Any, bias: Any = None, metric: str = "dot", copy: bool | None = None
    ) -> None:
        if isinstance(items, str | os.PathLike):
            raise InvalidTypeError("items must be an array; Index.load opens a saved index")
        number = _inputs.metric_number(metric)
        table = _foreign.watched_mapping(items) or _inputs.vectors(items, number, may_be_one=False)
        biases = _inputs.bias_of(bias, _inputs.count_of(table))
        self._index = _core.Index(table, number, biases, None if copy is None else bool(copy))

    @classmethod
    def load(cls, path: str | os.PathLike[str], mmap: bool | None = None) -> "Index":
        """Opens a file that `save` wrote, and refuses a damaged one.

        A mapped index stays in its file, outside the budget. By default only a small one is copied.
        """
        index = cls.__new__(cls)
        index._index = _core.Index.load(path, None if mmap is None else bool(mmap))
        return index

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the index as it is now. The file is replaced whole, or not at all."""
        self._index.save(path)

    @property
    def metric(self) -> str:
        """The name of the metric."""
        return _inputs.METRICS[self._index.metric]

    @property
    def next_id(self) -> int:
        """The id that the next new item gets. It counts removed items too, as `len` does not."""
        return self._index.next_id

    def __len__(self) -> int:
        return self._index.size

    def __repr__(self) -> str:
        return f"<Index of {len(self)} items of {self._index.depth} values>"

    def __reduce__(self) -> Any:
        raise InvalidTypeError("an Index cannot be pickled; use its save, and Index.load")

    def _arguments(
        self, queries: Any, exclude: Any, include: Any, dtype: Any
    ) -> tuple[_core.Array, Request]:
        rows = _inputs.vectors(queries, self._index.metric)
        return rows, _inputs.request(rows, self.next_id, exclude, include, dtype)

    def topk(
        self,
        queries: Any,
        k: Integer,
        exclude: Any = None,
        include: Any = None,
        *,
        dtype: Any = "float32",
    ) -> tuple[Floats, Ids]:
        """As search.topk."""
        given = queries, exclude, include, dtype
        return _inputs.on_host(self._index.topk(_inputs.k_of(k), *self._arguments(*given)))

    def within(
        self,
        queries: Any,
        threshold: Any,
        exclude: Any = None,
        include: Any = None,
        *,
        dtype: Any = "float32",
    ) -> CSRNDArray:
        """As search.within. The result has a column for each id below `next_id`."""
        thresholds, given = _inputs.thresholds_of(threshold), (queries, exclude, include, dtype)
        return CSRNDArray(self._index.within(thresholds, *self._arguments(*given)))

    def update(self, ids: Any, rows: Any, bias: Any = None) -> None:
        """Gives these items other vectors. Without `bias` they keep theirs.

        Of a repeated id, the last counts.
        """
        listed, vectors = _inputs.ids_of(ids), _inputs.vectors(rows, self._index.metric)
        biases = _inputs.bias_of(bias, _inputs.count_of(listed))
        with _writing:
            self._index.update(listed, vectors, biases)

    def add(self, rows: Any, bias: Any = None) -> Ids:
        """Appends items, and returns their ids."""
        vectors = _inputs.vectors(rows, self._index.metric)
        count = _inputs.count_of(vectors)
        biases = _inputs.bias_of(bias, count)
        with _writing:
            return self._index.add(vectors, biases) + np.arange(count, dtype=np.int64)

    def remove(self, ids: Any) -> None:
        """Drops these items for good. No other item's id changes."""
        listed = _inputs.ids_of(list(ids) if isinstance(ids, set | frozenset) else ids)
        with _writing:
            self._index.remove(listed)
