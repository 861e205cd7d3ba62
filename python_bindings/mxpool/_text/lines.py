"""The lines of a text file, read a block at a time."""

import gzip
import io
import json
import weakref
import zlib

from .._errors import FileError, InvalidValueError

MAX_LINE_BYTES = 16 << 20
MAX_TITLES = 20
_BLOCK_CHARACTERS = 1 << 16
_BAD_GZIP = (gzip.BadGzipFile, EOFError, zlib.error)


def excerpt(text: str) -> str:
    """Users' text in quotes, short enough for a message, with what is invisible spelled out."""
    return repr(text[:80] + "..." * (len(text) > 80))


def as_bytes(text: str) -> bytes:
    """Encodes as UTF-8. Bytes that were not valid UTF-8 come back as they were in the file."""
    return text.encode(errors="surrogateescape")


class Lines:
    def __init__(self, path: str, max_bytes: int = MAX_LINE_BYTES) -> None:
        self.path, self.max_bytes = path, max_bytes
        self.number = 0  # of the last line that was taken
        try:
            is_gzip = path.lower().endswith(".gz")
            file = gzip.GzipFile(path) if is_gzip else open(path, "rb")  # noqa: SIM115
            weakref.finalize(self, file.close)
            self._start = file.peek(40)[:40]
        except _BAD_GZIP as error:
            raise InvalidValueError(f"cannot read '{path}' as gzip: {error}") from None
        except OSError as error:
            raise FileError(f"cannot read '{path}': {error.strerror}", error.errno) from None
        # This tells the Unicode encodings apart and guesses no other, so ids are never respelled.
        encoding = json.detect_encoding(self._start)
        self._stream = io.TextIOWrapper(file, encoding, "surrogateescape")
        self._block: list[str] = []
        self._taken = 0
        self._fault = ""  # what is wrong with the line after the block, if anything

    def problem(self, what: str, number: int | None = None) -> InvalidValueError:
        return InvalidValueError(f"'{self.path}', line {number or self.number}: {what}")

    def first_bytes(self) -> str:
        """A clause for errors that shows the file's first bytes, to reveal a wrong kind of file."""
        return f"the file starts with {repr(self._start)[1:]}"

    def peek(self, count: int) -> list[str]:
        """Up to `count` of the next lines, without their endings. Empty only at the file's end."""
        if self._taken == len(self._block):
            self._block, self._taken = [] if self._fault else self._read_block(), 0
            if self._fault and not self._block:
                raise self.problem(self._fault, self.number + 1)
        return self._block[self._taken : self._taken + count]

    def skip(self, count: int) -> None:
        """Takes lines that `peek` gave. A count of -1 puts the last one back."""
        self._taken += count
        self.number += count

    def take(self) -> str | None:
        for line in self.peek(1):
            self.skip(1)
            return line
        return None

    def _read_block(self) -> list[str]:
        # A character has at most 4 bytes, so only a block's last line can be too long.
        try:
            text = self._stream.read(min(_BLOCK_CHARACTERS, self.max_bytes // 4))
            text += self._stream.readline(self.max_bytes + 1)
        except UnicodeError as error:
            self._fault = f"from here on, the text is damaged ({error}); {self.first_bytes()}"
            return []
        except _BAD_GZIP as error:
            self._fault = f"from here on, the gzip file is truncated or damaged ({error})"
            return []
        if not text:
            return []
        # Concatenated files have a byte order mark at each joint, and DOS ends a file with Ctrl-Z.
        text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
        lines = text.removesuffix("\n").split("\n")
        if "\x1a" in text:
            lines = ["" if line == "\x1a" else line for line in lines]
        if "\0" in text:
            del lines[text.count("\n", 0, text.index("\0")) + 1 :]
        if len(as_bytes(lines[-1].partition("\0")[0])) > self.max_bytes:
            self._fault = f"the line is longer than the limit of {self.max_bytes} bytes"
        elif "\0" in text:
            self._fault = f"this is not text; {self.first_bytes()}"
        return lines[:-1] if self._fault else lines
