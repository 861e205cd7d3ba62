"""A Parquet file as a table, or a folder of them, as Spark and Dask write."""

import contextlib
import pathlib
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from .._errors import InvalidValueError
from .header import as_name
from .table import Rows, Table, byte_array

_CELLS_AT_ONCE, _TEXTS_AT_ONCE = 1 << 19, 1 << 14  # a text may be long


def _parts_of(path: str) -> list[pathlib.Path]:
    """In the order of their numbers. Names that start with '.' or '_' are bookkeeping."""
    if not (root := pathlib.Path(path)).is_dir():
        return [root]
    parts = (
        p
        for p in root.rglob("*")
        if p.is_file() and not re.search("(^|/)[._]", str(p.relative_to(root)))
    )
    return sorted(
        parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part))
    )


def _typed(cells: Any) -> Any:
    """Numbers as int64 or floats, and anything else as bytes."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
        return byte_array(
            [b"" if each is None else str(each).encode() for each in cells.to_pylist()]
        )
    if pa.types.is_floating(cells.type):
        return cells
    if pa.types.is_boolean(cells.type) or (
        pa.types.is_integer(cells.type) and cells.type != pa.uint64()
    ):
        return cells.cast(pa.int64())
    return (cells if "binary" in str(cells.type) else cells.cast(pa.large_string())).cast(
        pa.large_binary()
    )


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
    def _opened(self, part: pathlib.Path) -> Iterator[tuple[Any, dict[str, range | bytes]]]:
        """The file, and the columns that it does not store: folders' keys, and pandas' index."""
        try:
            with pa.OSFile(str(part)) as source:  # pyarrow would take s3://... for a URL
                file = pyarrow.parquet.ParquetFile(
                    source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
                keys = (each.partition("=") for each in part.relative_to(self._path).parts[:-1])
                implied: dict[str, range | bytes] = {
                    key: urllib.parse.unquote_to_bytes(
                        value.replace("__HIVE_DEFAULT_PARTITION__", "")
                    )
                    for key, sign, value in keys
                    if sign
                }
                for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
                    if isinstance(index, dict) and index["name"] is not None:
                        implied[str(index["name"])] = range(
                            index["start"], index["stop"], index["step"]
                        )
                yield (
                    file,
                    {key: implied[key] for key in implied if key not in file.schema_arrow.names},
                )
        # Python's own errors come from metadata that is damaged.
        except (
            pa.ArrowException,
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
        ) as error:
            raise InvalidValueError(f"cannot read '{part}' as Parquet: {error}") from None

    def _blocks(self, columns: list[int], first_is_number: bool) -> Iterator[Rows]:
        names, taken = [self._names[column] for column in columns], 0
        for part in self._parts:
            with self._opened(part) as (file, implied):
                for name in names:
                    if name not in (*implied, *file.schema_arrow.names):
                        raise ValueError(f"it lacks the column {name}")
                    if (
                        isinstance(index := implied.get(name), range)
                        and len(index) != file.metadata.num_rows
                    ):
                        raise ValueError(f"its index {name} does not match its rows")
                stored, first = [name for name in names if name not in implied], 0
                has_text = any(
                    c.physical_type == "BYTE_ARRAY" and c.name in stored for c in file.schema
                )
                count = max((_TEXTS_AT_ONCE if has_text else _CELLS_AT_ONCE) // len(names), 1)
                for batch in file.iter_batches(count, columns=stored, use_threads=False):
                    cells = [
                        _implied(implied[name], first, len(batch))
                        if name in implied
                        else _typed(batch[name])
                        for name in names
                    ]
                    yield Rows(
                        pa.table(cells, list(map(str, columns))), taken + np.arange(len(batch))
                    )
                    first, taken = first + len(batch), taken + len(batch)


def _implied(column: range | bytes, first: int, count: int) -> Any:
    if isinstance(column, bytes):
        return byte_array([column] * count)
    return pa.array(column[first : first + count], pa.int64())
