"""The rows to score, read from CSV, .npy or LibSVM a batch at a time."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from .._errors import InvalidValueError
from ..nd import _numpy_files, _sources
from .checkpoint import Checkpoint

_Shapes = dict[str, tuple[int, ...] | None]
_Values = npt.NDArray[Any]
_NO_LIMIT = 2**63 - 1
# Of a CSV file's numbers, a batch holds at most this many, however wide its rows are.
_MOST_VALUES = 1 << 21


@dataclasses.dataclass
class Batch:
    rows: int
    # An input is a NumPy array, or for csr (values, indices, indptr, width).
    inputs: dict[str, Any]
    labels: list[bytes] = dataclasses.field(default_factory=list)  # of the column that is carried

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
        return Batch(rows.stop - first, inputs, self.labels[rows])


def _is_ids(model: Checkpoint, name: str) -> bool:
    return model.usages[name].holds_ids and not model.usages[name].holds_numbers


def _by_position(path: str, columns: list[int], shapes: _Shapes) -> dict[str, list[int]]:
    widths = {name: math.prod(shape or ()) for name, shape in shapes.items()}
    if len(shapes) == 1 and None in shapes.values():
        widths = dict.fromkeys(shapes, len(columns))
    if sum(widths.values()) != len(columns):
        raise InvalidValueError(
            f"'{path}' has {len(columns)} columns, "
            f"but the inputs {', '.join(shapes)} take {sum(widths.values())}. "
            "Name the columns in a header, or give --shape. "
            "An input that is a parameter is missing from the checkpoint"
        )
    rest = iter(columns)
    return {name: [next(rest) for _ in range(width)] for name, width in widths.items()}


def _shaped(values: _Values, shape: tuple[int, ...] | None) -> _Values:
    return values.reshape(
        len(values),
        *(shape if shape is not None else values.shape[1:] if values.shape[1] > 1 else ()),
    )


def _open_table(
    path: str, model: Checkpoint, shapes: _Shapes, carried: str | None
) -> tuple[_core.Table, dict[str, list[int]]]:
    """The table, and each input's columns in it."""
    names = [*shapes, *([carried] if carried else [])]
    try:
        table = _core.Table(path, names)
    except InvalidValueError:
        if not carried:
            raise
        table = _core.Table(path, [carried])
    header = table.header
    if table.num_columns == 0:
        return table, {name: [] for name in shapes}
    named = {name: table.find_column(name) for name in shapes}
    if None not in named.values() and all(math.prod(shape or ()) == 1 for shape in shapes.values()):
        return table, {name: [column or 0] for name, column in named.items()}

    # A column without a name is the index that pandas writes.
    columns = [i for i in range(table.num_columns) if not header or header[i]]
    if carried and len(columns) > 1 and (own := table.find_column(carried)) in columns:
        columns.remove(own)
    is_bag = _is_ids(model, model.inputs[0]) and len(columns) > 1 and None in shapes.values()
    if (
        header
        and all(math.prod(shape or ()) == 1 for shape in shapes.values())
        and (len(shapes) > 1 or is_bag)
    ):
        found = ", ".join(name.decode(errors="replace") for name in header[:12])
        raise InvalidValueError(
            f"'{path}' has the columns {found}, but the inputs are {', '.join(shapes)}. "
            "Rename the columns, or give --shape for an input that takes several"
        )
    return table, _by_position(path, columns, shapes)


