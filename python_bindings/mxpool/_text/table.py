"""A table's rows in Arrow's typed columns, and the numbers and ids that those hold."""

import abc
import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from .. import _core
from .._errors import InvalidValueError
from . import numbers
from .header import as_name
from .lines import excerpt

Integers: TypeAlias = npt.NDArray[np.int64]
_MOST_BYTES = 8 << 20


class Rows(NamedTuple):
    cells: Any  # a pyarrow.Table. Each column is named by its number, and holds bytes or numbers
    lines: Integers


def byte_array(texts: list[bytes]) -> Any:
    """Unlike pyarrow.array, it does not import pandas."""
    buffers = np.cumsum([0, *map(len, texts)]), b"".join(texts)
    return pa.Array.from_buffers(pa.large_binary(), len(texts), [None, *map(pa.py_buffer, buffers)])


def _bytes_of(cells: Any) -> bytes:
    _, offsets, data = cells.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]]
    return bytes(data[start:stop]) if stop > start else b""


def _as_integers(cells: Any) -> Any:
    """Raises ArrowInvalid unless all are plainly whole, and exact in their type."""
    if pa.types.is_floating(cells.type):
        exact = 2 ** (np.finfo(f"f{cells.type.byte_width}").nmant + 1)
        if not np.all(np.abs(cells.to_numpy()) <= exact):
            raise pa.ArrowInvalid
    elif cells.type == pa.large_binary() and b"x" in _bytes_of(cells).lower():
        raise pa.ArrowInvalid  # Arrow would read 0x10 as 16
    return cells.cast(pa.int64())


def _as_text(cells: Any) -> Any:
    if cells.type != pa.large_binary():
        with contextlib.suppress(pa.ArrowInvalid):  # else a large float would get an exponent
            cells = _as_integers(cells)
        cells = cells.cast(pa.large_string()).cast(pa.large_binary())
    return cells


def _places_in(known: _core.TextList, cells: Any) -> Integers:
    texts, places = _as_text(cells), np.empty(len(cells), np.int64)
    _, offsets, data = texts.buffers()
    own = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    known.find_all(own, np.frombuffer(data or b"", np.uint8), places)
    if texts.null_count:
        places[texts.is_null().to_numpy(zero_copy_only=False)] = -1
    return places


