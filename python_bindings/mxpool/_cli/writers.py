"""Scores as CSV, TSV, Parquet or .npy."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .._errors import InvalidValueError
from .._text.lines import excerpt
from .batches import Batch
from .ids import Ids, Numbers
from .scoring import Scores

_Add = Callable[[Batch, Scores], None]
_LINES_AT_ONCE = 1 << 14
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


class Layout(NamedTuple):
    rows: int
    columns: range
    k: int | None
    score_type: type
    items: Ids | None  # None if a row has one score
    users: tuple[str, Ids] | None  # the input whose ids start a line, in place of the row
    carried: str | None

    def names(self) -> list[str]:
        places = [] if self.items is None else ["item"] if self.k is None else ["rank", "item"]
        carried = [self.carried] if self.carried else []
        return ["user" if self.users else "row", *places, "score", *carried]


class _Column(NamedTuple):
    values: npt.NDArray[Any]
    texts: list[bytes] | None = None  # if the values are places in this


def _lines(layout: Layout, batch: Batch, scores: Scores) -> Iterator[list[_Column]]:
    """Some at a time, in the order of the layout's names. An empty slot gets no line."""
    count, width = scores.values.size, scores.values.shape[1]
    for first in range(0, count, _LINES_AT_ONCE):
        rows, places = np.divmod(np.arange(first, min(first + _LINES_AT_ONCE, count)), width)
        items = (
            places + layout.columns.start if scores.items is None else scores.items[rows, places]
        )
        rows, places, items = (each[items >= 0] for each in (rows, places, items))
        yield _columns(layout, batch, rows, places, items, scores.values[rows, places])


def _columns(
    layout: Layout,
    batch: Batch,
    rows: Numbers,
    places: Numbers,
    items: Numbers,
    values: npt.NDArray[Any],
) -> list[_Column]:
    if layout.users is None:
        columns = [_Column(rows + batch.first_row)]
    else:
        columns = [_Column(batch.inputs[layout.users[0]].ravel()[rows], layout.users[1].texts)]
    if layout.items is not None:
        columns += [] if layout.k is None else [_Column(places)]
        columns.append(_Column(items, layout.items.texts))
    columns.append(_Column(values))
    return [*columns, _Column(rows, batch.labels)] if layout.carried else columns


def _spelled(places: Numbers, texts: list[bytes], spell: Callable[[bytes], str]) -> list[str]:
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


@contextlib.contextmanager
def _delimited(file: IO[bytes], layout: Layout, separator: str) -> Iterator[_Add]:
    def cells(values: npt.NDArray[Any], texts: list[bytes] | None) -> list[str]:
        if texts is not None:
            return _spelled(values, texts, as_cell)
        # Python is quicker with integers, but would give a float32 the digits of a float64.
        return list(map(str, (values if values.dtype.kind == "i" else values.astype(str)).tolist()))

    def add(batch: Batch, scores: Scores) -> None:
        for columns in _lines(layout, batch, scores):
            lines = zip(*(cells(*column) for column in columns), strict=True)
            text = "\n".join([*map(separator.join, lines), ""])
            file.write(text.encode(errors="surrogateescape"))

    file.write(f"{separator.join(as_cell(name.encode()) for name in layout.names())}\n".encode())
    yield add


def _as_utf8(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeError:
        raise InvalidValueError(
            f"Parquet's text must be UTF-8, and {excerpt(raw)} is not; convert it, or write CSV"
        ) from None


@contextlib.contextmanager
def _parquet(file: IO[bytes], layout: Layout) -> Iterator[_Add]:
    import pyarrow as arrow
    from pyarrow import parquet

    writer = None

    def add(batch: Batch, scores: Scores) -> None:
        nonlocal writer
        for columns in _lines(layout, batch, scores):
            arrays = [
                arrow.array(values)
                if texts is None
                else arrow.array(_spelled(values, texts, _as_utf8), arrow.string())
                for values, texts in columns
            ]
            table = arrow.table(arrays, names=layout.names())
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)

    with contextlib.ExitStack() as stack:
        yield add


@contextlib.contextmanager
def _npy(file: IO[bytes], layout: Layout) -> Iterator[_Add]:
    """(rows, columns) of scores, or for top-k (rows, k) with the fields item and score."""
    items = [] if layout.items is None else [("item", np.int64)]
    dtype: np.dtype[Any] = np.dtype(
        layout.score_type if layout.k is None else [*items, ("score", layout.score_type)]
    )

    def add(batch: Batch, scores: Scores) -> None:
        values = scores.values
        if scores.items is not None:
            values = np.empty(values.shape, dtype)
            values["score"] = scores.values
            if items:
                values["item"] = scores.items
        file.write(values.tobytes())

    fields = {
        "descr": np.lib.format.dtype_to_descr(dtype),
        "fortran_order": False,
        "shape": (layout.rows, layout.k or len(layout.columns)),
    }
    np.lib.format.write_array_header_1_0(file, fields)
    yield add


WRITERS: dict[str, Callable[[IO[bytes], Layout], contextlib.AbstractContextManager[_Add]]] = {
    "csv": functools.partial(_delimited, separator=","),
    "tsv": functools.partial(_delimited, separator="\t"),
    "parquet": _parquet,
    "npy": _npy,
}
