"""A text table's separator, and which line is its header."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from .lines import MAX_TITLES, Lines, excerpt
from .numbers import looks_numeric

SEPARATORS = ("::", ";", "\t", "|", ",", " ")  # a comma comes late, since it may be a decimal one
PADDING = " \t\xa0"
COLONS = "\x1f"  # stands for "::", since parsers take a separator of one character
NUMBERED = (
    "could be a row, or the header that pandas gives to columns without names; put names in its "
    "place or above it, or save with header=False"
)
IsRow: TypeAlias = Callable[[list[str]], bool]  # given a line's cells


class Layout(NamedTuple):
    separator: str
    header: list[str]  # as `as_name` spells them. Empty if there is none
    num_columns: int
    line: int  # where that number was found
    has_index: bool = False  # pandas' index comes before those columns, which have no names


def as_name(cell: str) -> str:
    """In lower case, with '_' for spaces, and without invisible characters."""
    cell = "".join(each for each in cell if unicodedata.category(each) != "Cf")
    return re.sub("[ \xa0]", "_", cell.strip(PADDING).lower())


def numbered_after(name: str, header: Sequence[str]) -> list[tuple[int, int]]:
    """The number and the column of names such as name_1 and name_2, by their numbers."""
    matches = map(re.compile(re.escape(as_name(name)) + r"[-_.]?([0-9]{1,18})").fullmatch, header)
    return sorted((int(match[1]), column) for column, match in enumerate(matches) if match)


def cells_of(line: str, separator: str) -> list[str]:
    """Without padding. The line may be no row, so it may be any text."""
    mark = separator.replace("::", COLONS)
    line = line.replace(separator, mark).strip(PADDING.replace(separator, ""))
    try:
        cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
    except csv.Error:  # a cell is too long for the module
        cells = line.split(mark)
    return [cell.strip(PADDING) for cell in cells]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]


def _separator_of(line: str, below: list[str]) -> str:
    """Of those that split the line, the one that splits the most lines below it alike."""
    outside = re.sub('"[^"]*"', "", line)
    widths = {each: len(cells_of(line, each)) for each in SEPARATORS if each in outside}
    alike = {
        each: sum(len(cells_of(other, each)) == width for other in below)
        for each, width in widths.items()
        if width > 1 and (each != " " or len(widths) == 1)
    }
    return max(alike, key=alike.__getitem__, default=",")


def _naming(line: str, names: Sequence[str]) -> tuple[int, str, list[str]]:
    """How many of the names the line has, and its separator and cells if it is their header."""
    line = line.removeprefix("#").strip(" ")  # numpy.savetxt writes its header as a comment
    for separator in SEPARATORS if names else ():
        if separator in line or separator == "," or len(names) == 1:
            header = [as_name(cell[:200]) for cell in _trimmed(cells_of(line, separator))]
            found = len(set(header) & set(map(as_name, names)))
            counts = [len(numbered_after(name, header)) for name in names]
            # A title may well have one of the names as a word.
            if found + sum(n for n in counts if n > 1) > (separator == " "):
                return found, separator, header
    return 0, ",", []


def all_numbers(cells: list[str]) -> bool:
    return all(map(looks_numeric, _trimmed(cells) or [""]))


def _with_lines_below(lines: Lines, ahead: list[bytes]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line that is not blank or a rule, with its number. It is then the first of `ahead`."""
    for number in itertools.count(1):
        while (
            len(ahead) <= MAX_TITLES and sum(map(len, ahead)) < 1 << 16 and (raw := lines.take(0))
        ):
            ahead.append(raw)
        if not ahead:
            return
        texts = [each.decode(errors="surrogateescape").strip(" \n") for each in ahead]
        if texts[0].strip(PADDING + ',;|"-='):
            yield number, texts[0], texts[1:]
        del ahead[0]


