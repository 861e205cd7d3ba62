"""Batches from arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import nd
from .._checks import choice
from .._dtypes import DTYPES
from .._errors import InvalidTypeError, InvalidValueError
from ..context import current_context
from ..nd import NDArray, _csr, _parking, _sources
from ..nd._array import shared
from ._batches import DataBatch, DataDesc, DataIter, no_batch, positive


class _Source:
    """One input, as it was when the iterator was made. NumPy's may be larger than the budget."""

    def __init__(self, name: str, given: Any, axis: int) -> None:
        self.name, self._axis, self._ctx = name, axis, current_context()
        self._values: NDArray | npt.NDArray[Any]
        if _csr.is_scipy(given):
            self._values = nd.array(given, dtype=DTYPES[_sources.source_dtype(given.tocsr().data)])
        elif isinstance(given, NDArray):
            self._values = shared(given)
        else:
            self._values = values = _sources.as_numbers(given)
            if not isinstance(given, np.memmap):
                self._values = _parking.parked_array(values.shape, values.dtype)
                self._values[...] = values
        if not self._values.shape:
            raise InvalidValueError(f"'{name}' is a scalar, and has no rows")
        self.shape = self._values.shape
        if axis >= len(self.shape):
            raise InvalidValueError(
                f"'{name}' has shape {self.shape}, but the layout has the batch on axis {axis}"
            )
        self.dtype = (
            self._values.dtype
            if isinstance(self._values, NDArray)
            else DTYPES[_sources.source_dtype(self._values)]
        )

    def rows(self, rows: npt.NDArray[np.int64]) -> NDArray:
        values = self._values
        if not isinstance(values, NDArray):
            return nd.array(values[(slice(None),) * self._axis + (rows,)], self._ctx, self.dtype)
        return values.take(nd.array(rows, values.context, np.int64), self._axis)

    def whole(self, order: npt.NDArray[np.int64] | None) -> NDArray:
        if not isinstance(self._values, NDArray):
            self._values = nd.array(self._values, self._ctx, self.dtype)
        return self._values if order is None else self.rows(order)

    def describe(self, batch_size: int, layout: str) -> DataDesc:
        shape = (*self.shape[: self._axis], batch_size, *self.shape[self._axis + 1 :])
        return DataDesc(self.name, shape, self.dtype, layout)


class _Whole:
    """NDArrayIter's `data` or `label`: pairs of name and array, in the order of this pass.

    The arrays are made on demand, as they count against the budget. This is not a property, because
    a property would stop a subclass from setting an attribute of the same name.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._sources = f"_{name}"

    def __get__(self, batches: "NDArrayIter | None", owner: type | None = None) -> Any:
        if batches is None:
            return self
        return [(each.name, each.whole(batches._order)) for each in getattr(batches, self._sources)]


def _sources_of(given: Any, default_name: str, axis: int) -> list[_Source]:
    """The inputs, sorted by name as in MXNet."""
    if given is None:
        return []
    if isinstance(given, list | tuple):
        if any(np.isscalar(entry) for entry in given):
            raise InvalidTypeError(
                f"a list holds one array for each input; make '{default_name}' an array"
            )
        numbered = {f"_{i}_{default_name}": entry for i, entry in enumerate(given)}
        given = {default_name: given[0]} if len(given) == 1 else numbered
    elif not isinstance(given, Mapping):
        given = {default_name: given}
    return [_Source(name, given[name], axis) for name in sorted(given)]


class NDArrayIter(DataIter):
    """Batches of the rows of arrays: dense or csr, alone, in a list or in a dictionary.

    A short last batch is filled from the start ("pad"), dropped ("discard"), or put at the front of
    the next pass ("roll_over").
    """

    data = _Whole()
    label = _Whole()

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(positive("batch_size", batch_size))
        choice("last_batch_handle", last_batch_handle, ("pad", "discard", "roll_over"))
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        if not isinstance(layout, str) or (axis := DataDesc.get_batch_axis(layout)) < 0:
            raise InvalidValueError(f"layout is {layout!r}, but must mark the batch's axis with N")
        self.layout = layout
        self._data = _sources_of(data, data_name, axis)
        self._label = _sources_of(label, label_name, axis)
        if not self._data:
            raise InvalidValueError("NDArrayIter needs at least one array of data")
        self.num_data = self._data[0].shape[axis]
        for source in self._data + self._label:
            if source.shape[axis] != self.num_data:
                raise InvalidValueError(
                    f"'{source.name}' has {source.shape[axis]} rows, "
                    f"but '{self._data[0].name}' has {self.num_data}"
                )
        self.provide_data, self.provide_label = (
            [each.describe(self.batch_size, layout) for each in sources]
            for sources in (self._data, self._label)
        )
        self.hard_reset()

    def hard_reset(self) -> None:
        """As reset, but forgets rows that were to roll over."""
        self._held_over = np.empty(0, np.int64)
        self.reset()

    def reset(self) -> None:
        self._order: npt.NDArray[Any] | None = None  # so that two orders never exist at once
        if self.shuffle:
            self._order = _parking.parked_range(
                self.num_data, "i4" if self.num_data < 2**31 else "i8"
            )
            np.random.shuffle(self._order)
        self._position, self._pad, self._is_rolled_over = 0, 0, False
        self._batch_rows: npt.NDArray[np.int64] | None = None

    def _rows(self, first: int, count: int) -> npt.NDArray[np.int64]:
        places = np.arange(first, first + count, dtype=np.int64) % self.num_data
        return places if self._order is None else self._order[places]

    def iter_next(self) -> bool:
        """As in MXNet, this also stops at a short last batch that `next` would not give."""
        held = len(self._held_over)
        left, wanted = self.num_data - self._position, self.batch_size - held
        if left <= 0:
            return False
        count = wanted if self.last_batch_handle == "pad" else min(wanted, left)
        self._batch_rows = np.concatenate([self._held_over, self._rows(self._position, count)])
        self._pad, self._is_rolled_over = held + max(count - left, 0), held > 0
        self._held_over = self._held_over[:0]
        self._position += count
        return True

    def _current_rows(self) -> npt.NDArray[np.int64]:
        if self._batch_rows is None:
            raise no_batch()
        return self._batch_rows

    def getdata(self) -> list[NDArray]:
        return [source.rows(self._current_rows()) for source in self._data]

    def getlabel(self) -> list[NDArray]:
        return [source.rows(self._current_rows()) for source in self._label]

    def getpad(self) -> int:
        return self._pad

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        if len(rows := self._current_rows()) < self.batch_size:
            if self.last_batch_handle == "roll_over":
                self._held_over = rows
            raise StopIteration
        batch = DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())
        batch.provide_data, batch.provide_label = self.provide_data, self.provide_label
        batch._is_rolled_over = self._is_rolled_over
        return batch
