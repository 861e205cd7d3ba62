"""A file that lists ids: one a line, as it is, or else one column of a table."""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from .._errors import InvalidValueError
from .._text import is_parquet, open_table
from .._text.header import SEPARATORS, as_name, cells_of
from .._text.lines import MAX_TITLES, Lines

if TYPE_CHECKING:
    from .._text.table import Table

Entry: TypeAlias = tuple[int, bytes]  # a line's number, and an id
BLANK = b" \t,;"  # a spreadsheet writes an empty row as its separators
_ROWS_AT_ONCE = 1 << 16
_USUAL_NAMES = {
    "user": ("user", "user_id", "userId"),
    "item": ("item", "item_id", "itemId", "movieId"),
    "row": ("row",),
}
_NAME_OF_IDS = re.compile(rb"(?i:(user|item)(_?id)?s?|ids?|[a-z]+[_ ]ids?)|[A-Za-z]*[a-z]I[dD]s?")


class Column(NamedTuple):
    """The column that holds users, items or rows, and its name or position if one was asked for."""

    kind: str
    asked: str | None = None

    @property
    def position(self) -> int | None:
        return int(self.asked) if self.asked and re.fullmatch("[0-9]{1,9}", self.asked) else None

    @property
    def names(self) -> Sequence[str]:
        """Those that mark a header."""
        is_named = self.asked is not None and self.position is None
        return (self.asked or "",) if is_named else _USUAL_NAMES[self.kind]

    def find_in(self, table: "Table") -> int | None:
        """Raises if the column was asked for, and the table lacks it."""
        found = next((c for c in map(table.find_column, self.names) if c is not None), None)
        if self.position is not None:
            found = self.position if self.position < table.num_columns else None
        if found is None and self.asked is not None:
            has = ", ".join(map(ascii, table.header[:12])) or f"{table.num_columns}, with no names"
            raise table.problem(
                f"--{self.kind}-column is {self.asked!a}, but the columns are {has}"
            )
        return found


class Listing(NamedTuple):
    entries: Iterator[Entry]
    problem: Callable[[str, int], InvalidValueError]
    is_lines: bool  # if so, any header is among the entries


def looks_like_header(text: bytes) -> bool:
    """Whether the text names a column of ids, such as item, id, user_id or movieId."""
    return bool(_NAME_OF_IDS.fullmatch(text.strip().removeprefix(b"# ").strip(b'"')))


def unquoted(entry: Entry) -> Entry:
    """For the lines under a header, which make a table of one column."""
    quoted = re.fullmatch(rb'"((?:[^"]|"")*)"', entry[1])
    return (entry[0], quoted[1].replace(b'""', b'"')) if quoted else entry


def _is_table(start: list[bytes], column: Column) -> bool:
    """Whether a header of several columns names ids, or all lines but titles have a separator."""
    names = {*map(as_name, column.names), "id"}
    for separator in SEPARATORS[:-1]:
        has_it = [separator.encode() in line for line in start]
        titles = has_it.index(True) if any(has_it) else len(start)
        if all(has_it[titles:]) and len(start) > 2 * titles:
            return True
        for line in itertools.compress(start[: MAX_TITLES + 1], has_it):
            if names & set(map(as_name, cells_of(line.decode(errors="replace"), separator))):
                return True
    return False


def _of_table(path: str, column: Column) -> Listing:
    table = open_table(path, (*column.names, "id"), "text")
    named = [place for place, name in enumerate(table.header) if name]
    found = column.find_in(table)
    # In a text file, a header that names no ids could be the first of them.
    if len(named) == 1 and (
        is_parquet(path) or looks_like_header(table.header[named[0]].encode(errors="replace"))
    ):
        found = named[0] if found is None else found
    if found is None and (found := table.find_column("id")) is None:
        raise InvalidValueError(
            f"'{path}' is a table, but has no column named {column.kind}. "
            f"Give --{column.kind}-column. If each line is one id, put {column.kind} above them"
        )
    entries = (
        entry
        for rows in table.read(_ROWS_AT_ONCE, [], [found])
        for entry in zip(rows.lines.tolist(), table.texts(rows, found), strict=True)
    )
    return Listing(entries, table.problem, False)


def read_listing(path: str, column: Column, is_id: Callable[[bytes], bool]) -> Listing:
    """A file whose first line `is_id` is a list, whatever separators it has."""
    if not is_parquet(path):
        rest = iter(lines := Lines(path))
        start = list(itertools.islice(rest, _ROWS_AT_ONCE))
        texts = [text for _, text in start if text.strip(BLANK)]
        is_list = not texts or is_id(texts[0]) or looks_like_header(texts[0])
        if is_list or not _is_table(texts, column):
            return Listing(itertools.chain(start, rest), lines.problem, True)
        if not os.path.isfile(path):
            raise InvalidValueError(
                f"'{path}' is a pipe, so it must hold one id a line, and no table"
            )
    return _of_table(path, column)
