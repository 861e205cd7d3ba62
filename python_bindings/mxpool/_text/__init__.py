"""Readers of CSV, Parquet and LibSVM files. Arrow is imported when the first table is opened."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .header import IsRow, all_numbers

if TYPE_CHECKING:
    from .table import Table


def is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".pq")) or os.path.isdir(path)


def open_table(path: str, names: Sequence[str], is_row: IsRow = all_numbers) -> "Table":
    """The other arguments help to find a CSV file's header, as in header.find_layout."""
    if is_parquet(path):
        from .parquet_table import ParquetTable

        return ParquetTable(path)
    from .csv_table import CsvTable

    return CsvTable(path, names, is_row)