def find_layout(lines: Lines, names: Sequence[str], is_row: IsRow) -> Layout:
    """Takes the lines above the first row.

    The header is the line with `names`, if that comes before any row. Otherwise it is a line of as
    many words just above the first row.
    """
    titles: list[tuple[int, str]] = []
    ahead: list[bytes] = []
    above = ""
    for number, line, below in _with_lines_below(lines, ahead):
        separator = _separator_of(line, below)
        cells = cells_of(line, separator)
        if heads_index(line, below) and len(cells_of(above, separator)) != len(cells):
            lines.put_back(b"".join(ahead[1:]))
            return Layout(separator, [], len(cells) - 1, number, has_index=True)
        is_comment = line[0] == "#" and not (line.strip("#") and looks_numeric(cells[0]))
        found, named_by, header = _naming(line, names)
        later = (_naming(each, names) for each in below if len(cells) == 1 or header)
        could_be_row = not is_comment and is_row(cells)
        if (len(cells) == 1 or not could_be_row) and any(n > max(found, 1) for n, _, _ in later):
            continue  # a title, though it is a date or has one of the names
        if could_be_row:
            break
        if header:
            lines.put_back(b"".join(ahead[1:]))
            return Layout(named_by, header, len(header), number)
        bare = line.removeprefix("#").strip(" ")
        if not is_comment or not (titles or " " in bare or any(map(looks_numeric, cells))):
            above = bare
        if len(titles := titles + [(number, line)] * (not is_comment)) > MAX_TITLES:
            return _without_rows(lines, titles, names)
    else:
        return _without_rows(lines, titles, names)
    alike = (each for each in (cells_of(other, separator) for other in below) if is_row(each))
    width = max(len(_trimmed(each)) for each in (cells, *alike) if len(each) == len(cells))
    for place, title in titles:  # a faulty first row must not pass for a title
        words = _trimmed(cells_of(title, separator))
        if any(map(looks_numeric, words if len(words) == width else words[:1])):
            raise lines.problem(f"{excerpt(title)} is neither a header nor a row", place)
    lines.put_back(b"".join(ahead))
    for each in dict.fromkeys((separator, *SEPARATORS[:-1])):
        words = _trimmed(cells_of(above, each))
        if len(_trimmed(cells)) <= len(words) <= len(cells) and (each == separator or words[1:]):
            return Layout(separator, list(map(as_name, words)), len(words), number)
    if may_number_columns(line, below, separator):
        raise lines.problem(f"{excerpt(line)} {NUMBERED}", number)
    return Layout(separator, [], width, number)


def _counts(cells: list[str], first: int = 0) -> bool:
    return cells == list(map(str, range(first, first + len(cells))))


def heads_index(line: str, below: Sequence[str]) -> bool:
    """Whether it is `,0,1`, as pandas heads its index and columns without names."""
    if not (start := re.match(r'(?:"")?([,;\t|])"?0', line)):
        return False
    cells, *rows = (cells_of(each, start[1]) for each in (line, *below[:MAX_TITLES]))
    return _counts(cells[1:]) and all(row[0] for row in rows if any(row))


def may_number_columns(line: str, below: Sequence[str], separator: str = ",") -> bool:
    """Whether it counts from 0, as pandas' header does, and is unlike the rows below it."""
    if not _counts(cells := cells_of(line, separator)):
        return False
    texts = (each for each in below if each.strip(PADDING + ',;|"-=') and each[0] != "#")
    rows = [row for each in texts if len(row := cells_of(each, separator)) == len(cells)]
    if len(cells) > 2 and rows and not _counts(rows[0], len(cells)):  # as arange would go on
        return True
    is_whole = re.compile("[-+]?[0-9]+").fullmatch
    return any(not any(map(is_whole, column)) for column in zip(*rows, strict=True))


def _without_rows(lines: Lines, titles: list[tuple[int, str]], names: Sequence[str]) -> Layout:
    if len(titles) > 1 or any(re.search(r"\b\d", title) for _, title in titles):
        wanted = f", and no header has the columns {', '.join(names)}" if names else ""
        raise lines.problem(
            f"{excerpt(titles[0][1])} is not a row of numbers or of known ids, nor is any of the "
            f"first {MAX_TITLES} lines{wanted}; {lines.first_bytes}",
            titles[0][0],
        )
    return Layout(",", [], 0, lines.number)
