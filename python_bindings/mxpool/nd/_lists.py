"""A list of columns for each row, as `exclude` and `include` give them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .. import _core
from .._dtypes import BOOL
from .._errors import InvalidTypeError, InvalidValueError
from ..context import Context
from . import _csr, _sources
from ._array import NDArray, wrap

Ids = npt.NDArray[np.int64]


class Lists(NamedTuple):
    """A csr array's pattern, on the host."""

    starts: Ids
    columns: Ids

    @classmethod
    def of(cls, array: Any) -> "Lists":
        return cls(*(_csr.whole_numbers("column", part) for part in (array.indptr, array.indices)))

    def pairs(self, rows: slice) -> tuple[Ids, Ids]:
        """The row of each entry, counted from the first of these, and its column."""
        starts = self.starts[rows.start : rows.stop + 1]
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        return owners, self.columns[starts[0] : starts[-1]]


def _plain(given: Any) -> Any:
    is_foreign = isinstance(given, NDArray) or _sources.is_tensor(given)
    return _sources.as_numbers(given) if is_foreign else given


def _is_flat(lists: Any) -> bool:
    if isinstance(lists, np.ndarray) and lists.dtype != object:
        return lists.ndim == 1
    return all(np.isscalar(entry) for entry in lists)


def _row_starts(what: str, given: Any, rows: int) -> tuple[Any, Ids]:
    """A list for each row, and where each starts when they are laid end to end."""
    try:
        if isinstance(given, str | dict) or hasattr(given, "columns"):  # those give their labels
            raise TypeError
        lists = given if isinstance(given, Sequence | np.ndarray) else list(given)
        if (rows == 1 or what != "held_out") and _is_flat(lists):
            lists, rows = [lists], 1
        elif what == "held_out" and _is_flat(lists):
            lists = np.asarray(lists)[:, None]
        starts, lengths = _sources.working_array((len(lists) + 1,), np.int64), map(len, lists)
        starts[0] = 0
        for at in range(1, len(starts), _sources.BLOCK):
            block = list(itertools.islice(lengths, _sources.BLOCK))
            starts[at : at + len(block)] = starts[at - 1] + np.cumsum(block)
    except TypeError:
        raise InvalidTypeError(
            f"{what} must be a csr array, a SciPy matrix, a list for each row or one for all, "
            f"not {given!r:.60}"
        ) from None
    if len(lists) != rows:
        raise InvalidValueError(f"{what} has {len(lists)} rows, but the scores have {rows}")
    return lists, starts


def _blocks(lists: Any) -> Any:
    """Their entries end to end. Long arrays come as they are, which is far quicker."""
    for is_long, run in itertools.groupby(
        map(_plain, lists), lambda entry: isinstance(entry, np.ndarray) and len(entry) >= 64
    ):
        if is_long:
            for entry in run:
                yield from (
                    entry[at : at + _sources.BLOCK] for at in range(0, len(entry), _sources.BLOCK)
                )
        else:
            entries = itertools.chain.from_iterable(run)
            while block := list(itertools.islice(entries, _sources.BLOCK)):
                yield block


def _from_lists(what: str, given: Any, shape: tuple[int, int], ctx: Context) -> _core.Array:
    lists, starts = _row_starts(what, _plain(given), shape[0])
    columns, at, is_mask = _sources.working_array((int(starts[-1]),), np.int64), 0, False
    for block in map(_sources.as_numbers, _blocks(lists)):
        if is_mask := block.dtype == bool:
            break
        columns[at : at + len(block)] = _csr.whole_numbers("column", block)
        at += len(block)
    is_full = shape[1] > 2 and len(lists) > 0 and all(len(entry) == shape[1] for entry in lists)
    is_ratings = (
        is_full and np.asarray(lists[0]).dtype.kind == "f" and np.sum(columns == 0) > len(lists)
    )
    if is_mask or is_ratings or (is_full and columns.min() >= 0 and columns.max() <= 1):
        raise InvalidTypeError(
            f"{what} takes column numbers, not a mask or a dense matrix; make the mask csr, "
            "or list one row's columns with np.flatnonzero"
        )
    parts = _core.borrow(columns), _core.borrow(starts)
    return _core.csr_mask((len(lists), shape[1]), *parts, ctx._key)


def column_lists(what: str, given: Any, shape: tuple[int, int], ctx: Context) -> NDArray | None:
    """As a csr array, for scores of this shape. "include" may have one row for all, and so may a
    flat list to exclude.
    """
    if given is None:
        return None
    if what == "exclude" and isinstance(given, str) and given == "self":
        return wrap(_core.diagonal_list(*shape))
    if _csr.is_scipy(given):
        array = wrap(
            _csr.from_scipy(given if given.ndim == 2 else given.reshape(1, -1), ctx._key, BOOL)
        )
    elif isinstance(given, NDArray) and (given.stype, what) != ("default", "include"):
        array = given
    else:
        return wrap(_from_lists(what, given, shape, ctx))
    if array.stype != "csr":
        kind = "dense" if array.stype == "default" else array.stype
        raise InvalidValueError(f"{what} must be a csr array, not a {kind} one")
    has_rows = len(array) == shape[0] or (what, len(array)) == ("include", 1)
    if not has_rows or array.shape[1] > shape[1]:
        raise InvalidValueError(
            f"{what} has shape {array.shape}, "
            f"but the scores have {shape[0]} rows of {shape[1]} columns"
        )
    return array.as_in_context(ctx)
