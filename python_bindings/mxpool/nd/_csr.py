"""csr arrays from the forms that people have them in."""

import itertools
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._checks import dtype_code
from .._errors import InvalidIndexError, InvalidTypeError, InvalidValueError
from . import _sources
from ._array import NDArray, handle_or_values

Key = tuple[int, int]


def is_scipy(source: Any) -> bool:
    return hasattr(source, "tocsr")


def from_parts(
    data: Any, indices: Any, indptr: Any, shape: tuple[int, ...] | None, key: Key, code: int
) -> _core.Array:
    columns, starts = (handle_or_values(part, dtype_code(np.int64)) for part in (indices, indptr))
    if shape is None:
        if 0 in columns.shape or len(starts.shape) != 1:
            raise InvalidValueError("csr_matrix: the shape must be given for these indices")
        shape = starts.shape[0] - 1, _sources.length_for(_core.to_numpy(columns))
    return _core.csr(shape, handle_or_values(data, code), columns, starts, key, code)


def from_scipy(matrix: Any, key: Key, code: int) -> _core.Array:
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return from_parts(matrix.data, matrix.indices, matrix.indptr, matrix.shape, key, code)


def _indices(what: str, given: Any) -> npt.NDArray[np.int64]:
    values = _sources.as_numbers(given)
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    if values.ndim != 1:
        raise InvalidValueError(f"the {what}s must be a flat list, not of shape {values.shape}")
    if (wrong := np.flatnonzero(whole != values)).size:
        raise InvalidValueError(f"{what} {values[wrong[0]]} is not a whole number")
    return whole


def from_coordinates(
    data: Any, rows: Any, columns: Any, shape: tuple[int, ...] | None, key: Key, code: int
) -> _core.Array:
    """Values at one place are added up."""
    values, rows, columns = (
        _sources.as_numbers(data),
        _indices("row", rows),
        _indices("column", columns),
    )
    if not values.shape == rows.shape == columns.shape:
        raise InvalidValueError("csr_matrix: data, rows and columns must be equally long")
    shape = shape or (_sources.length_for(rows), _sources.length_for(columns))
    if len(shape) != 2 or min(shape) < 0:
        raise InvalidValueError(f"a csr array cannot have the shape {shape}")
    if (
        wrong := np.flatnonzero(
            (rows < 0) | (rows >= shape[0]) | (columns < 0) | (columns >= shape[1])
        )
    ).size:
        raise InvalidIndexError(
            f"column {columns[wrong[0]]} of row {rows[wrong[0]]} is out of bounds for shape {shape}"
        )
    if shape[0] * shape[1] < 2**63:  # one key sorts several times faster than two
        order = np.argsort(rows * shape[1] + columns, kind="stable")
    else:
        order = np.lexsort((columns, rows))
    rows, columns = rows[order], columns[order]
    firsts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(columns, prepend=-1))
    sums = np.add.reduceat(values[order], firsts, dtype=values.dtype) if firsts.size else values
    indptr = np.searchsorted(rows[firsts], np.arange(shape[0] + 1))
    return from_parts(sums, columns[firsts], indptr, shape, key, code)


def exclusions(exclude: Any, shape: tuple[int, int], key: Key) -> _core.Array:
    """The columns to leave out of each row of scores of this shape, as a csr array."""
    if isinstance(exclude, NDArray):
        return exclude._handle
    code = dtype_code(np.bool_)
    if is_scipy(exclude):
        return from_scipy(exclude.astype(bool), key, code)
    try:
        if isinstance(exclude, str | dict):
            raise TypeError
        lists = list(exclude)
        if shape[0] == 1 and all(np.isscalar(entry) for entry in lists):
            lists = [lists]
        lengths = [len(entry) for entry in lists]
    except TypeError:
        raise InvalidTypeError(
            "exclude must be a csr array, a SciPy matrix or a list for each row, "
            f"not {exclude!r:.60}"
        ) from None
    if len(lists) != shape[0]:
        raise InvalidValueError(f"exclude has {len(lists)} rows, but the scores have {shape[0]}")
    plain = (entry.asnumpy() if isinstance(entry, NDArray) else entry for entry in lists)
    columns = _sources.as_numbers(list(itertools.chain.from_iterable(plain)))
    is_full = shape[1] > 2 and set(lengths) == {shape[1]}
    if columns.dtype == bool or (is_full and np.isin(columns, (0, 1)).all()):
        raise InvalidTypeError("exclude takes column numbers, not a mask; make the mask csr")
    rows = np.repeat(np.arange(shape[0]), lengths)
    return from_coordinates(np.ones(len(rows), bool), rows, columns, shape, key, code)
