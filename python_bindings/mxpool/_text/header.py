"""A text table's separator, and which line is its header."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from .lines import MAX_TITLES, Lines, excerpt
from .numbers import looks_numeric

SEPARATORS = ("::", ";", "\t", "|", ",", " ")  # a comma comes late, since it may be a decimal one
PADDING = " \t\xa0"
# What the rows hold: only numbers, numbers in some columns, or any text.
Cells: TypeAlias = Literal["numbers", "mixed", "text"]


class Layout(NamedTuple):
    separator: str
    header: list[str]  # as `as_name` spells them. Empty if there is none
    num_columns: int
    line: int  # where that number was found


def as_name(cell: str) -> str:
    """In lower case, with '_' for spaces, and without invisible characters."""
    cell = "".join(each for each in cell if unicodedata.category(each) != "Cf")
    return re.sub("[ \xa0]", "_", cell.strip(PADDING).lower())


def numbered_after(name: str, header: Sequence[str]) -> list[tuple[int, int]]:
    """The number and the column of names such as name_1 and name_2, by their numbers."""
    matches = map(re.compile(re.escape(as_name(name)) + r"[-_.]?([0-9]{1,18})").fullmatch, header)
    return sorted((int(match[1]), column) for column, match in enumerate(matches) if match)


def cells_of(line: str, separator: str) -> list[str]:
    """Without padding, or empty cells at the end. The line may be no row, so it may be any text."""
    line = line.replace(separator, separator[0]).strip(PADDING.replace(separator, ""))
    try:
        cells = next(csv.reader([line], delimiter=separator[0], skipinitialspace=True), [])
    except csv.Error:  # a cell is too long for the module
        cells = line.split(separator[0])
    cells = [cell.strip(PADDING) for cell in cells]
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]


def _naming(line: str, number: int, names: Sequence[str]) -> Layout | None:
    for separator in SEPARATORS if names else ():
        header = [as_name(cell[:200]) for cell in cells_of(line, separator)]
        counts = [len(numbered_after(name, header)) for name in names]
        found = len(set(header) & set(map(as_name, names))) + sum(n for n in counts if n > 1)
        # A title may well have one of the names as a word.
        if found > (separator == " ") and (
            separator in line or len(names) == 1 or separator == ","
        ):
            return Layout(separator, header, len(header), number)
    return None


def find_layout(lines: Lines, names: Sequence[str], holds: Cells) -> Layout:
    """Takes the lines above the first row.

    The header is the first line with one of `names`. Otherwise the rows start at the first line
    that could be one, and a line of as many words just above is their header.
    """
    titles: list[tuple[int, bytes]] = []
    above = ""
    while len(titles) <= MAX_TITLES and (raw := lines.take(0)):
        line = raw.decode(errors="surrogateescape").strip(" \n")
        if not line.strip(PADDING + ',;|"-='):  # blank, or a rule
            continue
        bare = line.removeprefix("#").strip(" ")  # numpy.savetxt writes its header as a comment
        if layout := _naming(bare, lines.number, names):
            return layout
        separator = next((each for each in SEPARATORS if each in line.strip(PADDING)), ",")
        cells = cells_of(line, separator)
        numeric = list(map(looks_numeric, cells))
        is_comment = line[0] == "#" and not (line.strip("#") and numeric[0])
        is_split = len(cells) > 1 and separator != " "
        is_row = all(numeric) or (
            is_split and (holds == "text" or (holds == "mixed" and any(numeric)))
        )
        if cells and is_row and not is_comment:
            for number, title in titles:  # a faulty first row must not pass for a title
                words = cells_of(title.decode(errors="surrogateescape"), separator) or [""]
                if any(map(looks_numeric, words if len(words) == len(cells) else words[:1])):
                    raise lines.problem(
                        f"{excerpt(title)} is neither a header nor a row of numbers", number
                    )
            lines.put_back(raw)
            for each in dict.fromkeys((separator, *SEPARATORS[:-1])):
                words = cells_of(above, each)
                if len(cells) <= len(words) <= line.count(separator) + 1 and (
                    each == separator or len(words) > 1
                ):
                    return Layout(
                        separator, list(map(as_name, words)), len(words), lines.number + 1
                    )
            return Layout(separator, [], len(cells), lines.number + 1)
        if not is_comment:
            titles.append((lines.number, raw[:-1]))
        if not is_comment or not (titles or " " in bare or any(numeric)):
            above = bare
    if len(titles) > 1 or any(re.search(rb"\b\d", title) for _, title in titles):
        wanted = f", and no header has the columns {', '.join(names)}" if names else ""
        raise lines.problem(
            f"{excerpt(titles[0][1])} is not a row of numbers, nor is any of the first "
            f"{MAX_TITLES} lines{wanted}; {lines.first_bytes}",
            titles[0][0],
        )
    return Layout(",", [], 0, lines.number)
