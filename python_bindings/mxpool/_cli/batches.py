"""The rows to score, read from CSV, Parquet, .npy or LibSVM a batch at a time."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from .._errors import InvalidValueError
from .._text import is_parquet, open_table
from .._text.libsvm import Libsvm
from .._text.numbers import BEYOND_FLOAT32, FLOAT32_OVERFLOW
from ..nd import _numpy_files
from .checkpoint import Shapes
from .columns import by_name, by_position
from .ids import Ids, row_test

_Values = npt.NDArray[Any]
Pairs = npt.NDArray[np.int64]  # (count, 2): a row and an item
# Of a CSV file's numbers, a batch holds at most this many, however wide its rows are.
_MOST_VALUES = 1 << 21


@dataclasses.dataclass
class Inputs:
    """What a row must give."""

    shapes: Shapes
    limits: dict[str, int | None]  # what the values must be below, of each input that holds ids
    users: tuple[str, Ids] | None = None  # the input that names a row's user, if that matters
    items: tuple[str, Ids] | None = None  # the same for its item, in a model of pairs

    def owners(self) -> dict[str, Ids]:
        return dict(each for each in (self.users, self.items) if each)

    def with_real_ids(self) -> dict[str, Ids]:
        return {name: ids for name, ids in self.owners().items() if ids.path}


def _no_pairs() -> Pairs:
    return np.empty((0, 2), np.int64)


@dataclasses.dataclass
class Batch:
    rows: int
    # An input is a NumPy array, or for csr (values, indices, indptr, width).
    inputs: dict[str, Any]
    labels: list[bytes] = dataclasses.field(default_factory=list)  # of the column that is carried
    first_row: int = 0
    # Their rows count from the batch's first.
    seen: Pairs = dataclasses.field(default_factory=_no_pairs)
    held_out: Pairs = dataclasses.field(default_factory=_no_pairs)

    def part(self, first: int, count: int) -> "Batch":
        rows = slice(first, min(first + count, self.rows))
        inputs = {}
        for name, given in self.inputs.items():
            if isinstance(given, tuple):
                values, indices, indptr, width = given
                starts = indptr[rows.start : rows.stop + 1]
                own = slice(starts[0], starts[-1])
                inputs[name] = values[own], indices[own], starts - starts[0], width
            else:
                inputs[name] = given[rows]
        seen, held_out = (
            pairs[(pairs[:, 0] >= first) & (pairs[:, 0] < rows.stop)] - (first, 0)
            for pairs in (self.seen, self.held_out)
        )
        labels = self.labels[rows]
        return Batch(rows.stop - first, inputs, labels, self.first_row + first, seen, held_out)

    def padded(self, rows: int) -> dict[str, Any]:
        """The inputs, with that many rows."""

        def extended(values: _Values) -> _Values:
            return np.concatenate([values, np.repeat(values[-1:], rows - self.rows, axis=0)])

        return {
            name: (*given[:2], extended(given[2]), given[3])
            if isinstance(given, tuple)
            else extended(given)
            for name, given in self.inputs.items()
        }


def _shaped(values: _Values, shape: tuple[int, ...] | None) -> _Values:
    if shape is None:
        return values if values.shape[1] > 1 else values[:, 0]
    return values.reshape(len(values), *shape)


def _from_table(path: str, wanted: Inputs, size: int, carried: str | None) -> Iterator[Batch]:
    shapes, limits, owners = wanted.shapes, wanted.limits, wanted.owners()
    real = wanted.with_real_ids()
    if real and len(shapes) == 1 and not carried:
        ((name, ids),) = real.items()
        if listed := ids.in_bare_list(path):
            while part := list(itertools.islice(listed, size)):
                yield Batch(len(part), {name: _shaped(np.array(part)[:, None], shapes[name])})
            return
    usual = [name for ids in owners.values() for name in ids.column.names]
    names = [*shapes, *([carried] if carried else []), *usual]
    table = open_table(path, names, row_test(*owners.values()))
    if table.num_columns == 0:
        return
    text = table.find_column(carried) if carried else None
    if carried and text is None:
        raise InvalidValueError(f"'{path}' has no header with the column {carried}")
    known = {
        name: [place]
        for name, ids in owners.items()
        if (ids.column.asked or table.find_column(name) is None)
        and (place := ids.column.find_in(table)) is not None
    }
    if table.header or known.keys() == shapes.keys():
        columns = by_name(path, table, shapes, limits, text, known)
    else:
        columns = by_position(path, table.num_columns, shapes, known)
    texts = [*(columns[name][0] for name in real), *([] if text is None else [text])]
    numeric = [column for name in shapes if name not in real for column in columns[name]]
    most = max(_MOST_VALUES // (len(numeric) + len(texts)), 1)
    size = min(size, most)
    at_once = max(most // 8, size)
    for rows in table.read(at_once // size * size, numeric, texts, size if carried else 0):
        inputs = {}
        for name, shape in shapes.items():
            own, limit = columns[name], limits[name]
            if name in real:
                values: _Values = real[name].in_column(table, rows, own[0])[:, None]
            elif limit:
                values = np.column_stack(
                    [table.require_below(rows, c, table.integers(rows, c), limit) for c in own]
                )
            else:
                values = table.reals(rows, own)
            inputs[name] = _shaped(np.ascontiguousarray(values), shape)
        block = Batch(len(rows.lines), inputs, [] if text is None else table.texts(rows, text))
        yield from (block.part(first, size) for first in range(0, block.rows, size))


def _checked(path: str, name: str, values: _Values, first_row: int, limit: int | None) -> _Values:
    """A copy of ids below the limit, or without one, of numbers that float32 can hold."""

    def refuse(wrong: _Values, why: str) -> None:
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            raise InvalidValueError(
                f"'{path}', row {first_row + place[0]}: {name} is {values[place]}, {why}"
            )

    is_float, is_wide = values.dtype.kind == "f", values.dtype.itemsize > 4
    if not limit:
        if is_float and is_wide:
            refuse(np.isfinite(values) & (np.abs(values) >= FLOAT32_OVERFLOW), BEYOND_FLOAT32)
        return np.array(values)
    below = min(limit, 2**24) if is_float and not is_wide else limit
    why = f"but must be a whole number from 0 to {limit - 1} that {values.dtype} holds exactly"
    with np.errstate(invalid="ignore"):
        refuse(~((values >= 0) & (values < below) & (values % 1 == 0)), why)
    return values.astype(np.int64)


def _mapped_rows(path: str) -> _Values:
    try:
        table = np.load(path, mmap_mode="r")
        if not isinstance(table, np.ndarray) or table.ndim == 0 or 0 in table.shape[1:]:
            raise ValueError("it is not one array of rows")
        return table
    except _numpy_files.DAMAGE as error:
        raise InvalidValueError(f"cannot load '{path}': {error}") from None


def _from_npy(path: str, wanted: Inputs, size: int, carried: str | None) -> Iterator[Batch]:
    for ids in wanted.with_real_ids().values():
        raise InvalidValueError(f"--{ids.kind}-ids needs CSV or Parquet as the input")
    table, shapes = _mapped_rows(path), wanted.shapes
    fields = table.dtype.names or ()
    for name in [*(shapes if fields else ()), *([carried] if carried else [])]:
        if name not in fields:
            raise InvalidValueError(f"'{path}' has no field named {name}")
    width = math.prod(table.shape[1:])
    columns = {} if fields else by_position(path, width, shapes, {})
    for first in range(0, len(table), size):
        part = _mapped_rows(path)[first : first + size]  # afresh, to let go of its pages
        inputs = {}
        for name, shape in shapes.items():
            values = part[name] if fields else part
            if values.dtype.kind not in "biuf":
                raise InvalidValueError(f"'{path}' holds {values.dtype} values, and not numbers")
            if not fields and (len(shapes) > 1 or shape is not None or width == 1):
                values = _shaped(values.reshape(len(part), -1)[:, columns[name]], shape)
            inputs[name] = _checked(path, name, values, first, wanted.limits[name])
        cells: Any = part[carried] if carried else []
        labels = [each if isinstance(each, bytes) else str(each).encode() for each in cells]
        yield Batch(len(part), inputs, labels)


def _from_libsvm(path: str, wanted: Inputs, size: int, carried: str | None) -> Iterator[Batch]:
    shapes = wanted.shapes
    if len(shapes) != 1 or carried or wanted.owners():
        raise InvalidValueError(
            "a LibSVM file feeds one input and has no id column; "
            f"the inputs are {', '.join(shapes)}"
        )
    ((name, shape),) = shapes.items()
    if shape is None or len(shape) != 1:
        raise InvalidValueError(f"give the number of columns in '{path}' as --shape {name}=COLUMNS")
    reader = Libsvm(path, shape[0])
    while True:
        labels, values, indices, lengths = reader.read(size)
        if len(labels) == 0:
            return
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        yield Batch(len(labels), {name: (values, indices, indptr, shape[0])})


READERS = {"csv": _from_table, "npy": _from_npy, "libsvm": _from_libsvm}


def format_of(path: str) -> str:
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if suffix == ".npy":
        return "npy"
    if suffix in (".libsvm", ".svm", ".svmlight"):
        return "libsvm"
    if suffix != ".csv" and not is_parquet(path) and os.path.isfile(path):
        with open(path, "rb") as file:
            start = file.read(1 << 16)
        if start.startswith(b"\x93NUMPY"):
            return "npy"
        if re.search(rb"^[-+.\deE]+[ \t]+(qid|\d+):[-+.\d]", start, re.MULTILINE):
            return "libsvm"
    return "csv"
