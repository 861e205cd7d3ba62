"""Scores as CSV, TSV, Parquet or .npy."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import _core
from .._errors import InvalidValueError
from .._text.lines import excerpt
from .ids import Ids, Numbers
from .scoring import Results

_Texts: TypeAlias = list[bytes] | _core.TextList
_LINES_AT_ONCE = 1 << 14
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


class Layout(NamedTuple):
    rows: int
    columns: range
    k: int  # 0 for every score, unranked
    score_type: type
    items: Ids | None  # None if a row has one score
    users: tuple[str, Ids] | None  # the input whose ids start a line, in place of the row
    carried: str  # the name of a column of the input, if any

    def names(self) -> list[str]:
        places = [] if self.items is None else ["rank", "item"] if self.k else ["item"]
        carried = [self.carried] if self.carried else []
        return ["user" if self.users else "row", *places, "score", *carried]


class _Column(NamedTuple):
    values: npt.NDArray[Any]
    texts: _Texts | None = None  # if the values are places in this


def _lines(layout: Layout, results: Results) -> Iterator[list[_Column]]:
    """Some at a time, in the order of the layout's names. An empty slot gets no line."""
    for batch, (best, values) in results:
        for first in range(0, values.size, _LINES_AT_ONCE):
            slots = np.arange(first, min(first + _LINES_AT_ONCE, values.size))
            rows, places = np.divmod(slots, values.shape[1])
            items = places + layout.columns.start if best is None else best[rows, places]
            rows, places, items = (each[items >= 0] for each in (rows, places, items))
            if layout.users is None:
                columns = [_Column(rows + batch.first_row)]
            else:
                name, users = layout.users
                columns = [_Column(batch.inputs[name].ravel()[rows], users.texts)]
            if layout.items is not None:
                columns += [_Column(places)] if layout.k else []
                columns.append(_Column(items, layout.items.texts))
            columns.append(_Column(values[rows, places]))
            yield [*columns, _Column(rows, batch.labels)] if layout.carried else columns


def _spelled(places: Numbers, texts: _Texts, spell: Callable[[bytes], str]) -> list[str]:
    order = places.tolist()
    spelled = {place: spell(texts[place]) for place in set(order)}
    return [spelled[place] for place in order]


def as_cell(raw: bytes) -> str:
    """Text that a spreadsheet will not run as a formula, whichever separator it expects."""
    text = raw.decode(errors="surrogateescape")  # other encodings pass through
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(text):
        text = "'" + text
    text = re.sub(r'([;\t\r\n][ "]*)(?=[=+@-])', r"\1'", text)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def _delimited(file: IO[bytes], layout: Layout, results: Results, separator: str) -> None:
    def cells(values: npt.NDArray[Any], texts: _Texts | None) -> list[str]:
        if texts is not None:
            return _spelled(values, texts, as_cell)
        # Python is quicker with integers, but would give a float32 the digits of a float64.
        return list(map(str, (values if values.dtype.kind == "i" else values.astype(str)).tolist()))

    file.write(f"{separator.join(as_cell(name.encode()) for name in layout.names())}\n".encode())
    for columns in _lines(layout, results):
        lines = zip(*(cells(*column) for column in columns), strict=True)
        text = "\n".join([*map(separator.join, lines), ""])
        file.write(text.encode(errors="surrogateescape"))


def _as_utf8(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeError:
        raise InvalidValueError(
            f"Parquet's text must be UTF-8, and {excerpt(raw)} is not; convert it, or write CSV"
        ) from None


def _parquet(file: IO[bytes], layout: Layout, results: Results) -> None:
    import pyarrow as arrow
    from pyarrow import parquet

    def cells(values: npt.NDArray[Any], texts: _Texts | None) -> Any:
        if texts is not None:
            return arrow.array(_spelled(values, texts, _as_utf8), arrow.string())
        return arrow.array(values)

    tables = (
        arrow.table([cells(*column) for column in columns], names=layout.names())
        for columns in _lines(layout, results)
    )
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _npy(file: IO[bytes], layout: Layout, results: Results) -> None:
    """(rows, columns) of scores, or for top-k (rows, k) with the fields item and score."""
    items = [] if layout.items is None else [("item", np.int64)]
    dtype: np.dtype[Any] = np.dtype(
        [*items, ("score", layout.score_type)] if layout.k else layout.score_type
    )
    fields = {
        "descr": np.lib.format.dtype_to_descr(dtype),
        "fortran_order": False,
        "shape": (layout.rows, layout.k or len(layout.columns)),
    }
    np.lib.format.write_array_header_1_0(file, fields)
    for _, scores in results:
        values = scores.values
        if scores.items is not None:
            values = np.empty(values.shape, dtype)
            values["score"] = scores.values
            if items:
                values["item"] = scores.items
        file.write(values.tobytes())


WRITERS: dict[str, Callable[[IO[bytes], Layout, Results], None]] = {
    "csv": functools.partial(_delimited, separator=","),
    "tsv": functools.partial(_delimited, separator="\t"),
    "parquet": _parquet,
    "npy": _npy,
}
