"""Delimited text as a table. Arrow splits it, once any line that is not plain has been tidied."""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._errors import InvalidValueError
from .header import COLONS, IsRow, find_layout
from .lines import MAX_LINE, Lines, excerpt
from .numbers import looks_numeric
from .table import Integers, Rows, Table, byte_array


class CsvTable(Table):
    def __init__(self, path: str, names: Sequence[str], is_row: IsRow) -> None:
        self._lines, self._unclosed = Lines(path), (0, 0)
        separator, self.header, self.num_columns, self.line, self.has_index = find_layout(
            self._lines, names, is_row
        )
        self._width = self.has_index + self.num_columns
        self._given, self._separator = separator.encode(), separator.replace("::", COLONS).encode()
        end = rb"\x%02x" % self._separator[0]
        self._padding = b" \t".replace(self._separator, b"")
        pad = rb"(?:[ %s]|\xc2\xa0)*" % self._padding
        self._cell = re.compile(
            rb'%s("[^"]*(?:""[^"]*)*(?:"|\Z))?([^%s\n]*)([%s\n]|\Z)' % (pad, end, end)
        )
        # Plain lines have no padding, comment, rule or line break in a cell, and sound quotes.
        inner, quoted = rb"[^%s\n]*[^%s\n \t\xa0]" % (end, end), rb'"(?:[^"\n]|"")%s"'
        first = rb'(?:-?[^%s\n \t"\xc2#=,;-](?:%s)?|%s)' % (end, inner, quoted % b"+")
        other = rb'(?:[^%s\n \t"\xc2](?:%s)?|%s)' % (end, inner, quoted % b"*")
        other += b"?" * (end != rb"\x20")
        empty = rb"%s*" % end * (end != rb"\x20")
        self._plain = (rb"\A(?:%s%s(?:%s%s)*\n)*\z" % (empty, first, end, other)).decode()

    def problem(self, what: str, line: int | None = None) -> InvalidValueError:
        return self._lines.problem(what, line or self.line)

    def texts(self, rows: Rows, column: int) -> list[bytes]:
        found = super().texts(rows, column)
        if self._given == self._separator:
            return found
        return [each.replace(self._separator, self._given) for each in found]

    def _blocks(self, columns: list[int], first_is_number: bool) -> Iterator[Rows]:
        names = list(map(str, range(-self.has_index, self.num_columns)))
        kinds = dict.fromkeys(map(str, columns), pa.large_binary())
        split = functools.partial(
            pyarrow.csv.read_csv,
            read_options=pyarrow.csv.ReadOptions(
                use_threads=False, block_size=4 * MAX_LINE, column_names=names
            ),
            parse_options=pyarrow.csv.ParseOptions(
                delimiter=self._separator.decode(),
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=kinds, include_columns=list(kinds)
            ),
        )
        read = [self.has_index + column for column in columns]
        first_is_number &= not self.has_index
        while self.num_columns:
            line = self._lines.number + 1
            if not (block := self._lines.take()):
                return
            if self._given != self._separator:
                block = block.replace(self._given, self._separator)
            if line == self._unclosed[0] and self._row_at(block, 0, line, read) is None:
                continue  # before the costly look at each line
            tidied = functools.partial(self._tidied, block, line, read, first_is_number)
            try:
                unclosed, runs = self._unclosed, list(tidied(self._odd_lines(block)))
                cells = runs and split(pa.BufferReader(b"".join(text for _, text in runs)))
            except pa.ArrowInvalid:  # a plain row has another length
                self._unclosed = unclosed
                runs = list(tidied(None))
                cells = runs and split(pa.BufferReader(b"".join(text for _, text in runs)))
            if runs:
                yield Rows(cells, np.concatenate([lines for lines, _ in runs]))

    def _odd_lines(self, block: bytes) -> list[int]:
        """Where each line starts that is not plain."""
        if pc.match_substring_regex(byte_array([block]), self._plain)[0].as_py():
            return []
        lines = block.splitlines(keepends=True)
        is_plain = pc.match_substring_regex(byte_array(lines), self._plain).to_pylist()
        starts = itertools.accumulate(map(len, lines), initial=0)
        return [start for start, is_it in zip(starts, is_plain, strict=False) if not is_it]

    def _tidied(
        self, block: bytes, line: int, read: list[int], first_is_number: bool, odd: list[int] | None
    ) -> Iterator[tuple[Integers, bytes]]:
        """Runs of rows in plain form, with their lines. Without `odd`, every row is looked at."""
        start = 0
        while start < len(block):
            stop = start
            if odd is not None:
                place = bisect.bisect_left(odd, start)
                stop = odd[place] if place < len(odd) else len(block)
            if stop > start:
                yield (
                    np.arange(line, line := line + block.count(b"\n", start, stop)),
                    block[start:stop],
                )
            elif (row := self._row_at(block, start, line, read)) is None:
                return
            else:
                cells, stop = row
                if self._is_data(cells, line, 0 in read, first_is_number):
                    yield np.array([line]), self._separator.join(cells) + b"\n"
                line += block.count(b"\n", start, stop)
            start = stop

    def _row_at(
        self, block: bytes, start: int, line: int, read: list[int]
    ) -> tuple[list[bytes], int] | None:
        """Its cells without padding, and its end. None if it goes on in the next block."""
        cells: list[bytes] = []
        for match in self._cell.finditer(block, start):
            quoted, rest = match[1] or b"", match[2].strip(self._padding).removesuffix(b"\xc2\xa0")
            if quoted and not match[3]:
                break
            if quoted and rest and (len(cells) in read or b"\n" in quoted):
                what = f"a quote is not closed, or text follows it: {excerpt(block[start:])}"
                raise self.problem(what, line)
            cells.append(quoted or rest)
            if match[3] == b"\n":
                while len(cells) > self._width and cells[-1] in (b"", b'""'):
                    cells.pop()
                return cells, match.end()
        if len(block) - start > MAX_LINE or (line, len(block) - start) == self._unclosed:
            raise self.problem("a quote is not closed", line)
        self._unclosed = line, len(block) - start
        self._lines.put_back(block[start:])
        return None

    def _is_data(
        self, cells: list[bytes], line: int, reads_first: bool, first_is_number: bool
    ) -> bool:
        """False for a blank row, a rule or a comment. Raises for a row that leaves doubt."""
        row, width = self._separator.join(cells), self._width
        is_value = width == 1 and row in (b'""', b"-", b"--")
        if not (is_value or row.strip(b'"-=,;' + self._separator)):
            return False
        is_error = row.strip(b"#") and looks_numeric(cells[0].decode(errors="replace"))  # as #N/A
        if row[:1] == b"#" and not (is_error and b" " not in cells[0]):
            is_remark = row[1:2].isspace()
            if len(cells) != width or (is_remark and first_is_number):
                return False
            if is_remark or not reads_first:
                advice = "delete the line, or put its first cell in quotes"
                raise self.problem(f"{excerpt(row)} could be a comment or a row; {advice}", line)
        if len(cells) != width:
            has = f"the row has {len(cells)} field{'s' * (len(cells) != 1)}"
            above = "header" if self.header or self.has_index else "first"
            raise self.problem(f"{has}, but the {above} has {width}", line)
        return True
