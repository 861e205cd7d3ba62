"""The numbers in cells. A cell that holds none raises ValueError, with a clause that says why."""

import math
import re

import numpy as np
import numpy.typing as npt

FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that float32 rounds to infinity
BEYOND_FLOAT32 = "which is beyond the range of float32, 3.4e38"

_MISSING = re.compile(
    r"nan|n/?a|null|-?inf|#n/a|#name\?|#(ref|num|value|div/0|null|spill|calc|error)!", re.I
)
_START_OF_NUMBER = re.compile(r"[-+.]{0,2}[0-9]")
# Legacy encodings keep their letters from byte 0xC0 on. Hangul's fillers are invisible letters.
_LETTER = re.compile(r"[^\W\d\u115f\u1160\u3164\uffa0]|[\udcc0-\udcff]")
# These match numbers such as 1,234 or 1.234, whose mark could separate thousands. Each pattern
# starts at the mark and looks behind, which makes searching a whole block quick.
_LIKE_THOUSANDS = {
    mark: re.compile(rf"[{mark}]\d\d\d(?![\deE])(?<=\d....)(?<!\b0....)(?<!\d{{4}}....)")
    for mark in ".,"
}
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,. '_])\d{3}(\1\d{3}){0,5}", re.A)
_WHOLE = re.compile(r"([-+]?)0*(\d{1,19})([.,]0*)?", re.A)
_SCIENTIFIC = re.compile(r"[-+]?(\d*)(?:\.(\d*))?[eE][-+]?\d+", re.A)


def looks_numeric(cell: str) -> bool:
    """Whether a cell was meant as a number, even a malformed one or a spreadsheet's error."""
    if _START_OF_NUMBER.match(cell) or _MISSING.fullmatch(cell):
        return True
    # Digits behind an invisible character or a currency sign must not pass for a name.
    return not cell.startswith("#") and not _LETTER.search(cell) and bool(re.search(r"\d", cell))


def is_overflow(cell: str) -> bool:
    """Whether a cell is the ### that a spreadsheet shows for a number too wide for its column."""
    return len(cell) >= 3 and not cell.strip("#")


def _check_plain(text: str) -> None:
    """Rejects 1_0 and the digits of other scripts, which Python's int and float would accept."""
    if "_" in text or not text.isascii():
        raise ValueError


def plain_floats(texts: list[str]) -> npt.NDArray[np.float64]:
    """Parses all texts at once. Raises a bare ValueError if any is not an ordinary number."""
    _check_plain("".join(texts))
    values = np.fromiter(map(float, texts), np.float64, len(texts))
    if not np.all(np.abs(values) < FLOAT32_OVERFLOW):
        raise ValueError
    return values


def plain_integers(texts: list[str]) -> npt.NDArray[np.int64]:
    """Parses all texts at once. Raises a bare ValueError if any is not a plain integer."""
    _check_plain("".join(texts))
    try:
        return np.fromiter(map(int, texts), np.int64, len(texts))
    except OverflowError:
        raise ValueError from None


def real(text: str) -> float:
    try:
        _check_plain(text)
        value = float(text)
    except ValueError:
        value = math.nan
    if abs(value) < FLOAT32_OVERFLOW:
        return value
    is_number = not math.isnan(value) and "inf" not in text.lower()
    raise ValueError(BEYOND_FLOAT32 if is_number else "which is not a number")


def integer(text: str, decimal_marks: str = ".") -> int:
    """Parses a whole number. Accepts 999.0, grouped digits, and an exponent that lost no digit."""
    text = text.replace("\xa0", " ")
    if groups := _GROUPED.fullmatch(text):
        grouped = text.replace(groups[1], "")
        if groups[1] in decimal_marks and not groups[2]:
            mark = "point" if groups[1] == "." else "comma"
            raise ValueError(
                f"which could be {text.rstrip('0').rstrip('.,')} or {grouped}; "
                f"write it without the {mark}"
            )
        text = grouped
    if whole := _WHOLE.fullmatch(text):
        value = int(whole[1] + whole[2])
        if len(whole[3] or "") == 4 and 0 < abs(value) < 1000:
            raise ValueError(f"which could be {value} or {value}000; write it without the point")
        if -(2**63) <= value < 2**63:
            return value
    elif (parts := _SCIENTIFIC.fullmatch(text)) and (digits := parts[1] + (parts[2] or "")):
        number = float(text)
        if abs(number) <= 2**53 and number % 1 == 0 and len(digits) >= len(f"{abs(number):.0f}"):
            return int(number)
    raise ValueError("but must be a whole number below 2^63, written out in digits")


class Decimals:
    """Reads one file's fractions, and remembers which decimal mark the file uses.

    In 1,234 or 1.234 the mark could separate thousands. So 1,234 is accepted only after other
    decimal commas, and 1.234 only in a file that has none.
    """

    def __init__(self) -> None:
        self._has_commas = self._has_points_like_thousands = False

    def plain(self, texts: list[str]) -> npt.NDArray[np.float64]:
        """Parses all texts at once. Raises a bare ValueError if any must go through `one`."""
        if not self._has_commas:
            values = plain_floats(texts)
            if not self._has_points_like_thousands:
                found = _LIKE_THOUSANDS["."].search(" ".join(texts))
                self._has_points_like_thousands = bool(found)
            return values
        if _LIKE_THOUSANDS["."].search(" ".join(texts)):
            raise ValueError
        return plain_floats([text.replace(",", ".") for text in texts])

    def one(self, text: str) -> float:
        value = real(text.replace(",", ".", 1))
        mark = "," if "," in text else "."
        like_thousands = bool(_LIKE_THOUSANDS[mark].search(text))
        if mark == "," and self._has_points_like_thousands:
            raise ValueError(
                "with a decimal comma, so earlier points could mark thousands; use one mark"
            )
        if like_thousands and (mark == ",") != self._has_commas:
            raise ValueError(
                f"in which the '{mark}' could be a decimal one or mark thousands; "
                "write all fractions with a point, and thousands with no mark"
            )
        self._has_commas |= mark == ","
        self._has_points_like_thousands |= mark == "." and like_thousands
        return value
