"""Files that pair rows or users with items: what was seen, and what is held out."""

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from .._errors import InvalidValueError
from .._text import open_table
from .._text.lines import excerpt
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


def _spread(user_of_row: Numbers, users: int) -> Callable[[Numbers, Numbers], Iterator[Pairs]]:
    """Gives a function from users and their items to pairs of rows and items."""
    order = np.argsort(user_of_row, kind="stable")
    ordered = user_of_row[order]

    def pairs_of(owners: Numbers, items: Numbers) -> Iterator[Pairs]:
        starts = np.searchsorted(ordered, owners)
        counts = np.searchsorted(ordered, owners, side="right") - starts
        # A user may have any number of rows, so the pairs are made a few at a time.
        ends = np.cumsum(counts)
        for first in range(0, counts.sum(), _AT_ONCE):
            places = np.arange(first, min(first + _AT_ONCE, ends[-1]))
            line = np.searchsorted(ends, places, side="right")
            yield np.column_stack(
                [order[starts[line] + places - (ends - counts)[line]], items[line]]
            )

    # A table by user is quicker than a search, unless few of very many users are served.
    if users > len(order) + _FEW_USERS or np.any(ordered[1:] == ordered[:-1]):
        return pairs_of
    row_of = np.full(users, -1)
    row_of[user_of_row] = np.arange(len(user_of_row))

    def looked_up(owners: Numbers, items: Numbers) -> Iterator[Pairs]:
        pairs = np.array([row_of.take(owners), items])
        yield (pairs if len(order) == users else pairs.compress(pairs[0] >= 0, axis=1)).T

    return looked_up


def by_user(
    path: str, users: Ids, items: Ids, user_of_row: Numbers, skips_unknown_items: bool
) -> Iterator[Pairs]:
    """A user's items go to each row that has that user, if any does."""
    table, user, item = _open(path, users, items)
    pairs_of = _spread(user_of_row, users.count)
    numeric = [column for column, ids in ((user, users), (item, items)) if ids.texts is None]
    skipped, total, example = 0, 0, b""
    for rows in table.read(max(users.rows_at_once, items.rows_at_once), numeric, [user, item]):
        owners = users.in_column(table, rows, user)
        total += len(owners)
        found = items.in_column(table, rows, item, skips_unknown_items)
        if (unknown := found < 0).any():
            example = example or table.texts(rows, item)[unknown.argmax()]
            skipped += int(unknown.sum())
            owners, found = owners[~unknown], found[~unknown]
        yield from pairs_of(owners, found)
    if skipped:
        hint = ". Does it have the ids that --item-ids lists?" if 2 * skipped > total else ""
        print(
            f"mxpool: skipped {skipped} seen item{'s' * (skipped > 1)} of '{path}' that the "
            f"catalogue lacks, such as {excerpt(example)}, among {total}{hint}",
            file=sys.stderr,
        )