class Table(abc.ABC):
    header: list[str]  # as `as_name` spells them. Empty if there is none
    num_columns: int
    has_index = False  # pandas' index, which is left out, stands before columns without names
    implied: Collection[int] = ()  # columns that the file describes, but does not store
    _has_decimal_commas = _has_points_like_thousands = False

    @abc.abstractmethod
    def problem(self, what: str, line: int | None = None) -> InvalidValueError: ...

    @abc.abstractmethod
    def _blocks(self, columns: list[int], first_is_number: bool) -> Iterator[Rows]: ...

    def find_column(self, name: str) -> int | None:
        if self.header.count(as_name(name)) > 1:
            raise self.problem(f"two columns are named {name}")
        return self.header.index(as_name(name)) if as_name(name) in self.header else None

    def read(
        self, count: int, numeric: Sequence[int], text: Sequence[int] = (), least: int = 0
    ) -> Iterator[Rows]:
        """These columns only, `count` rows at a time, or a multiple of `least` if they are long."""
        held: list[Rows] = []
        for block in self._blocks(sorted({*numeric, *text}), 0 in numeric):
            if held and block.cells.schema != held[0].cells.schema:  # a folder's parts may differ
                held, block = [_all_text(each) for each in held], _all_text(block)
            held.append(block)
            is_long = least and sum(each.cells.nbytes for each in held) > _MOST_BYTES
            if sum(len(each.lines) for each in held) >= (unit := least if is_long else count):
                cells, lines = _joined(held)
                whole = len(lines) // unit * unit
                for at in range(0, whole, count):
                    yield Rows(cells[:whole].slice(at, count), lines[:whole][at : at + count])
                held = [Rows(cells.slice(whole), lines[whole:])] * (whole < len(lines))
        if any(len(each.lines) for each in held):
            yield _joined(held)

    def refuse(self, rows: Rows, row: int, column: int, why: str, name: str = "") -> NoReturn:
        name = name or (self.header[column] if self.header else "")
        shown = excerpt(self.texts(Rows(rows.cells.slice(row, 1), rows.lines), column)[0])
        what = (name if name.isprintable() else ascii(name)) or f"field {column + 1}"
        raise self.problem(f"{what} is {shown}, {why}", rows.lines[row]) from None

    def texts(self, rows: Rows, column: int) -> list[bytes]:
        if pa.types.is_floating((cells := _column(rows, column)).type):
            return [b"" if each is None else b"%r" % float(each) for each in cells.to_pylist()]
        return [each or b"" for each in _as_text(cells).to_pylist()]

    def _each(
        self, rows: Rows, column: int, places: Any, parse: Callable[[bytes], Any]
    ) -> list[Any]:
        """Parses the cells that Arrow could not, each spelling once."""
        texts, parsed = self.texts(rows, column), {}
        for row in places:
            if texts[row] not in parsed:
                try:
                    parsed[texts[row]] = parse(texts[row])
                except ValueError as why:
                    self.refuse(rows, row, column, str(why))
        return [parsed[texts[row]] for row in places]

    def integers(
        self,
        rows: Rows,
        column: int,
        parse: Callable[[bytes], int] = numbers.integer,
        known: _core.TextList | None = None,
    ) -> Integers:
        """The whole numbers, or the places among `known`. `parse` has the last word on the rest."""
        cells, found = _column(rows, column), None
        with contextlib.suppress(pa.ArrowInvalid):
            if known is not None:
                found = _places_in(known, cells)
            elif (plain := _as_integers(cells)).null_count == 0:
                return np.asarray(plain.to_numpy(), np.int64)
        values = np.full(len(rows.lines), -1) if found is None else found
        if len(places := np.flatnonzero(values < 0)):
            values[places] = self._each(rows, column, places.tolist(), parse)
        return values

    def require_below(self, rows: Rows, column: int, values: Integers, limit: int) -> Integers:
        for row in np.flatnonzero(values.view(np.uint64) >= limit)[:1]:
            self.refuse(rows, row, column, f"but must be from 0 to {limit - 1}")
        return values

    def reals(self, rows: Rows, columns: Sequence[int]) -> npt.NDArray[np.float64]:
        """A matrix of numbers that float32 can hold."""
        values = np.empty((len(columns), len(rows.lines)))
        parts = [_column(rows, each) for each in columns]
        for kind in {part.type for part in parts}:
            own = [place for place, part in enumerate(parts) if part.type == kind]
            cells = pa.concat_arrays([parts[place] for place in own])
            if kind == pa.large_binary():
                cells = self._with_points(rows, [columns[place] for place in own], cells)
            try:
                values[own] = cells.cast(pa.float64(), safe=False).to_numpy().reshape(len(own), -1)
            except pa.ArrowInvalid:
                values[own] = np.nan
        is_sound = np.all(np.abs(values) < numbers.FLOAT32_OVERFLOW, axis=1)
        for place in np.flatnonzero(~is_sound).tolist():
            every = range(len(rows.lines))
            values[place] = self._each(
                rows, columns[place], every, lambda text: numbers.real(text.replace(b",", b"."))
            )
        return values.T

    def _with_points(self, rows: Rows, columns: list[int], cells: Any) -> Any:
        """Takes 1,234 for a fraction only among other decimal commas, and 1.234 only among none."""
        commas, doubts = (
            pc.match_substring_regex(cells, each).to_numpy(zero_copy_only=False).astype(bool)
            for each in (",", numbers.LIKE_THOUSANDS)
        )
        self._has_decimal_commas |= bool((commas & ~doubts).any())
        wrong = (
            doubts & (commas != self._has_decimal_commas) | commas & self._has_points_like_thousands
        )
        for place, row in np.argwhere(wrong.reshape(len(columns), -1))[:1]:
            self.refuse(rows, row, columns[place], numbers.AMBIGUOUS)
        self._has_points_like_thousands |= bool((doubts & ~commas).any())
        return pc.replace_substring(cells, ",", ".") if commas.any() else cells


def _column(rows: Rows, column: int) -> Any:
    cells = rows.cells[str(column)]
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def _all_text(rows: Rows) -> Rows:
    names = rows.cells.column_names
    return Rows(pa.table([_as_text(_column(rows, name)) for name in names], names), rows.lines)


def _joined(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    cells = pa.concat_tables(each.cells for each in parts)
    return Rows(cells, np.concatenate([each.lines for each in parts]))
