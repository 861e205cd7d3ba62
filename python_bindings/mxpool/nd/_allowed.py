"""The `include` of topk and rank. Only listed columns are computed, for a few rows at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import _core
from .._dtypes import BOOL
from . import _csr, _lists
from ._array import NDArray, wrap
from ._lists import Ids

# Rows with lists of their own share the union of those, up to this many scores.
_MOST_SCORES = 2**14


class Group(NamedTuple):
    rows: slice
    columns: Ids  # rising
    scores: NDArray  # of those rows and columns
    exclude: NDArray  # those of them that may not appear


def _groups(starts: Ids) -> Iterator[slice]:
    first, rows = 0, len(starts) - 1
    while first < rows:
        ends = starts[first + 1 : first + 129] - starts[first]
        sizes = ends * np.arange(1, len(ends) + 1)
        count = max(int(np.searchsorted(sizes, _MOST_SCORES)), 1)
        yield slice(first, first + count)
        first += count


def _among(columns: Ids, lists: _lists.Lists, rows: slice) -> tuple[Ids, Ids]:
    """The rows, from the first, and the places in `columns` of those entries that it has."""
    owners, entries = lists.pairs(rows)
    places = np.searchsorted(columns, entries)
    is_there = places < len(columns)
    is_there[is_there] = columns[places[is_there]] == entries[is_there]
    return owners[is_there], places[is_there]


def narrowed(
    scores: NDArray, include: NDArray, exclude: NDArray | None, least: int, also: Ids | None = None
) -> Iterator[Group]:
    """Each group has at least `least` columns, and those that `also` names for its rows."""
    allowed, count = _lists.Lists.of(include), len(scores)
    excluded = None if exclude is None else _lists.Lists.of(exclude)
    is_shared = len(include) == 1
    for rows in [slice(0, count)] if is_shared else _groups(allowed.starts):
        height, own = rows.stop - rows.start, slice(0, 1) if is_shared else rows
        listed = allowed.columns[allowed.starts[own.start] : allowed.starts[own.stop]]
        extra = np.arange(least * (len(listed) < least or own.stop - own.start > 1))
        extra = extra if also is None else np.append(extra, also[rows])
        is_whole = own.stop - own.start == 1 and len(extra) == 0
        columns = listed if is_whole else np.union1d(listed, extra)
        forbidden = np.ones((own.stop - own.start, len(columns)), bool)
        forbidden[(0, slice(None)) if is_whole else _among(columns, allowed, own)] = False
        owners, places = np.nonzero(forbidden)
        if is_shared:
            owners, places = np.repeat(np.arange(height), len(places)), np.tile(places, height)
        if excluded is not None:
            more = _among(columns, excluded, rows)
            owners, places = np.append(owners, more[0]), np.append(places, more[1])
        shape, key = (height, len(columns)), scores.context._key
        left_out = _csr.from_coordinates(
            np.ones(len(owners), bool), owners, places, shape, key, BOOL
        )
        chosen = scores[rows].take(NDArray(_core.borrow(columns)), axis=1)
        yield Group(rows, columns, chosen, wrap(left_out))