def _from_csv(
    path: str, model: Checkpoint, shapes: _Shapes, size: int, carried: str | None
) -> Iterator[Batch]:
    table, columns = _open_table(path, model, shapes, carried)
    text = table.find_column(carried) if carried else None
    if carried and text is None and table.num_columns:
        raise InvalidValueError(f"'{path}' has no header with the column {carried}")
    numbers = [column for name in shapes if not _is_ids(model, name) for column in columns[name]]
    ids = [
        (column, model.usages[name].id_limit or _NO_LIMIT)
        for name in shapes
        if _is_ids(model, name)
        for column in columns[name]
    ]
    size = max(min(size, _MOST_VALUES // max(table.num_columns, 1)), 1)
    while True:
        rows, *found, labels = table.read(size, numbers, ids, text)
        if rows == 0:
            return
        left, inputs = [np.reshape(values, (rows, -1)) for values in found], {}
        for name, shape in shapes.items():
            kind = int(_is_ids(model, name))
            own, left[kind] = np.split(left[kind], [len(columns[name])], axis=1)
            inputs[name] = _shaped(own, shape)
        yield Batch(rows, inputs, labels)


def _checked_ids(path: str, name: str, values: _Values, first_row: int, limit: int) -> _Values:
    with np.errstate(invalid="ignore"):
        wrong = ~((values >= 0) & (values < limit) & (values % 1 == 0))
    if values.dtype.itemsize <= 4 and values.dtype.kind == "f" and limit > 2**24:
        wrong |= values >= 2**24
    if wrong.any():
        place = np.argwhere(wrong)[0]
        raise InvalidValueError(
            f"'{path}', row {first_row + place[0]}: {name} is {values[tuple(place)]}, "
            f"but must be a whole number from 0 to {limit - 1} that {values.dtype} holds exactly"
        )
    return values.astype(np.int64)


def _from_npy(
    path: str, model: Checkpoint, shapes: _Shapes, size: int, carried: str | None
) -> Iterator[Batch]:
    try:
        table = np.load(path, mmap_mode="r")
        if not isinstance(table, np.ndarray) or table.ndim == 0:
            raise ValueError("it is not one array of rows")
    except _numpy_files.DAMAGE as error:
        raise InvalidValueError(f"cannot load '{path}': {error}") from None
    fields = table.dtype.names or ()
    if missing := [
        name
        for name in [*(shapes if fields else ()), *([carried] if carried else [])]
        if name not in fields
    ]:
        raise InvalidValueError(f"'{path}' has no field named {missing[0]}")
    width = math.prod(table.shape[1:])
    columns = {} if fields else _by_position(path, list(range(width)), shapes)
    for first in range(0, len(table), size):
        part, inputs = table[first : first + size], {}
        for name, shape in shapes.items():
            if fields or (len(shapes) == 1 and shape is None and width > 1):
                values = _sources.as_numbers(part[name] if fields else part)
            else:
                values = _shaped(
                    _sources.as_numbers(part).reshape(len(part), -1)[:, columns[name]], shape
                )
            limit = model.usages[name].id_limit or _NO_LIMIT
            inputs[name] = (
                _checked_ids(path, name, values, first, limit)
                if _is_ids(model, name)
                else np.array(values)
            )
        labels = (
            [each if isinstance(each, bytes) else str(each).encode() for each in part[carried]]
            if carried
            else []
        )
        yield Batch(len(part), inputs, labels)


def _from_libsvm(
    path: str, model: Checkpoint, shapes: _Shapes, size: int, carried: str | None
) -> Iterator[Batch]:
    if len(shapes) != 1 or carried:
        raise InvalidValueError(
            "a LibSVM file feeds one input and has no id column; "
            f"the inputs are {', '.join(shapes)}"
        )
    ((name, shape),) = shapes.items()
    if shape is None or len(shape) != 1:
        raise InvalidValueError(f"give the number of columns in '{path}' as --shape {name}=COLUMNS")
    reader = _core.Libsvm(path, shape[0])
    while True:
        labels, *parts = reader.read(size)
        if len(labels) == 0:
            return
        yield Batch(len(labels), {name: (*parts, shape[0])})


READERS = {"csv": _from_csv, "npy": _from_npy, "libsvm": _from_libsvm}


def format_of(path: str) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".npy":
        return "npy"
    if suffix in (".libsvm", ".svm", ".svmlight"):
        return "libsvm"
    if suffix != ".csv" and os.path.isfile(path):
        with open(path, "rb") as file:
            start = file.read(1 << 16)
        if start.startswith(b"\x93NUMPY"):
            return "npy"
        if re.search(rb"^[-+.\deE]+[ \t]+(qid|\d+):[-+.\d]", start, re.MULTILINE):
            return "libsvm"
    return "csv"
