"""A file that lists ids: one a line, as it is, or else one column of a table."""

import collections
import itertools
import marshal
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from .. import _core, _temporary
from .._errors import InvalidValueError
from .._text import is_parquet, open_table
from .._text.header import SEPARATORS, IsRow, as_name, cells_of, heads_index
from .._text.lines import MAX_TITLES, Lines
from ..nd._parking import parked_array

if TYPE_CHECKING:
    from .._text.table import Table

Entry: TypeAlias = tuple[int, bytes]  # a line's number, and an id
BLANK = b" \t,;"  # a spreadsheet writes an empty row as its separators
_ROWS_AT_ONCE, _ENTRIES_AT_ONCE = 1 << 16, 1 << 12
_USUAL_NAMES = {
    "user": ("user", "user_id", "userId"),
    "item": ("item", "item_id", "itemId", "movieId"),
    "row": ("row",),
}
_NAME_OF_IDS = re.compile(r"(?i:(user|item)(_?id)?s?|ids?|[a-z]+[_ ]ids?)|[A-Za-z]*[a-z]I[dD]s?")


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

    def is_named_by(self, text: bytes | str, is_strict: bool = False) -> bool:
        """Whether the text is one of its names, or unless `is_strict` any such as film_id."""
        text = text if isinstance(text, str) else text.decode(errors="replace")
        text = text.strip().removeprefix("# ").strip('"')
        names = map(as_name, (*self.names, *_USUAL_NAMES[self.kind], "id"))
        return as_name(text[:200]) in names or bool(not is_strict and _NAME_OF_IDS.fullmatch(text))

    def find_in(self, table: "Table") -> int | None:
        """Raises if the column was asked for, and the table lacks it."""
        if table.has_index and self.position is not None:
            raise table.problem(
                f"--{self.kind}-column {self.position} could count the index that pandas wrote, or "
                "not; name the columns, or save with index=False and header=False"
            )
        found = next((c for c in map(table.find_column, self.names) if c is not None), None)
        # One position serves all tables, and must not choose the unnamed index that pandas writes.
        if (place := self.position) is not None and (
            found is None or table.header[place:][:1] != [""]
        ):
            found = place if place < table.num_columns else None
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


class ParkedEntries:
    """Entries in a nameless file, which can be read several times."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._file = _temporary.nameless_file()
        weakref.finalize(self, self._file.close)
        self.count = self._bytes = 0
        self._starts, rest = [], iter(entries)
        while block := list(itertools.islice(rest, _ENTRIES_AT_ONCE)):
            self._starts.append(self._file.tell())
            marshal.dump(block, self._file)
            self.count += len(block)
            self._bytes += sum(len(text) for _, text in block)

    def _blocks(self) -> Iterator[list[Entry]]:
        for start, stop in itertools.pairwise([*self._starts, self._file.seek(0, os.SEEK_END)]):
            yield marshal.loads(os.pread(self._file.fileno(), stop - start, start))

    def __iter__(self) -> Iterator[Entry]:
        return itertools.chain.from_iterable(self._blocks())

    def hashed(self) -> _core.TextList:
        offsets = parked_array((self.count + 1,), np.int64)
        data, done = parked_array((self._bytes,), np.uint8), 0
        offsets[0] = 0
        for block in self._blocks():
            ends = offsets[done] + np.cumsum([len(text) for _, text in block])
            joined = b"".join(text for _, text in block)
            data[offsets[done] : ends[-1]] = np.frombuffer(joined, np.uint8)
            offsets[done + 1 : done + 1 + len(block)] = ends
            done += len(block)
        return _core.TextList(offsets, data, parked_array((2 * self.count + 1,), np.int64))


def unquoted(entry: Entry) -> Entry:
    """For the lines under a header, which make a table of one column."""
    quoted = re.fullmatch(rb'"((?:[^"]|"")*)"', entry[1])
    return (entry[0], quoted[1].replace(b'""', b'"')) if quoted else entry


def _width(start: list[str], column: Column) -> int:
    """How many columns the file has: those of a header that names ids, or else of most lines."""
    for separator in SEPARATORS[:-1]:
        for cells in (cells_of(line, separator) for line in start[: MAX_TITLES + 1]):
            if len(cells) > 1 and any(column.is_named_by(each, is_strict=True) for each in cells):
                return len(cells)
    if column.is_named_by(start[0]):
        return 1
    # Spaces are common in ids, so they count only where a position suggests a table.
    for separator in SEPARATORS if column.position is not None else SEPARATORS[:-1]:
        split = [line for line in start if separator in line.strip(" ")]
        if 2 * len(split) > len(start):
            widths = collections.Counter(len(cells_of(line, separator)) for line in split[:1000])
            if separator != " " or (len(widths) == 1 and len(split) == len(start)):
                return max(widths.most_common(1)[0][0], 2)
    return 1


def _of_table(path: str, column: Column, is_row: IsRow) -> Listing:
    table = open_table(path, (*column.names, "id"), is_row)
    named = [place for place, name in enumerate(table.header) if name]
    found = column.find_in(table)
    # In a text file, a header that names no ids could be the first of them.
    if len(named) == 1 and (is_parquet(path) or column.is_named_by(table.header[named[0]])):
        found = named[0] if found is None else found
    if table.has_index and table.num_columns == 1:
        found = 0
    if found is None and (found := table.find_column("id")) is None:
        raise InvalidValueError(
            f"'{path}' is a table, but has no column named {column.kind}. "
            f"Give --{column.kind}-column. If each line is one id, put {column.kind} above them"
        )
    entries = (
        entry
        for rows in table.read(_ROWS_AT_ONCE, [], [found], 1)
        for entry in zip(rows.lines.tolist(), table.texts(rows, found), strict=True)
    )
    return Listing(entries, table.problem, False)


def read_listing(path: str, column: Column, is_id: Callable[[bytes], bool]) -> Listing:
    """A file whose first line `is_id` is a list, whatever separators it has."""
    width = 0
    if not is_parquet(path):
        rest = iter(lines := Lines(path))
        start = list(itertools.islice(rest, _ROWS_AT_ONCE))
        filled = [text for _, text in start if text.strip(BLANK)]
        texts = [text.decode(errors="replace") for text in filled]
        if texts and (heads_index(texts[0], texts[1:]) or not is_id(filled[0])):
            width = _width(texts, column)
        if width <= 1:
            return Listing(itertools.chain(start, rest), lines.problem, True)
        if not os.path.isfile(path):
            raise InvalidValueError(
                f"'{path}' is a pipe, so it must hold one id a line, and no table"
            )

    def is_row(cells: list[str]) -> bool:
        own = [] if column.position is None else cells[column.position :][:1]
        if any(is_id(cell.encode(errors="surrogateescape")) for cell in own):
            return True
        is_header = any(column.is_named_by(each, is_strict=True) for each in cells)
        return len(cells) >= width and not (is_header or any(map(column.is_named_by, own or cells)))

    return _of_table(path, column, is_row)
