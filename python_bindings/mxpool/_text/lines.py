"""The lines of a text file, read a block at a time."""

import gzip
import io
import json
import weakref
import zlib
from collections.abc import Iterator

from .._errors import FileError, InvalidValueError

MAX_LINE, MAX_TITLES = 16 << 20, 20
_DAMAGE = (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError)


def excerpt(text: bytes | str) -> str:
    """Users' text in quotes, short enough for a message, with what is invisible spelled out."""
    start = text[:80] if isinstance(text, str) else text[:80].decode(errors="surrogateescape")
    return repr(start + "..." * (len(text) > 80))


class Lines:
    """Gives UTF-8 whose lines end in a line feed. Bytes that are not Unicode stay as they are."""

    def __init__(self, path: str) -> None:
        self.path, self.number, self._returned = path, 0, b""  # `number` counts the lines taken
        try:
            file = gzip.GzipFile(path) if path.lower().endswith(".gz") else open(path, "rb")  # noqa: SIM115
            weakref.finalize(self, file.close)
            start = file.peek(40)[:40]
        except _DAMAGE as error:
            raise InvalidValueError(f"cannot read '{path}' as gzip: {error}") from None
        except OSError as error:
            raise FileError(f"cannot read '{path}': {error.strerror}", error.errno) from None
        self.first_bytes = f"the file starts with {repr(start)[1:]}"  # shows a wrong kind of file
        # This tells the Unicode encodings apart and guesses no other, so ids are never respelled.
        self._stream = io.TextIOWrapper(file, json.detect_encoding(start), "surrogateescape")

    def problem(self, what: str, number: int) -> InvalidValueError:
        return InvalidValueError(f"'{self.path}', line {number}: {what}")

    def take(self, size: int = 1 << 20) -> bytes:
        """What was put back, `size` more characters, and the rest of a line. Empty at the end."""
        try:
            text = self._stream.read(size) + self._stream.readline(MAX_LINE + 1)
        except _DAMAGE as error:
            raise self.problem(
                f"what follows is truncated or damaged ({error})", self.number + 1
            ) from None
        block, self._returned = self._returned + text.encode(errors="surrogateescape"), b""
        block += b"\n" * (block[-1:] not in b"\n")
        before, self.number = self.number, self.number + block.count(b"\n")
        if (zero := block.find(b"\0")) >= 0:
            line = before + block.count(b"\n", 0, zero) + 1
            raise self.problem(f"this is not text; {self.first_bytes}", line)
        if len(block) - block.rfind(b"\n", 0, -1) - 2 > MAX_LINE:
            raise self.problem(
                f"the line is longer than the limit of {MAX_LINE} bytes", self.number
            )
        return block

    def put_back(self, text: bytes) -> None:
        """The end of what was last taken, in place of any that was put back."""
        self.number += self._returned.count(b"\n") - text.count(b"\n")
        self._returned = text

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Each line that is not empty, after its number."""
        while block := self.take():
            lines = block.split(b"\n")
            yield from (each for each in enumerate(lines, self.number - len(lines) + 2) if each[1])
