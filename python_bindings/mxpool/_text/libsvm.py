"""Lines of a label and `column:value` pairs. Columns count from 0 and may come in any order."""

import re
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from . import numbers
from .lines import MAX_TITLES, Lines, as_bytes, excerpt

_ALL_BUT_MARKS = bytes(set(range(256)) - set(b": "))


class SparseRows(NamedTuple):
    labels: npt.NDArray[np.float64]
    values: npt.NDArray[np.float64]
    indices: npt.NDArray[np.int64]
    lengths: npt.NDArray[np.int64]


def _pairs(words: list[str]) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.float64]]:
    text = " ".join([*words, ""])
    if as_bytes(text).translate(None, _ALL_BUT_MARKS) != b": " * len(words):
        raise ValueError
    halves = text.replace(":", " ").split(" ")[:-1]
    return numbers.plain_integers(halves[::2]), numbers.plain_floats(halves[1::2])


def _is_title(words: list[str]) -> bool:
    starts_like_number = words[0][0] in "+-." or numbers.looks_numeric(words[0])
    return not starts_like_number and not any(re.search(r"\d:", word) for word in words)


class Libsvm:
    def __init__(self, path: str, num_columns: int) -> None:
        self._lines, self._num_columns = Lines(path), num_columns
        self._titles_left = MAX_TITLES
        self._first_row = 0  # the first row's line number, or 0 until it is read

    def read(self, count: int) -> SparseRows:
        """Reads `count` rows, or fewer at the end of the file."""
        parts = [self._parse({})]
        while count > 0 and (lines := self._lines.peek(count)):
            rows = {}
            for number, line in enumerate(lines, self._lines.number + 1):
                words = line.partition("#")[0].replace(";", " ").split()
                if words and not self._first_row and self._titles_left and _is_title(words):
                    self._titles_left -= 1
                elif words:
                    self._first_row = self._first_row or number
                    if "qid:" in line:
                        words[1:] = [word for word in words[1:] if not word.startswith("qid:")]
                    rows[number] = words
            self._lines.skip(len(lines))
            parts.append(self._parse(rows))
            count -= len(rows)
        return SparseRows(*map(np.concatenate, zip(*parts, strict=True)))

    def _parse(self, rows: dict[int, list[str]]) -> SparseRows:
        """`rows` maps each line's number to its words."""
        pairs: list[str] = []
        for words in rows.values():
            pairs += words[1:]
        try:
            labels = numbers.plain_floats([words[0] for words in rows.values()])
            indices, values = _pairs(pairs)
        except ValueError:
            for number, words in rows.items():
                self._check_words(number, words)
            raise
        lengths = np.array([len(words) - 1 for words in rows.values()], np.int64)
        line_of = np.repeat(np.array(list(rows), np.int64), lengths)
        for at in np.flatnonzero((indices < 0) | (indices >= self._num_columns))[:1]:
            hint = ", and this file may count from 1" if indices[at] == self._num_columns else ""
            raise self._lines.problem(
                f"column {indices[at]} is out of range: "
                f"columns run from 0 to {self._num_columns - 1}{hint}",
                line_of[at],
            )
        in_one_row = np.diff(line_of) == 0
        if np.any(in_one_row & (np.diff(indices) <= 0)):
            order = np.lexsort((indices, line_of))
            indices, values = indices[order], values[order]
            for at in np.flatnonzero(in_one_row & (np.diff(indices) == 0))[:1]:
                raise self._lines.problem(f"column {indices[at]} is repeated", line_of[at])
        return SparseRows(labels, values, indices, lengths)

    def _check_words(self, number: int, words: list[str]) -> None:
        try:
            numbers.real(words[0])
        except ValueError as why:
            start = f"; {self._lines.first_bytes()}" if number == self._first_row else ""
            raise self._lines.problem(
                f"a line starts with its label, but this starts with {excerpt(words[0])}, "
                f"{why}{start}",
                number,
            ) from None
        for word in words[1:]:
            column, _, value = word.partition(":")
            if not value or not re.fullmatch(r"[-+]?[0-9]{1,18}", column):
                what = f"{excerpt(word)} is not of the form column:value"
                raise self._lines.problem(what, number) from None
            try:
                numbers.real(value)
            except ValueError as why:
                what = f"{excerpt(word)} has the value {excerpt(value)}, {why}"
                raise self._lines.problem(what, number) from None
