"""Iterators over other iterators."""

import contextvars
import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import InvalidValueError
from ._batches import DataBatch, DataDesc, DataIter, descriptions, no_batch, positive

if TYPE_CHECKING:
    from concurrent.futures import Future

_Renames = Sequence[Mapping[str, str]] | None


class _Wrapper(DataIter):
    """A subclass's iter_next sets `current_batch`."""

    current_batch: DataBatch | None = None

    def _batch(self) -> DataBatch:
        if self.current_batch is None:
            raise no_batch()
        return self.current_batch

    def iter_next(self) -> bool:
        raise NotImplementedError

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self._batch()

    def getdata(self) -> Any:
        return self._batch().data

    def getlabel(self) -> Any:
        return self._batch().label

    def getpad(self) -> int | None:
        return self._batch().pad

    def getindex(self) -> Any:
        return self._batch().index


def _next_of(batches: Any) -> DataBatch | None:
    try:
        batch: DataBatch = batches.next()
    except StopIteration:
        return None
    return batch


class ResizeIter(_Wrapper):
    """`size` batches a pass, from an iterator that is reset whenever it ends."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.reset_internal = data_iter, reset_internal
        self.size, self._given = positive("size", size), 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label

    def reset(self) -> None:
        self._given = 0
        if self.reset_internal:
            self.data_iter.reset()

    def iter_next(self) -> bool:
        if self._given == self.size:
            return False
        if (batch := _next_of(self.data_iter)) is None:
            self.data_iter.reset()
            if (batch := _next_of(self.data_iter)) is None:
                raise InvalidValueError("the iterator under ResizeIter has no batches")
        self.current_batch = batch
        self._given += 1
        return True


def _described(iters: list[Any], kind: str, renames: _Renames) -> list[DataDesc]:
    if renames is not None and len(renames) != len(iters):
        raise InvalidValueError(f"there are {len(iters)} iterators, but {len(renames)} renamings")
    return [
        DataDesc(names.get(desc.name, desc.name), desc.shape, desc.dtype, desc.layout)
        for batches, names in zip(iters, renames or [{}] * len(iters), strict=True)
        for desc in descriptions(getattr(batches, kind, None))
    ]


class PrefetchingIter(_Wrapper):
    """Joins the batches of iterators, each of which makes its next one on another thread.

    They must not refill the arrays of a batch that they have given.
    """

    def __init__(
        self, iters: Any, rename_data: _Renames = None, rename_label: _Renames = None
    ) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self.iters = list(iters) if isinstance(iters, list | tuple) else [iters]
        self.provide_data = _described(self.iters, "provide_data", rename_data)
        self.provide_label = _described(self.iters, "provide_label", rename_label)
        if not self.provide_data:
            raise InvalidValueError("PrefetchingIter needs an iterator that has provide_data")
        super().__init__(getattr(self.iters[0], "batch_size", 0) or self.provide_data[0].shape[0])
        self._threads = ThreadPoolExecutor(len(self.iters), "mxpool-prefetch")
        self._coming: list[Future[DataBatch | None]] = []
        self._fetch()

    def _fetch(self) -> None:
        """Starts fetching the next batches, in threads that see the caller's current context."""
        self._coming = [
            self._threads.submit(contextvars.copy_context().run, _next_of, batches)
            for batches in self.iters
        ]

    def reset(self) -> None:
        for coming in self._coming:
            coming.exception()  # waits for the fetch, without raising its error
        for batches in self.iters:
            batches.reset()
        self._fetch()

    def iter_next(self) -> bool:
        parts = [batch for coming in self._coming if (batch := coming.result()) is not None]
        if not parts:
            return False
        if len(parts) < len(self.iters) or any(part.pad != parts[0].pad for part in parts):
            raise InvalidValueError("the iterators under PrefetchingIter differ in length")
        batch = self.current_batch = copy.copy(parts[0])
        batch.data = [array for part in parts for array in part.data]
        batch.label = [array for part in parts for array in part.label or ()]
        batch.provide_data, batch.provide_label = self.provide_data, self.provide_label
        self._fetch()
        return True
