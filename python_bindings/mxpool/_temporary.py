"""Temporary files, for what must not take memory."""

import os
import tempfile
from typing import IO

# Where /tmp is memory, this one is still on a disk.
_ON_DISK = "/var/tmp"


def place() -> str:
    is_chosen = bool(os.environ.get("TMPDIR")) or not os.access(_ON_DISK, os.W_OK)
    return tempfile.gettempdir() if is_chosen else _ON_DISK


def nameless_file() -> IO[bytes]:
    return tempfile.TemporaryFile(dir=place())


def folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="mxpool-", dir=place())
