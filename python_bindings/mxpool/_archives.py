"""SageMaker's model.tar.gz. It holds a checkpoint's files, or model_algo-1, which is a zip of them
or else the parameters alone."""

import contextlib
import gzip
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from . import _temporary
from ._errors import InvalidValueError

_INNER = "model_algo-1"
_GRAPH, _PARAMS = re.compile(r"(.*-)?symbol\.json"), re.compile(r"(.*\.)?params")
_MOST_GROWTH, _LEAST_LIMIT, _MOST_MEMBERS = 100, 256 << 20, 10_000
_HEADER_BYTES, _SPARE_HEADER_BYTES = 2 << 10, 32 << 10
CHUNK_BYTES = 4 << 20
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError),
    *(NotImplementedError, ValueError, OverflowError, IndexError),
)


def is_archive(path: str | os.PathLike[str]) -> bool:
    name = os.path.basename(path).lower()
    return (name.endswith((".tar.gz", ".tgz")) or name == _INNER) and os.path.isfile(path)


@contextlib.contextmanager
def loading(
    path: str, damage: tuple[type[Exception], ...], fault: str = "truncated or damaged"
) -> Iterator[None]:
    """Names the file in the errors of a block that parses it. `damage` are the parser's own."""
    try:
        yield
    except InvalidValueError as error:
        raise InvalidValueError(f"cannot load '{path}': {error}") from None
    except damage as error:
        cause = str(error) or "it ends early"
        raise InvalidValueError(f"cannot load '{path}': it is {fault} ({cause})") from None


