"""The file that results go to, and the format that its name asks for."""

import contextlib
import gzip
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

from .. import _core
from .._errors import InvalidValueError
from .._text import is_parquet

_OTHER_FORMATS = (
    *("parquet", "pq", "arrow", "feather", "orc", "avro", "h5", "hdf5", "db", "sqlite"),
    *("gz", "bz2", "xz", "zst", "lz4", "zip", "7z", "tar", "tgz"),
    *("xlsx", "xlsm", "xls", "ods", "json", "jsonl", "ndjson", "xml", "html", "yaml", "yml"),
    *("npz", "pkl", "pickle", "pt", "pth", "params", "safetensors", "mat", "libsvm", "svm"),
)


def format_of(path: str) -> str:
    """npy, parquet, tsv or csv. A name that promises another format is refused."""
    if is_parquet(path):
        return "parquet"
    name = path.lower().removesuffix(".gz")
    suffix, packed = os.path.splitext(name)[1][1:], path.lower()[len(name) :]
    if suffix in _OTHER_FORMATS or (packed and suffix == "npy"):
        raise InvalidValueError(
            f"cannot write '{path}' in the format .{suffix}{packed}; "
            "name a .csv, .tsv, .csv.gz, .parquet or .npy file"
        )
    return suffix if suffix in ("npy", "tsv") else "csv"


class _Sink(io.RawIOBase):
    """What gzip and pyarrow take for a file."""

    def __init__(self, file: _core.AtomicFile) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(chunk := bytes(data))
        return len(chunk)


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    """A binary file. It takes the place of an existing one only when it is complete."""
    if path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    file = _core.AtomicFile(path)
    try:
        if path.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, _Sink(file), mtime=0) as packed:
                yield packed
        else:
            yield _Sink(file)
        _core.commit_together([file])
    finally:
        file.discard()
