"""The spellings of numbers. A cell that holds none raises ValueError, with a clause for why."""

import decimal
import re

FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that float32 rounds to infinity
BEYOND_FLOAT32 = "which is beyond the range of float32, 3.4e38"
LIKE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 or 1.234
AMBIGUOUS = "whose mark could be a decimal one or mark thousands; write thousands with no mark"

_NUMBER = re.compile(rb"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,4})?")
# Also a malformed number, a spreadsheet's error, and digits behind a sign or an invisible mark.
_MEANT_AS_NUMBER = re.compile(
    r"[-+.]{0,2}\d.*|nan|n/?a|null|-?inf|###+|#(n/a|[a-z/0]+[!?])|"
    r"(?!#)([^\w\udcc0-\udcff]|[\u115f\u1160\u3164\uffa0])+\d[\W\d]*",
    re.I | re.S,
)


def looks_numeric(cell: str) -> bool:
    return bool(_MEANT_AS_NUMBER.fullmatch(cell[:80]))


def real(text: bytes) -> float:
    if not _NUMBER.fullmatch(text) or b"," in text:
        raise ValueError("which is not a number")
    if abs(value := float(text)) >= FLOAT32_OVERFLOW:
        raise ValueError(BEYOND_FLOAT32)
    return value


def integer(text: bytes) -> int:
    """Also takes 999.0, 999,0, and an exponent that has lost no digit."""
    if _NUMBER.fullmatch(text):
        if re.match(LIKE_THOUSANDS, text.decode()):
            raise ValueError(AMBIGUOUS)
        number = decimal.Decimal(text.replace(b",", b".").decode())
        limit = 2**53 if b"e" in text.lower() else 2**63
        if (
            -limit <= number < limit
            and number == int(number)
            and int(number.as_tuple().exponent) <= 0
        ):
            return int(number)
    raise ValueError("but must be a whole number below 2^63, written out in digits")