class ShortReads:
    """A file for a parser that reads into memory a header of whatever length it claims."""

    def __init__(self, file: IO[bytes], limit: int, what: str) -> None:
        self._file, self._limit, self._what = file, limit, what

    def read(self, size: int = -1) -> bytes:
        if size > self._limit:
            raise InvalidValueError(f"{self._what} is longer than the limit of {self._limit} bytes")
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Its members must be read CHUNK_BYTES at a time."""
    limited: Any = ShortReads(file, CHUNK_BYTES, "the zip's list of files")
    return zipfile.ZipFile(limited)


class _Allowance:
    """How many bytes and files one layer of an archive may still unpack to."""

    def __init__(self, path: str) -> None:
        self._bytes, self._members = 0, 0
        self._limit = max(_MOST_GROWTH * os.path.getsize(path), _LEAST_LIMIT)

    def take(self, size: int, members: int = 1) -> None:
        self._bytes += max(size, 0)
        self._members += members
        if self._bytes > self._limit:
            raise InvalidValueError(
                f"it unpacks to more than the limit of {self._limit} bytes; unpack it yourself"
            )
        if self._members > _MOST_MEMBERS:
            raise InvalidValueError(f"it has more than the limit of {_MOST_MEMBERS} files")


class _Tar:
    """Stands between tarfile and its stream, since it would parse headers of any length."""

    def __init__(self, stream: gzip.GzipFile, path: str) -> None:
        self._stream, self._read, self._claimed = stream, _Allowance(path), _Allowance(path)
        self._header_left: int | None = _HEADER_BYTES + _SPARE_HEADER_BYTES
        self.tell = stream.tell

    def read(self, size: int) -> bytes:
        if self._header_left is not None:
            if not 0 <= size <= self._header_left:
                raise InvalidValueError(
                    f"its headers pass the limit of {_HEADER_BYTES} bytes a file, "
                    f"and {_SPARE_HEADER_BYTES} more in all"
                )
            self._header_left -= size
        data = self._stream.read(size)
        self._read.take(len(data), members=0)
        return data

    def seek(self, position: int) -> None:
        if position < self.tell():
            raise tarfile.ReadError("a file has a negative size")
        self._read.take(position - self.tell(), members=0)
        self._stream.seek(position)

    def files(self) -> Iterator[tuple[str, IO[bytes]]]:
        source: Any = self
        with tarfile.TarFile(fileobj=source) as archive:
            for member in archive:
                spare, self._header_left = min(self._header_left or 0, _SPARE_HEADER_BYTES), None
                self._claimed.take(member.size)
                if member.isfile() and (stream := archive.extractfile(member)):
                    yield member.name, stream
                self._header_left = _HEADER_BYTES + spare
        self._header_left = None
        while self.read(CHUNK_BYTES):  # the checksum is at the end
            pass


class Contents:
    """An archive's unpacked files. Members' names never become paths, and no link is followed."""

    def __init__(self, path: str, folder: str) -> None:
        self._path, self._folder = path, folder
        self.names: dict[str, str] = {}  # of each file that was written

    def _keep(self, name: str, stream: IO[bytes]) -> str:
        target = os.path.join(self._folder, f"{len(self.names)}.part")
        self.names[target] = name
        with stream, open(target, "wb") as file:
            shutil.copyfileobj(stream, file, CHUNK_BYTES)
        return target

    def _add_inner(self, path: str) -> None:
        with open(path, "rb") as file:
            if file.read(2) != b"PK":
                self.names[path] = "params"
                return
        allowance = _Allowance(self._path)
        with open(path, "rb") as file, open_zip(file) as archive:
            wanted = [info for info in archive.infolist() if _is_wanted(info.filename)]
            for info in wanted:
                allowance.take(info.file_size)
                if not 0 <= info.header_offset < os.path.getsize(path):
                    raise zipfile.BadZipFile("a file starts outside the zip")
                if info.flag_bits & 1 or info.compress_type > zipfile.ZIP_DEFLATED:
                    raise InvalidValueError("its zip is encrypted, or not compressed by deflate")
            for info in wanted:
                self._keep(info.filename, archive.open(info))

    def unpack(self) -> None:
        if os.path.basename(self._path).lower() == _INNER:
            with open(self._path, "rb") as file:
                self._add_inner(self._keep(_INNER, file))
            return
        inner = None
        with gzip.open(self._path) as unzipped:
            for name, stream in _Tar(unzipped, self._path).files():
                if os.path.basename(name) == _INNER:
                    inner = self._keep(name, stream)
                elif _is_wanted(name):
                    self._keep(name, stream)
        if inner is not None:
            self._add_inner(inner)

    def _matching(self, pattern: re.Pattern[str]) -> dict[str, str]:
        names = self.names.items()
        return {path: name for path, name in names if pattern.fullmatch(os.path.basename(name))}

    def _only(self, found: dict[str, str], what: str) -> str:
        if not found:
            raise InvalidValueError(f"'{self._path}' holds no {what}")
        if len(found) > 1:
            names = ", ".join(map(repr, sorted(found.values())[:12]))
            raise InvalidValueError(f"'{self._path}' holds more than one {what}: {names}")
        return next(iter(found))

    def graph(self) -> str:
        return self._only(self._matching(_GRAPH), "graph (symbol.json)")

    def params(self, epoch: int | None = None) -> str:
        """A file with no epoch in its name serves for any."""
        found = {
            path: name
            for path, name in self._matching(_PARAMS).items()
            if epoch is None
            or not (number := re.search(r"-([0-9]{4,9})\.params$", name))
            or int(number[1]) == epoch
        }
        return self._only(found, "file of parameters" + f" for epoch {epoch}" * (epoch is not None))


def _is_wanted(name: str) -> bool:
    base = os.path.basename(name)  # macOS adds a ._ file for each real one
    return not base.startswith("._") and bool(_GRAPH.fullmatch(base) or _PARAMS.fullmatch(base))


@contextlib.contextmanager
def _unpacked(path: str) -> Iterator[Contents]:
    with _temporary.folder() as folder:
        contents = Contents(path, folder)
        with loading(path, _DAMAGE, "truncated, damaged or no archive"):
            contents.unpack()
        try:
            yield contents
        except InvalidValueError as error:
            message = str(error)
            for temporary, name in contents.names.items():
                message = message.replace(temporary, f"{path}:{name}")
            raise InvalidValueError(message) from None


class Opener(contextlib.ExitStack):
    """Gives the plain file behind a path, which may be an archive's.

    Each archive is unpacked once, and deleted on leaving. Arrays that map its files stay readable.
    """

    def __init__(self) -> None:
        super().__init__()
        self._opened: dict[str, Contents] = {}

    def _contents(self, path: str | os.PathLike[str]) -> Contents:
        if (key := os.fspath(path)) not in self._opened:
            self._opened[key] = self.enter_context(_unpacked(key))
        return self._opened[key]

    def graph(self, path: str | os.PathLike[str]) -> str:
        return self._contents(path).graph() if is_archive(path) else os.fspath(path)

    def params(self, path: str | os.PathLike[str], epoch: int | None = None) -> str:
        return self._contents(path).params(epoch) if is_archive(path) else os.fspath(path)

    def __exit__(self, *details: Any) -> None:  # None tells mypy that no error is swallowed
        super().__exit__(*details)
