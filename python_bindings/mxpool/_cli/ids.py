"""The ids by which people know their users and items, and the rows that those name."""

import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from .. import _core
from .._errors import InvalidValueError
from .._text import is_parquet, numbers
from .._text.header import NUMBERED, IsRow, all_numbers, may_number_columns
from .._text.lines import MAX_TITLES, excerpt
from ..nd._parking import parked_array
from ..nd._sources import BLOCK
from .listing import BLANK, Column, Entry, Listing, ParkedEntries, read_listing, unquoted

if TYPE_CHECKING:
    from .._text.table import Rows, Table

Numbers = npt.NDArray[np.int64]
_WHOLE = re.compile(rb"(-?[0-9]+)(\.0)?")  # pandas writes 7.0 in a column that once had a gap
_WITH_DECIMALS = re.compile(rb"-?(0|[1-9][0-9]*)[.,][0-9]+(e[+-]?[0-9]+)?")


def _respelled(text: bytes) -> list[bytes]:
    """How another program may have saved the same id."""
    if whole := _WHOLE.fullmatch(text):
        return [whole[1] if whole[2] else text + b".0"]
    if _WITH_DECIMALS.fullmatch(text):
        with contextlib.suppress(ValueError):
            return [b"%d" % numbers.integer(text)]
    letters = text.decode(errors="surrogateescape")
    composed, apart = unicodedata.normalize("NFC", letters), unicodedata.normalize("NFD", letters)
    return [each.encode(errors="surrogateescape") for each in (composed, apart)]


