"""The cells of delimited text."""

import csv
import functools
import re
from collections.abc import Iterable, Iterator

PADDING = " \t\r\n\xa0"


def split(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[list[str]]:
    """Splits lines into cells. Text after a closing quote is an error if `strict`, else kept."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def allow_length(length: int) -> None:
    """Raises the csv module's limit on a cell's length. It is process-wide, so only on demand."""
    if length > csv.field_size_limit():
        csv.field_size_limit(length)


@functools.cache
def _padded_quotes(separator: str) -> re.Pattern[str]:
    pad, end = " \t\xa0".replace(separator, ""), re.escape(separator)
    return re.compile(rf'(?<![^{end}])[{pad}]*("[^"]*(?:""[^"]*)*(?:"|$))[{pad}]*(?![^{end}])')


def has_padded_quotes(text: str, separator: str) -> bool:
    pads = " \t\xa0".replace(separator, "") if '"' in text else ""
    return any(f'"{pad}' in text or f'{pad}"' in text for pad in pads)


def unpadded(line: str, separator: str) -> str:
    """The line without padding around quoted cells, which the csv module would take for text."""
    if not has_padded_quotes(line, separator):
        return line
    return _padded_quotes(separator).sub(lambda match: match[1], line)


def trimmed(cells: list[str]) -> list[str]:
    """The cells without their padding, and without the empty cells at the end."""
    texts = [cell.strip(PADDING) for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def glance(line: str, separator: str) -> list[str]:
    """Splits a line that may not be a row of the table, so bad quoting is not an error."""
    allow_length(len(line))
    return next(split([unpadded(line, separator)], separator, strict=False))
