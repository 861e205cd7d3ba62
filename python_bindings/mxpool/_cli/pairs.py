"""Files that pair rows or users with items: what was seen, and what is held out."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from .._errors import InvalidValueError
from .._text import open_table
from .._text.lines import excerpt
from ..nd._parking import parked_array
from ..nd._sources import BLOCK, blocks
from .batches import Pairs
from .ids import Ids, Numbers, row_test
from .listing import Column

if TYPE_CHECKING:
    from .._text.table import Table

_AT_ONCE, _FEW_USERS = 1 << 18, 1 << 20


def _open(path: str, owners: Ids, items: Ids) -> tuple["Table", int, int]:
    owner, item = owners.column, items.column
    table = open_table(path, [*owner.names, *item.names], row_test(owners, items))
    if table.num_columns == 0:  # as a failed export leaves it
        raise InvalidValueError(f"'{path}' is empty; to list nothing, write its header")
    first, second = owner.find_in(table), item.find_in(table)
    if not table.header and table.num_columns == 2:
        first = 1 - (1 if second is None else second) if first is None else first
        second = 1 - first if second is None else second
    if first is None or second is None or first == second:
        options = "--user-column and " * (owner.kind == "user") + "--item-column"
        raise InvalidValueError(
            f"'{path}' must have the columns {owner.kind} and item, or give {options}"
        )
    return table, first, second


def by_row(path: str, count: int, items: Ids) -> Iterator[Pairs]:
    table, row, item = _open(path, Ids(Column("row"), count, None), items)
    for rows in table.read(_AT_ONCE, [row, item]):
        owners = table.require_below(rows, row, table.integers(rows, row), count)
        yield np.column_stack([owners, items.in_column(table, rows, item)])


class RowsOfUsers:
    """Which rows each user has."""

    def __init__(self, users_of_rows: Iterable[Numbers], rows: int, users: int) -> None:
        if rows * users >= 2**63:
            raise InvalidValueError("the rows times the users must be below 2^63")
        self._rows, self._keys, done = rows, parked_array((rows,), np.int64), 0
        for owners in users_of_rows:
            self._keys[done : done + len(owners)] = owners * rows + done + np.arange(len(owners))
            done += len(owners)
        self._keys.sort()
        overlapping = (self._keys[at : at + BLOCK + 1] // rows for at in range(0, rows, BLOCK))
        self.repeats = any(np.any(each[1:] == each[:-1]) for each in overlapping)
        # A table by user is quicker than a search, unless few of very many users are served.
        self._row_of = None
        if not self.repeats and users <= rows + _FEW_USERS:
            self._row_of = parked_array((users,), np.int64)
            self._row_of[:] = -1
            for keys in blocks(self._keys):
                self._row_of[keys // rows] = keys % rows

    def pairs(self, owners: Numbers, items: Numbers) -> Iterator[Pairs]:
        """Of rows and items, from those of users and items."""
        if self._row_of is not None:
            pairs = np.array([self._row_of.take(owners), items])
            has_all = self._rows == len(self._row_of)
            yield (pairs if has_all else pairs.compress(pairs[0] >= 0, axis=1)).T
            return
        starts = np.searchsorted(self._keys, owners * self._rows)
        counts = np.searchsorted(self._keys, (owners + 1) * self._rows) - starts
        # A user may have any number of rows, so the pairs are made a few at a time.
        ends = np.cumsum(counts)
        for first in range(0, counts.sum(), _AT_ONCE):
            places = np.arange(first, min(first + _AT_ONCE, ends[-1]))
            line = np.searchsorted(ends, places, side="right")
            keys = self._keys[starts[line] + places - (ends - counts)[line]]
            yield np.column_stack([keys % self._rows, items[line]])


def by_user(
    path: str, users: Ids, items: Ids, served: RowsOfUsers, skips_unknown_items: bool
) -> Iterator[Pairs]:
    """A user's items go to each row that has that user, if any does."""
    table, user, item = _open(path, users, items)
    numeric = [column for column, ids in ((user, users), (item, items)) if ids.texts is None]
    skipped, total, example = 0, 0, b""
    for rows in table.read(_AT_ONCE, numeric, [user, item]):
        owners = users.in_column(table, rows, user)
        total += len(owners)
        found = items.in_column(table, rows, item, skips_unknown_items)
        if (unknown := found < 0).any():
            example = example or table.texts(rows, item)[unknown.argmax()]
            skipped += int(unknown.sum())
            owners, found = owners[~unknown], found[~unknown]
        yield from served.pairs(owners, found)
    if skipped:
        hint = ". Does it have the ids that --item-ids lists?" if 2 * skipped > total else ""
        print(
            f"mxpool: skipped {skipped} seen item{'s' * (skipped > 1)} of '{path}' that the "
            f"catalogue lacks, such as {excerpt(example)}, among {total}{hint}",
            file=sys.stderr,
        )
