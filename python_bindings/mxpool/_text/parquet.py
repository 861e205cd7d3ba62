"""A Parquet file as a table of text, so that its values pass the same checks as a CSV file's."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .._checks import import_extra
from .._errors import InvalidValueError
from . import numbers
from .header import as_name
from .lines import as_bytes
from .table import Rows, Table

_CELLS_AT_ONCE = 1 << 17


def is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".pq"))


def open_table(path: str, names: Sequence[str], holds_text: bool = False) -> Table:
    """Opens a file as Parquet or as CSV, according to its extension."""
    return ParquetTable(path) if is_parquet(path) else Table(path, names, holds_text=holds_text)


class _Rows(Rows):
    def verbatim(self, column: int) -> list[bytes]:
        return list(map(as_bytes, self.flat([column])))


class ParquetTable(Table):
    def __init__(self, path: str) -> None:
        self._path, self._arrow = path, import_extra("pyarrow", "parquet")
        self._separator, self._decimals = ",", numbers.Decimals()
        parquet = import_extra("pyarrow.parquet", "parquet")
        with self._reading():
            # Opened here, since pyarrow would take a name such as s3://... for a URL.
            source = self._arrow.OSFile(path)
            file = parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
            names = file.schema_arrow.names
            self._blocks = file.iter_batches(_CELLS_AT_ONCE // max(len(names), 1) + 1)
        # As in CSV, the index that pandas writes has no name.
        self.header = ["" if name.startswith("__index_level_") else as_name(name) for name in names]
        self.num_columns, self._taken = len(self.header), 0
        self._block: list[list[str]] = []

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        # Python's own errors come from names that are not UTF-8, and dates that it cannot hold.
        except (self._arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InvalidValueError(f"cannot read '{self._path}' as Parquet: {error}") from None

    def problem(self, what: str, line: int | None = None) -> InvalidValueError:
        where = "" if line is None else f", row {line}"
        return InvalidValueError(f"'{self._path}'{where}: {what}")

    def _texts(self, column: Any) -> list[str]:
        types = self._arrow.types
        if types.is_nested(column.type) or isinstance(column.type, self._arrow.BaseExtensionType):
            return [str(each) for each in column.to_pylist()]
        if types.is_floating(column.type):  # Python writes large whole numbers out in digits
            return ["" if each is None else repr(each) for each in column.cast("f8").to_pylist()]
        if types.is_boolean(column.type):
            column = column.cast("int8")
        if "binary" not in str(column.type):
            column = column.cast("large_string")
        values = column.cast("large_binary").to_pylist()
        return [(each or b"").decode(errors="surrogateescape") for each in values]

    def rows(
        self, count: int, starts_with_number: bool = False, may_be_short: bool = True
    ) -> Rows | None:
        with self._reading():
            while not self._block:
                if (block := next(self._blocks, None)) is None:
                    return None
                self._block = list(map(list, zip(*map(self._texts, block.columns), strict=True)))
        cells, first = self._block[:count], self._taken
        del self._block[:count]
        self._taken += len(cells)
        return _Rows(cells, [""] * len(cells), range(first, self._taken))
