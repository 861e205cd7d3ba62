"""The classes of sparse arrays."""

from typing import Any, TypeVar

import numpy as np

from .. import _core
from .._dtypes import INT64
from .._errors import InvalidIndexError, UnsupportedError
from .._transaction import writing
from ..context import cpu
from . import _creation, _indexing
from ._array import NDArray, handle_or_values, is_everything
from ._invoke import Operand, invoke

_Self = TypeVar("_Self", bound="BaseSparseNDArray")


class BaseSparseNDArray(NDArray):
    """The base of sparse arrays. Writing to `data` or `indices` does not change the array."""

    __slots__ = ()
    __module__ = "mxpool.nd.sparse"

    @property
    def size(self) -> int:
        """Raises, because it could mean all elements or the stored ones."""
        raise UnsupportedError(
            f"the size of a {self.stype} array is ambiguous; use shape or data.size"
        )

    @property
    def nbytes(self) -> int:
        """The bytes of the stored values and their indices."""
        parts = range(3 if self.stype == "csr" else 2)
        return sum(NDArray(_core.sparse_part(self._handle, part)).nbytes for part in parts)

    @property
    def data(self) -> NDArray:
        """The stored values."""
        return NDArray(_core.sparse_part(self._handle, 0))

    @property
    def indices(self) -> NDArray:
        """The numbers of the stored rows, or for csr each value's column."""
        return NDArray(_core.sparse_part(self._handle, 1))

    def __repr__(self) -> str:
        return f"\n{self._tag()}"

    def _whole(self: _Self, key: Any, remedy: str) -> _Self:
        if not is_everything(key):
            raise InvalidIndexError(
                f"a {self.stype} array takes only the index [:], not {key!r:.80}; {remedy}"
            )
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        handle = self._whole(key, "write to tostype('default')")._handle
        values = handle_or_values(value, handle.dtype)
        if not values.shape and NDArray(values).asscalar() == 0:
            values = _creation.empty(self.shape, self.context, self.dtype, self.stype)._handle
        elif not values.shape:
            values, scalar = _core.empty(handle.context, handle.shape, handle.dtype), values
            NDArray(values)[...] = NDArray(scalar)
        with writing(self):
            handle.overwrite(values)

    def check_format(self, full_check: bool = True) -> None:
        """Always passes: the indices were checked when the array was made."""


class RowSparseNDArray(BaseSparseNDArray, stype="row_sparse"):
    """An array that stores some of its rows. The others are zeros."""

    __slots__ = ()
    __module__ = "mxpool.nd.sparse"

    def _rows(self, key: Any) -> NDArray:
        """The numbers of the rows that a slice or a list names."""
        if not isinstance(key, slice | list | np.ndarray | NDArray):
            raise InvalidIndexError(
                "a row_sparse array takes only the index [:], a slice of rows or a list of rows, "
                f"not {key!r:.80}; use retain, take or tostype('default')"
            )
        _, choices, shape = _indexing.select(_core.full(self.shape[:1], 0, INT64, cpu()._key), key)
        start, step, count, listed = choices[0]
        if listed is not None:
            return NDArray(listed.view(shape))
        rows: NDArray = _creation.arange(count, ctx=cpu(), dtype="int64") * step + start
        return rows

    def __getitem__(self, key: Any) -> NDArray:
        """Itself for [:]. A slice or a list of rows gives a dense copy of them."""
        return self if is_everything(key) else self.take(self._rows(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        """Rows that a slice or a list names are stored from then on, even if they are zeros."""
        if is_everything(key):
            super().__setitem__(key, value)
        else:
            values = handle_or_values(value, self._handle.dtype)
            with writing(self, key):
                _core.assign_rows(self._handle, self._rows(key)._handle, values)

    def retain(
        self, indices: Operand, out: "RowSparseNDArray | None" = None, name: str | None = None
    ) -> "RowSparseNDArray":
        """An array that stores exactly these rows."""
        kept: RowSparseNDArray = invoke("_sparse_retain", [self, indices], {}, out, name)
        return kept


class CSRNDArray(BaseSparseNDArray, stype="csr"):
    """A matrix that stores some of its elements, row after row. The others are zeros."""

    __slots__ = ()
    __module__ = "mxpool.nd.sparse"

    @property
    def indptr(self) -> NDArray:
        """Where each row's values start, and where the last one's end."""
        return NDArray(_core.sparse_part(self._handle, 2))

    def __getitem__(self, key: Any) -> "CSRNDArray":
        """A copy of a row or of a slice of rows, with two axes."""
        if is_everything(key):
            return self
        rows = range(self.shape[0])
        try:
            chosen = rows[key] if isinstance(key, slice) else range(rows[key], rows[key] + 1)
        except (TypeError, ValueError, IndexError):
            raise InvalidIndexError(
                f"a csr array of {len(rows)} rows takes a row or a slice of rows, not {key!r:.80}"
            ) from None
        if len(chosen) < 2:  # the step may be huge, and the start negative
            chosen = range(max(chosen.start, 0), max(chosen.start, 0) + len(chosen))
        return CSRNDArray(_core.slice_rows(self._handle, chosen.start, chosen.stop, chosen.step))

    def asscipy(self) -> Any:
        """A copy as a scipy.sparse.csr_matrix."""
        import scipy.sparse

        parts = self.data.asnumpy(), self.indices.asnumpy(), self.indptr.asnumpy()
        return scipy.sparse.csr_matrix(parts, shape=self.shape)
