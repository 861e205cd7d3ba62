"""Delimited text as a table. Arrow splits it, once any block that is not plain has been tidied."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._errors import InvalidValueError
from .header import Cells, find_layout
from .lines import MAX_LINE, Lines, excerpt
from .table import Rows, Table, byte_array


class CsvTable(Table):
    def __init__(self, path: str, names: Sequence[str], holds: Cells = "numbers") -> None:
        self._lines, self._unclosed = Lines(path), b""
        separator, self.header, self.num_columns, self.line = find_layout(self._lines, names, holds)
        # Arrow takes a separator of one character.
        self._given, self._separator = separator.encode(), separator.replace("::", "\x1f").encode()
        end = rb"\x%02x" % self._separator[0]
        self._padding = b" \t".replace(self._separator, b"")
        pad = rb"(?:[ %s]|\xc2\xa0)*" % self._padding
        self._cell = re.compile(
            rb'%s("[^"]*(?:""[^"]*)*(?:"|\Z))?([^%s\n]*)([%s\n]|\Z)' % (pad, end, end)
        )
        # Plain lines have no padding, comment, rule or line break in a cell, and sound quotes.
        inner, quoted = rb"[^%s\n]*[^%s\n \t\xa0]" % (end, end), rb'"(?:[^"\n]|"")%s"'
        first = rb'(?:-?[^%s\n \t"\xc2#=,;-](?:%s)?|%s)' % (end, inner, quoted % b"+")
        other = rb'(?:[^%s\n \t"\xc2](?:%s)?|%s)%s' % (
            end,
            inner,
            quoted % b"*",
            b"?" * (end != rb"\x20"),
        )
        self._plain = (rb"\A(?:%s(?:%s%s)*\n)*\z" % (first, end, other)).decode()

    def problem(self, what: str, line: int | None = None) -> InvalidValueError:
        return self._lines.problem(what, line or self.line)

    def _blocks(self, columns: list[int], first_is_number: bool) -> Iterator[Rows]:
        names, kinds = (
            list(map(str, range(self.num_columns))),
            dict.fromkeys(map(str, columns), pa.large_binary()),
        )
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
        while self.num_columns:
            line, cells = self._lines.number + 1, None
            if not (block := self._lines.take()):
                return
            if self._given != self._separator:
                block = block.replace(self._given, self._separator)
            if pc.match_substring_regex(byte_array([block]), self._plain)[0].as_py():
                with contextlib.suppress(pa.ArrowInvalid):  # a faulty row is named below
                    cells = split(pa.BufferReader(block))
            if cells is not None:
                yield Rows(cells, np.arange(line, line + len(cells)))
            elif rows := dict(self._tidied(block, line, 0 in columns, first_is_number)):
                yield Rows(split(pa.BufferReader(b"".join(rows.values()))), np.array(list(rows)))

    def _tidied(
        self, block: bytes, line: int, reads_first: bool, first_is_number: bool
    ) -> Iterator[tuple[int, bytes]]:
        """Each row in plain form, after the number of its first line."""
        start, cells, width = 0, [], self.num_columns
        for match in self._cell.finditer(block):
            quoted, rest = match[1] or b"", match[2].strip(self._padding).removesuffix(b"\xc2\xa0")
            if quoted and not match[3]:  # the cell goes on in the next block
                if len(block) - start > MAX_LINE or block[start:] == self._unclosed:
                    raise self.problem("a quote is not closed", line)
                self._unclosed = block[start:]
                return self._lines.put_back(self._unclosed)
            if quoted and rest:
                raise self.problem(
                    f"a quote is not closed, or text follows it: {excerpt(block[start:])}", line
                )
            cells.append(quoted or rest)
            if match[3] != b"\n":
                continue
            while len(cells) > width and cells[-1] in (b"", b'""'):
                cells.pop()
            row = self._separator.join(cells)
            is_remark = row[:1] == b"#" and row[1:2].isspace()
            is_blank = not row.strip(b'"-=,;' + self._separator) and (
                row[:2] not in (b'""', b"-") or width > 1
            )
            if not (
                is_blank
                or (row[:1] == b"#" and len(cells) != width)
                or (is_remark and first_is_number)
            ):
                if is_remark or (row[:1] == b"#" and not reads_first):
                    raise self.problem(
                        f"{excerpt(row)} could be a comment or a row; "
                        "delete the line, or put its first cell in quotes",
                        line,
                    )
                if len(cells) != width:
                    has = f"the row has {len(cells)} field{'s' * (len(cells) != 1)}"
                    what = "header" if self.header else "first"
                    raise self.problem(f"{has}, but the {what} has {width}", line)
                yield line, row + b"\n"
            line, start, cells = line + block.count(b"\n", start, match.end()), match.end(), []
