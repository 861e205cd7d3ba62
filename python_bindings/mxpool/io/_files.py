"""Batches from text files. These are read once to be checked, and then a batch at a time."""

import math
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import numpy as np
import numpy.typing as npt

from .. import nd
from .._checks import ShapeLike, choice, integer, shape_tuple
from .._dtypes import DTYPES, dtype_code
from .._errors import InvalidValueError, UnsupportedError
from .._text import open_table
from .._text.libsvm import Libsvm, SparseRows
from ..context import cpu
from ..nd import NDArray, _sources
from ._batches import DataBatch, DataDesc, DataIter, positive

_Path = str | os.PathLike[str]
_VALUES_AT_ONCE = 1 << 18
# Reads up to so many rows. Those of a CSV file have labels of 0, and no indices or lengths.
_Reader = Callable[[int], SparseRows]


class _Rewinding:
    """The rows of a file, or of the files in a folder, as often as they are wanted."""

    def __init__(self, path: _Path, open_file: Callable[[str], _Reader], width: int) -> None:
        self.path, self._open = os.fspath(path), open_file
        self._paths = [self.path]
        if os.path.isdir(path):
            names = sorted(name for name in os.listdir(path) if not name.startswith((".", "_")))
            self._paths = [os.path.join(path, name) for name in names]
        elif os.path.exists(path) and not os.path.isfile(path):
            raise InvalidValueError(f"'{path}' is a pipe or a device, but it has to be read twice")
        self._step = max(_VALUES_AT_ONCE // width, 1)
        self.count, self.is_large, self.is_whole, self.has_large_labels = 0, False, True, False
        self.rewind(0)
        for rows in self._pieces(2**62):
            self.count += len(rows.labels)
            self.is_large |= _sources.has_large_integer(rows.values)
            self.is_whole &= bool(np.all((rows.values % 1 == 0) & (abs(rows.values) < 2.0**63)))
            self.has_large_labels |= _sources.has_large_integer(rows.labels)
        if self.count == 0:
            raise InvalidValueError(f"'{self.path}' has no rows of data")

    def dtype_for(self, wanted: Any) -> Any:
        """`wanted`, or a wider dtype if float32 would round an id in the file."""
        if self.is_large and wanted == np.float32:
            return np.int64 if self.is_whole else np.float64
        return wanted

    def rewind(self, row: int) -> None:
        self._files = map(self._open, self._paths)
        self._reader = next(self._files, None)
        for _ in self._pieces(row):
            pass

    def _pieces(self, count: int) -> Iterator[SparseRows]:
        while count > 0 and self._reader is not None:
            rows = self._reader(min(count, self._step))
            if len(rows.labels) == 0:
                self._reader = next(self._files, None)
            else:
                count -= len(rows.labels)
                yield rows

    def take(self, count: int) -> list[SparseRows]:
        pieces = list(self._pieces(count))
        if sum(len(rows.labels) for rows in pieces) < count:
            raise InvalidValueError(f"'{self.path}' has become shorter while it was being read")
        return pieces


def _joined(pieces: list[SparseRows]) -> SparseRows:
    return SparseRows(*map(np.concatenate, zip(*pieces, strict=True)))


class _FileIter(DataIter):
    """A short last batch is filled from the top. Every pass starts at the top."""

    provide_data: list[DataDesc]
    provide_label: list[DataDesc]

    def __init__(
        self, batch_size: int, files: list[_Rewinding], num_parts: int, part_index: int
    ) -> None:
        super().__init__(positive("batch_size", batch_size))
        total, parts = files[0].count, positive("num_parts", num_parts)
        if files[-1].count != total:
            raise InvalidValueError(
                f"'{files[0].path}' has {total} rows, but '{files[-1].path}' has {files[-1].count}"
            )
        if not 0 <= integer("part_index", part_index) < parts:
            raise InvalidValueError(
                f"part_index is {part_index}, but must be from 0 to {parts - 1}"
            )
        self._files, self._first = files, total * part_index // parts
        self._count = total * (part_index + 1) // parts - self._first
        self.reset()

    def reset(self) -> None:
        self._left = self._count
        for file in self._files:
            file.rewind(self._first)

    def _array(self, rows: SparseRows, desc: DataDesc) -> NDArray:
        raise NotImplementedError

    def next(self) -> DataBatch:
        if self._left == 0:
            raise StopIteration
        count = min(self._left, self.batch_size)
        pieces = [file.take(count) for file in self._files]
        for missing in range(self.batch_size - count, 0, -self._count):
            for file, taken in zip(self._files, pieces, strict=True):
                file.rewind(self._first)
                taken += file.take(min(missing, self._count))
        index = self._first + (self._count - self._left + np.arange(self.batch_size)) % self._count
        self._left -= count
        rows = [_joined(taken) for taken in pieces]
        data = self._array(rows[0], self.provide_data[0])
        if len(rows) > 1:
            label = self._array(rows[1], self.provide_label[0])
        else:
            label = nd.array(rows[0].labels, cpu(), self.provide_label[0].dtype)
        return DataBatch([data], [label], self.batch_size - count, index.astype(np.uint64))


def _refuse_shuffling(shuffle: bool) -> None:
    if shuffle:
        raise UnsupportedError(
            "a file is read in its order, so it cannot be shuffled (MXNet ignores the request); "
            "shuffle its lines beforehand, or use NDArrayIter"
        )


def _is_given(path: _Path | None) -> TypeGuard[_Path]:
    return path is not None and path != "NULL"


def _row_shape(what: str, shape: ShapeLike) -> tuple[int, ...]:
    return tuple(positive(f"each dimension of {what}", dim) for dim in shape_tuple(shape))


def _csv(path: _Path, shape: tuple[int, ...], dtype: Any) -> _Rewinding:
    width = math.prod(shape)
    nothing: npt.NDArray[Any] = np.empty(0)

    def open_file(name: str) -> _Reader:
        table = open_table(name, [])
        # A header's empty first name stands over the index that pandas writes.
        columns = list(range(table.header[:1] == [""], table.num_columns))
        if columns and len(columns) != width:
            raise table.problem(
                f"the rows have {len(columns)} numbers, but shape {shape} needs {width}"
            )
        blocks, held = table.read(max(_VALUES_AT_ONCE // width, 1), [0, *columns]), nothing

        def read(count: int) -> SparseRows:
            nonlocal held
            if len(held) == 0 and (rows := next(blocks, None)) is not None:
                if dtype == np.float32:
                    held = table.reals(rows, columns)
                else:
                    held = np.column_stack([table.integers(rows, each) for each in columns])
                    if not _sources.holds_exactly(dtype, held):
                        raise InvalidValueError(
                            f"'{name}' has numbers beyond int32; pass dtype='int64'"
                        )
            values, held = held[:count], held[count:]
            return SparseRows(np.zeros(len(values)), values.ravel(), nothing, nothing)

        return read

    return _Rewinding(path, open_file, width)


class CSVIter(_FileIter):
    """Batches from a file with one sample a line. Without a file of labels, those are zeros."""

    def __init__(
        self,
        data_csv: _Path,
        data_shape: ShapeLike,
        batch_size: int,
        label_csv: _Path | None = "NULL",
        label_shape: ShapeLike = (1,),
        round_batch: bool = True,
        dtype: Any = "float32",
        *,
        data_name: str = "data",
        label_name: str = "softmax_label",
        prefetch_buffer: int | None = None,
        preprocess_threads: int | None = None,
        ctx: Any = None,
        device_id: int | None = None,
        shuffle: bool = False,
        seed: int | None = None,
    ) -> None:
        _refuse_shuffling(shuffle)
        wanted = DTYPES[dtype_code(dtype)]
        choice("dtype", np.dtype(wanted).name, ("float32", "int32", "int64"))
        shapes = _row_shape("data_shape", data_shape), _row_shape("label_shape", label_shape)
        files = [_csv(data_csv, shapes[0], wanted)]
        if _is_given(label_csv):
            files.append(_csv(label_csv, shapes[1], wanted))
        super().__init__(batch_size, files, 1, 0)
        label_dims = shapes[1] if len(files) > 1 and shapes[1] != (1,) else ()
        self.provide_data = [
            DataDesc(data_name, (batch_size, *shapes[0]), files[0].dtype_for(wanted))
        ]
        label_dtype = files[1].dtype_for(wanted) if len(files) > 1 else wanted
        self.provide_label = [DataDesc(label_name, (batch_size, *label_dims), label_dtype)]

    def _array(self, rows: SparseRows, desc: DataDesc) -> NDArray:
        return nd.array(rows.values.reshape(desc.shape), cpu(), desc.dtype)


def _libsvm(path: _Path, what: str, shape: ShapeLike) -> tuple[_Rewinding, int]:
    dims = _row_shape(what, shape)
    if len(dims) != 1:
        raise InvalidValueError(f"{what} must have one dimension, but is {dims}")
    (width,) = dims
    return _Rewinding(path, lambda name: Libsvm(name, width).read, min(width, 256)), width


class LibSVMIter(_FileIter):
    """csr batches from lines of a label and `column:value` pairs. Columns count from 0."""

    def __init__(
        self,
        data_libsvm: _Path,
        data_shape: ShapeLike,
        batch_size: int,
        label_libsvm: _Path | None = "NULL",
        label_shape: ShapeLike = (1,),
        num_parts: int = 1,
        part_index: int = 0,
        round_batch: bool = True,
        dtype: Any = "float32",
        *,
        data_name: str = "data",
        label_name: str = "softmax_label",
        prefetch_buffer: int | None = None,
        preprocess_threads: int | None = None,
        ctx: Any = None,
        device_id: int | None = None,
        shuffle: bool = False,
        seed: int | None = None,
    ) -> None:
        _refuse_shuffling(shuffle)
        data, width = _libsvm(data_libsvm, "data_shape", data_shape)
        wanted = DTYPES[dtype_code(dtype)]
        choice("dtype", np.dtype(wanted).name, ("float32", "float64"))
        files, label_dtype = [data], np.int64 if data.has_large_labels else np.float32
        label = DataDesc(label_name, (batch_size,), label_dtype)
        if _is_given(label_libsvm):
            labels, label_width = _libsvm(label_libsvm, "label_shape", label_shape)
            files.append(labels)
            label = DataDesc(label_name, (batch_size, label_width), labels.dtype_for(np.float32))
        super().__init__(batch_size, files, num_parts, part_index)
        self.provide_data = [DataDesc(data_name, (batch_size, width), data.dtype_for(wanted))]
        self.provide_label = [label]

    def _array(self, rows: SparseRows, desc: DataDesc) -> NDArray:
        parts = rows.values, rows.indices, np.concatenate([[0], np.cumsum(rows.lengths)])
        return nd.sparse.csr_matrix(parts, desc.shape, cpu(), desc.dtype)
