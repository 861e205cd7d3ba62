"""A file that lists ids: one a line, or a table's column."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._errors import InvalidValueError
from .cells import PADDING, glance
from .header import as_name
from .lines import MAX_TITLES, Lines, as_bytes
from .parquet import ParquetTable, is_parquet

_ROWS_AT_ONCE = 1 << 16
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NAME_OF_IDS = re.compile(rb"(?i:(user|item)(_?id)?s?|ids?|[a-z]+[_ ]ids?)|[A-Za-z]*[a-z]I[dD]s?")


class Entry(NamedTuple):
    text: bytes
    line: int


class Listing(NamedTuple):
    entries: Iterator[Entry]
    problem: Callable[[str, int], InvalidValueError]
    may_have_header: bool  # if so, the header is among the entries


def looks_like_header(text: bytes) -> bool:
    """Whether the text names a column of ids, such as item, id, user_id or movieId."""
    return bool(_NAME_OF_IDS.fullmatch(text.removeprefix(b"# ")))  # numpy.savetxt's prefix


def _of_parquet(path: str, name: str) -> Listing:
    table = ParquetTable(path)
    named = [column for column, title in enumerate(table.header) if title]
    column = named[0] if len(named) == 1 else table.find_column(name)
    if column is None:
        raise table.problem(f"it must have one column, or one that is named {name}")

    def entries() -> Iterator[Entry]:
        while rows := table.rows(_ROWS_AT_ONCE):
            yield from map(Entry, rows.verbatim(column), rows.line_numbers)

    return Listing(entries(), table.problem, False)


def _filled(lines: Lines) -> Iterator[tuple[str, int]]:
    while (line := lines.take()) is not None:
        if line.strip(PADDING + ",;"):
            yield line, lines.number


def _whole(line: str) -> bytes:
    text = line.lstrip(PADDING).rstrip(PADDING + ",;")  # a spreadsheet's empty columns
    quoted = _QUOTED.fullmatch(text)
    return as_bytes(quoted[1].replace('""', '"') if quoted else text)


def _cell(line: str, separator: str, column: int) -> bytes:
    return as_bytes("".join(glance(line, separator)[column : column + 1]).strip(PADDING))


def read_listing(path: str, name: str) -> Listing:
    """A whole line is one id, commas and all, unless a header has `name` among several columns."""
    if is_parquet(path):
        return _of_parquet(path, name)
    lines = Lines(path)
    rest = _filled(lines)
    start = list(itertools.islice(rest, MAX_TITLES + 1))
    for (place, (line, _)), separator in itertools.product(enumerate(start), ",;\t|"):
        header = [as_name(cell) for cell in glance(line, separator)]
        if len(header) > 1 and name in header:
            column, rows = header.index(name), itertools.chain(start[place + 1 :], rest)
            cells = (Entry(_cell(row, separator, column), number) for row, number in rows)
            return Listing(cells, lines.problem, False)
    entries = (Entry(_whole(line), number) for line, number in itertools.chain(start, rest))
    return Listing(entries, lines.problem, True)