class Ids:
    """Without a file, an id is its row's number."""

    def __init__(self, column: Column, count: int, path: str | None) -> None:
        self.column, self.kind, self.count, self.path = column, column.kind, count, path
        self.texts: _core.TextList | None = None
        if path is not None:
            self._read(read_listing(path, column, lambda _: False))

    def _without_header(self, entries: ParkedEntries) -> ParkedEntries:
        """The table's length says where a header would be."""
        start = list(itertools.islice(entries, MAX_TITLES + 1))
        for place in (entries.count - self.count - 1, 0):
            if 0 <= place < len(start) and self.column.is_named_by(start[place][1]):
                return ParkedEntries(map(unquoted, itertools.islice(entries, place + 1, None)))
        return entries

    def _read(self, listing: Listing) -> None:
        most = 2 * self.count + MAX_TITLES + 1
        entries = found = ParkedEntries(itertools.islice(listing.entries, most + 1))
        # A blank line is an id only if the table needs it.
        if listing.is_lines and (entries := self._without_header(found)).count != self.count:
            filled = ParkedEntries(entry for entry in found if entry[1].strip(BLANK))
            entries = self._without_header(filled)
        if entries.count != self.count:
            first = next(iter(entries), None)
            if first and first[1] == b"0" and listing.is_lines and entries.count == self.count + 1:
                raise listing.problem(
                    f"there is one id more than the {self.count} {self.kind}s. If '0' is the "
                    "header that pandas gives to a column without a name, save with header=False",
                    first[0],
                )
            raise InvalidValueError(
                f"'{self.path}' has {'over ' * (found.count > most)}{min(entries.count, most)} "
                f"ids, but there are {self.count} {self.kind}s. It needs one id a line for each, "
                f"in order, and may have the header {self.kind}"
                + (f". The first that was taken is {excerpt(first[1])}" if first else "")
            )
        self.texts = entries.hashed()
        if self.texts.first_repeat is not None or self.texts.find(b"") >= 0:
            for row, (line, text) in enumerate(entries):
                if not text:
                    raise listing.problem(f"the {self.kind} is missing", line)
                if row == self.texts.first_repeat:
                    raise listing.problem(f"the {self.kind} {excerpt(text)} is listed twice", line)

    def _find(self, text: bytes) -> int:
        """Its row, or -1. Raises ValueError, with a clause, for what cannot be an id."""
        if not text:
            raise ValueError("but must not be empty")
        if self.texts is not None:
            if (row := self.texts.find(text)) < 0:
                return max(map(self.texts.find, _respelled(text)))
            return row
        try:
            row = numbers.integer(text.strip())
        except ValueError as why:
            raise ValueError(f"{why}. For other ids, give --{self.kind}-ids") from None
        return row if 0 <= row < self.count else -1

    def is_id(self, text: bytes) -> bool:
        with contextlib.suppress(ValueError):
            return self._find(text) >= 0
        return False

    def _unknown(self) -> str:
        return (
            f"which is not in '{self.path}'"
            if self.path
            else f"but must be from 0 to {self.count - 1}"
        )

    def in_column(
        self, table: "Table", rows: "Rows", column: int, may_lack: bool = False
    ) -> Numbers:
        """With `may_lack`, an unknown id gives -1."""
        found = table.integers(rows, column, self._find, self.texts)
        if (unknown := found.view(np.uint64) >= self.count).any():
            if not may_lack:
                table.refuse(rows, int(unknown.argmax()), column, self._unknown(), self.kind)
            return np.where(unknown, -1, found)
        return found

    def _entries(self, listing: Listing) -> Iterator[tuple[int, Entry]]:
        """Each id of a list, after its row."""
        entries = listing.entries
        start = list(itertools.islice(entries, MAX_TITLES + 1))
        texts = [text.decode(errors="replace") for _, text in start]
        if listing.is_lines and texts[:1] == ["0"] and may_number_columns("0", texts[1:]):
            raise listing.problem(f"'0' {NUMBERED}", start[0][0])
        for place, (_, text) in enumerate(start if listing.is_lines else ()):
            if self.is_id(text):
                break
            if self.column.is_named_by(text, is_strict=place > 0):
                start, entries = list(map(unquoted, start[place + 1 :])), map(unquoted, entries)
                break
        for line, text in itertools.chain(start, entries):
            if listing.is_lines and text and not text.strip(BLANK) and not self.is_id(text):
                continue
            try:
                if (row := self._find(text)) < 0:
                    raise ValueError(self._unknown())
            except ValueError as why:
                raise listing.problem(f"{self.kind} is {excerpt(text)}, {why}", line) from None
            yield row, (line, text)

    def in_bare_list(self, path: str) -> Iterator[int] | None:
        """The rows that a file names, in its order, if it is a list of ids and no table."""
        if self.texts is None or is_parquet(path) or not os.path.isfile(path):
            return None
        listing = read_listing(path, self.column, self.is_id)
        return (row for row, _ in self._entries(listing))

    def listed_in(self, path: str) -> Numbers:
        """The rows of the ids in a list, in rising order."""
        listing = read_listing(path, self.column, self.is_id)
        is_listed = parked_array((self.count,), bool)
        is_listed[:] = False
        for row, (line, text) in self._entries(listing):
            if is_listed[row]:
                raise listing.problem(f"the {self.kind} {excerpt(text)} is listed twice", line)
            is_listed[row] = True
        if not is_listed.any():
            raise InvalidValueError(f"'{path}' lists no {self.kind}")
        rows, done = parked_array((int(np.count_nonzero(is_listed)),), np.int64), 0
        for first in range(0, self.count, BLOCK):
            own = first + np.flatnonzero(is_listed[first : first + BLOCK])
            rows[done : done + len(own)] = own
            done += len(own)
        return rows


def row_test(*every: Ids) -> IsRow:
    """Tells a row from a header or a title, by its numbers or by an id at a given position."""
    placed = [(ids.column.position, ids) for ids in every if ids.column.position is not None]

    def is_row(cells: list[str]) -> bool:
        return all_numbers(cells) or any(
            ids.is_id(cell.encode(errors="surrogateescape"))
            or (ids.path is None and numbers.looks_numeric(cell))
            for place, ids in placed
            for cell in cells[place : place + 1] * (len(cells) > 1)
        )

    return is_row
