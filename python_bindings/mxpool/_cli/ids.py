"""The ids by which people know their users and items, and the rows that those name."""

import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt

from .._errors import InvalidValueError
from .._text import numbers
from .._text.lines import MAX_TITLES, as_bytes, excerpt
from .._text.listing import Entry, Listing, looks_like_header, read_listing
from .._text.parquet import is_parquet
from .._text.table import Rows, Table

Numbers = npt.NDArray[np.int64]
_WHOLE = re.compile(rb"(-?[0-9]+)(\.0)?")  # pandas writes 7.0 in a column that once had a gap
_WITH_DECIMALS = re.compile(rb"-?(0|[1-9][0-9]*)[.,][0-9]+(e[+-]?[0-9]+)?")


def shown(text: bytes) -> str:
    return excerpt(text.decode(errors="surrogateescape"))


def _respelled(text: bytes) -> list[bytes]:
    """How another program may have saved the same id."""
    if whole := _WHOLE.fullmatch(text):
        return [whole[1] if whole[2] else text + b".0"]
    letters = text.decode(errors="surrogateescape")
    if _WITH_DECIMALS.fullmatch(text):
        with contextlib.suppress(ValueError):
            return [b"%d" % numbers.integer(letters, ".,")]
    composed, apart = unicodedata.normalize("NFC", letters), unicodedata.normalize("NFD", letters)
    return [as_bytes(composed), as_bytes(apart)]


def _repeated(listing: Listing, kind: str, entry: Entry) -> InvalidValueError:
    return listing.problem(f"the {kind} {shown(entry.text)} is listed twice", entry.line)


class Ids:
    """Without a file, an id is its row's number. `kind` is "user" or "item"."""

    def __init__(self, kind: str, count: int, path: str | None) -> None:
        self.kind, self.count, self.path = kind, count, path
        self.texts: list[bytes] | None = None
        self._rows: dict[bytes, int] = {}
        if path is not None:
            self._read(read_listing(path, kind))

    def _read(self, listing: Listing) -> None:
        most = self.count + MAX_TITLES + 1
        entries = list(itertools.islice(listing.entries, most + 1))
        found, surplus = len(entries), len(entries) - self.count
        if listing.may_have_header and entries:
            # The table's length says where a header would be.
            if 0 < surplus <= MAX_TITLES + 1 and looks_like_header(entries[surplus - 1].text):
                del entries[:surplus]
            elif looks_like_header(entries[0].text):
                del entries[0]
        if len(entries) != self.count:
            raise InvalidValueError(
                f"'{self.path}' has {'over ' * (found > most)}{min(len(entries), most)} ids, but "
                f"there are {self.count} {self.kind}s. It needs one id a line for each, in order, "
                f"and may have the header {self.kind}"
                + (f". The first that was taken is {shown(entries[0].text)}" if entries else "")
            )
        if self.count > 2 and all(e.text.startswith(b"%d," % i) for i, e in enumerate(entries)):
            raise InvalidValueError(
                f"each line of '{self.path}' starts with its row's number; leave that column out, "
                f"or add the header row,{self.kind}"
            )
        for row, entry in enumerate(entries):
            if not entry.text:
                raise listing.problem(f"the {self.kind} is missing", entry.line)
            if self._rows.setdefault(entry.text, row) != row:
                raise _repeated(listing, self.kind, entry)
        self.texts = list(self._rows)

    def _find(self, text: bytes) -> int:
        """Its row, or -1. Raises ValueError, with a clause, for what cannot be an id."""
        if not text:
            raise ValueError("but must not be empty")
        if self.texts is not None:
            if (row := self._rows.get(text, -1)) < 0:
                return max(self._rows.get(each, -1) for each in _respelled(text))
            return row
        try:
            is_plain = text.isdigit() and len(text) < 19
            row = int(text) if is_plain else numbers.integer(text.decode(errors="replace"), ".,")
        except ValueError as why:
            raise ValueError(f"{why}. For other ids, give --{self.kind}-ids") from None
        return row if 0 <= row < self.count else -1

    def _require(self, text: bytes) -> int:
        if (row := self._find(text)) < 0:
            raise ValueError(
                f"which is not in '{self.path}'"
                if self.path
                else f"but must be from 0 to {self.count - 1}"
            )
        return row

    def in_column(self, table: Table, rows: Rows, column: int, may_lack: bool = False) -> Numbers:
        """With `may_lack`, an unknown id gives -1."""
        texts, found = rows.verbatim(column), []
        find = self._find if may_lack else self._require
        try:
            for text in texts:
                found.append(find(text))
        except ValueError as why:
            text, line = texts[len(found)], rows.line_numbers[len(found)]
            raise table.problem(f"{self.kind} is {shown(text)}, {why}", line) from None
        return np.array(found, np.int64)

    def _titles(self, start: list[Entry]) -> int:
        """How many of a list's first lines are a header and what stands above it."""
        for place, (text, _) in enumerate(start):
            if text in self._rows or (self.texts is None and text.isdigit()):
                break
            if looks_like_header(text):
                return place + 1
        return 0

    def _entries(self, listing: Listing) -> Iterator[tuple[int, Entry]]:
        """Each id of a list, with its row."""
        start = list(itertools.islice(listing.entries, MAX_TITLES + 1))
        del start[: self._titles(start) if listing.may_have_header else 0]
        for entry in itertools.chain(start, listing.entries):
            try:
                yield self._require(entry.text), entry
            except ValueError as why:
                what = f"{self.kind} is {shown(entry.text)}, {why}"
                raise listing.problem(what, entry.line) from None

    def in_bare_list(self, path: str) -> Iterator[int] | None:
        """The rows that a file names, in its order, if it is a list of ids and no table."""
        if self.texts is None or is_parquet(path) or not os.path.isfile(path):
            return None
        listing = read_listing(path, self.kind)
        first = next(listing.entries, None)
        if not listing.may_have_header or first is None or not first.text:
            return None
        is_table = first.text.lower() == self.kind.encode()
        if is_table or not (looks_like_header(first.text) or self._find(first.text) >= 0):
            return None
        whole = listing._replace(entries=itertools.chain([first], listing.entries))
        return (row for row, _ in self._entries(whole))

    def listed_in(self, path: str) -> Numbers:
        """The rows of the ids in a list, in rising order."""
        listing = read_listing(path, self.kind)
        is_listed = np.zeros(self.count, bool)
        for row, entry in self._entries(listing):
            if is_listed[row]:
                raise _repeated(listing, self.kind, entry)
            is_listed[row] = True
        if not is_listed.any():
            raise InvalidValueError(f"'{path}' lists no {self.kind}")
        return np.flatnonzero(is_listed).astype(np.int64)
