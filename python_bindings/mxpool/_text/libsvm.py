"""Lines of a label and `column:value` pairs. Columns count from 0 and may come in any order."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from . import numbers
from .lines import MAX_TITLES, Lines, excerpt

_ALL_BUT_MARKS = bytes(set(range(256)) - set(b": _"))


class SparseRows(NamedTuple):
    labels: npt.NDArray[np.float64]
    values: npt.NDArray[np.float64]
    indices: npt.NDArray[np.int64]
    lengths: npt.NDArray[np.int64]


class Libsvm:
    def __init__(self, path: str, num_columns: int) -> None:
        self._lines, self._num_columns = Lines(path), num_columns
        self._rows = self._words()

    def _words(self) -> Iterator[tuple[int, list[bytes]]]:
        titles_left = MAX_TITLES
        for number, line in self._lines:
            if re.match(rb"#(N/A|[A-Z/0]+[!?])\s", line):
                raise self._lines.problem(f"the label of {excerpt(line)} is missing", number)
            words = line.partition(b"#")[0].replace(b";", b" ").replace(b"\xc2\xa0", b" ").split()
            if not words:
                continue
            is_data = re.search(rb"\d:|^[-+.]", b" ".join(words)) if titles_left else True
            if not (is_data or numbers.looks_numeric(words[0].decode(errors="surrogateescape"))):
                titles_left -= 1
                continue
            if b"qid:" in line:
                words[1:] = [word for word in words[1:] if word[:4] != b"qid:"]
            titles_left = 0
            yield number, words

    def read(self, count: int) -> SparseRows:
        """Reads `count` rows, or fewer at the end of the file."""
        rows = dict(itertools.islice(self._rows, count))
        firsts = [words[0] for words in rows.values()]
        pairs = b"".join(b" ".join([*words[1:], b""]) for words in rows.values())
        lengths = np.array([len(words) - 1 for words in rows.values()], np.int64)
        try:
            halves = pairs.replace(b":", b" ").split(b" ")[:-1]
            indices = np.fromiter(map(int, halves[::2]), np.int64)
            reals = np.fromiter(map(float, [*firsts, *halves[1::2]]), np.float64)
            marks = b"".join([*firsts, pairs]).translate(None, _ALL_BUT_MARKS)
            if marks != b": " * lengths.sum() or not np.all(abs(reals) < numbers.FLOAT32_OVERFLOW):
                raise ValueError
        except (ValueError, OverflowError):
            for number, words in rows.items():
                self._check_words(number, words)
            raise
        labels, values = np.split(reals, [len(rows)])
        line_of = np.repeat(np.array(list(rows), np.int64), lengths)
        for at in np.flatnonzero((indices < 0) | (indices >= self._num_columns))[:1]:
            hint = ", and this file may count from 1" if indices[at] == self._num_columns else ""
            limits = f"columns run from 0 to {self._num_columns - 1}{hint}"
            raise self._lines.problem(
                f"column {indices[at]} is out of range: {limits}", line_of[at]
            )
        in_one_row = np.diff(line_of) == 0
        if np.any(in_one_row & (np.diff(indices) <= 0)):
            order = np.lexsort((indices, line_of))
            indices, values = indices[order], values[order]
            for at in np.flatnonzero(in_one_row & (np.diff(indices) == 0))[:1]:
                raise self._lines.problem(f"column {indices[at]} is repeated", line_of[at])
        return SparseRows(labels, values, indices, lengths)

    def _check_words(self, number: int, words: list[bytes]) -> None:
        for place, word in enumerate(words):
            if place and not re.fullmatch(rb"[-+]?[0-9]{1,18}:.+", word):
                raise self._lines.problem(
                    f"{excerpt(word)} is not of the form column:value", number
                )
            try:
                numbers.real(word.partition(b":")[2] if place else word)
            except ValueError as why:
                what = f"{excerpt(word)} has a value" if place else f"the label is {excerpt(word)},"
                raise self._lines.problem(
                    f"{what} {why}; {self._lines.first_bytes}", number
                ) from None
