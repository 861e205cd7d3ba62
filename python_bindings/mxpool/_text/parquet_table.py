"""A Parquet file as a table, or a folder of them, as Spark and Dask write."""

import contextlib
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias
from urllib.parse import unquote_to_bytes

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from .._errors import InvalidValueError
from .header import as_name
from .table import Rows, Table, byte_array

_CELLS_AT_ONCE, _TEXTS_AT_ONCE = 1 << 19, 1 << 14  # a text may be long
_DAMAGED_METADATA = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
_Implied: TypeAlias = dict[str, range | bytes]


def _parts_of(path: str) -> list[pathlib.Path]:
    """In the order of their numbers. Names that start with '.' or '_' are bookkeeping."""
    if not (root := pathlib.Path(path)).is_dir():
        return [root]
    parts = [str(part.relative_to(root)) for part in root.rglob("*") if part.is_file()]
    parts.sort(key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part))
    return [root / part for part in parts if not re.search("(^|/)[._]", part)]


def _typed(cells: Any) -> Any:
    """Numbers as int64 or floats, and anything else as bytes."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    kind = cells.type
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return byte_array([b"" if x is None else str(x).encode() for x in cells.to_pylist()])
    if pa.types.is_floating(kind):
        return cells
    if pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind != pa.uint64()):
        return cells.cast(pa.int64())
    return (cells if "binary" in str(kind) else cells.cast("large_string")).cast("large_binary")


def _implied_by(schema: Any, folders: Sequence[str]) -> _Implied:
    """The columns that a file does not store: its folders' keys, and pandas' index."""
    implied: _Implied = {}
    for key, _, value in (each.partition("=") for each in folders if "=" in each):
        implied[key] = unquote_to_bytes(value.replace("__HIVE_DEFAULT_PARTITION__", ""))
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None:
            implied[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    return {key: column for key, column in implied.items() if key not in schema.names}


def _cells(batch: Any, name: str, implied: _Implied, first: int) -> Any:
    if (column := implied.get(name)) is None:
        return _typed(batch[name])
    if isinstance(column, bytes):
        return byte_array([column] * len(batch))
    return pa.array(column[first : first + len(batch)], pa.int64())


class ParquetTable(Table):
    def __init__(self, path: str) -> None:
        self._path, self._parts = path, _parts_of(path)
        if not self._parts:
            raise self.problem("the folder holds no Parquet file")
        with self._opened(self._parts[0]) as (file, implied):
            self._names = [*file.schema_arrow.names, *implied]
        # As in CSV, the index that pandas writes has no name.
        self.header = [
            "" if name.startswith("__index_level_") else as_name(name) for name in self._names
        ]
        self.num_columns = len(self.header)
        self.implied = range(self.num_columns - len(implied), self.num_columns)

    def problem(self, what: str, line: int | None = None) -> InvalidValueError:
        return InvalidValueError(f"'{self._path}'{'' if line is None else f', row {line}'}: {what}")

    @contextlib.contextmanager
    def _opened(self, part: pathlib.Path) -> Iterator[tuple[Any, _Implied]]:
        try:
            with pa.OSFile(str(part)) as source:  # pyarrow would take s3://... for a URL
                file = pyarrow.parquet.ParquetFile(
                    source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
                yield file, _implied_by(file.schema_arrow, part.relative_to(self._path).parts[:-1])
        except (pa.ArrowException, OSError, *_DAMAGED_METADATA) as error:
            raise InvalidValueError(f"cannot read '{part}' as Parquet: {error}") from None

    def _blocks(self, columns: list[int], first_is_number: bool) -> Iterator[Rows]:
        names, taken = [self._names[column] for column in columns], 0
        for part in self._parts:
            with self._opened(part) as (file, implied):
                if lacking := set(names) - {*implied, *file.schema_arrow.names}:
                    raise ValueError(f"it lacks the column {min(lacking)}")
                indexes = (x for x in map(implied.get, names) if isinstance(x, range))
                if any(len(index) != file.metadata.num_rows for index in indexes):
                    raise ValueError("its index does not match its rows")
                stored, start = [name for name in names if name not in implied], taken
                kinds = {each.physical_type for each in file.schema if each.name in stored}
                count = (_TEXTS_AT_ONCE if "BYTE_ARRAY" in kinds else _CELLS_AT_ONCE) // len(names)
                for batch in file.iter_batches(max(count, 1), columns=stored, use_threads=False):
                    cells = [_cells(batch, name, implied, taken - start) for name in names]
                    lines = np.arange(taken, taken := taken + len(batch))
                    yield Rows(pa.table(cells, list(map(str, columns))), lines)
