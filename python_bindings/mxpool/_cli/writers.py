"""Scores as CSV or .npy."""

import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .batches import Batch
from .scoring import Scores

_Write = Callable[[bytes], object]
_LINES_AT_ONCE = 4096
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def as_cell(raw: bytes) -> str:
    """Text that a spreadsheet will not run as a formula, whichever separator it expects."""
    text = raw.decode(errors="surrogateescape")  # other encodings pass through
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(text):
        text = "'" + text
    text = re.sub(r'([;\t\r\n][ "]*)(?=[=+@-])', r"\1'", text)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


class CsvWriter:
    """Slots that exclusions left empty get no line."""

    def __init__(self, write: _Write, columns: range, k: int | None, carried: str | None) -> None:
        self._write, self._columns = write, columns
        names = "row,item,score" if k is None else "row,rank,item,score"
        write(f"{names}{',' + as_cell(carried.encode()) if carried else ''}\n".encode())

    def add(self, batch: Batch, scores: Scores) -> None:
        lines: list[str] = []
        for i, values in enumerate(scores.values):
            row, texts = batch.first_row + i, values.astype(str).tolist()
            end = f",{as_cell(batch.labels[i])}\n" if batch.labels else "\n"
            if scores.items is None:
                lines += [
                    f"{row},{item},{text}{end}"
                    for item, text in zip(self._columns, texts, strict=True)
                ]
            else:
                found = enumerate(zip(scores.items[i].tolist(), texts, strict=True))
                lines += [
                    f"{row},{rank},{item},{text}{end}" for rank, (item, text) in found if item >= 0
                ]
            if len(lines) >= _LINES_AT_ONCE or i == batch.rows - 1:
                self._write("".join(lines).encode(errors="surrogateescape"))
                lines.clear()


class NpyWriter:
    """(rows, columns) of scores, or for top-k (rows, k) with the fields item and score."""

    def __init__(
        self, write: _Write, shape: tuple[int, int], score_type: type, has_items: bool
    ) -> None:
        self._write = write
        self._dtype: np.dtype[Any] = (
            np.dtype([("item", np.int64), ("score", score_type)])
            if has_items
            else np.dtype(score_type)
        )
        header = io.BytesIO()
        fields = {
            "descr": np.lib.format.dtype_to_descr(self._dtype),
            "fortran_order": False,
            "shape": shape,
        }
        np.lib.format.write_array_header_1_0(header, fields)
        write(header.getvalue())

    def add(self, batch: Batch, scores: Scores) -> None:
        values = scores.values
        if scores.items is not None:
            values = np.empty(values.shape, self._dtype)
            values["item"], values["score"] = scores.items, scores.values
        self._write(values.tobytes())
