"""The command line that starts a script, folder, zip file, module or program."""

import importlib.machinery
import importlib.util
import os
import pkgutil
import shutil
import struct
import sys

from .._errors import FileError, InvalidValueError

_ELF_64, _INTERPRETER_SEGMENT = b"\x7fELF\x02", 3


def _python() -> list[str]:
    """This Python, with the options that it was given."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if options and options[-1].endswith(("m", "c")):  # as in -m, or -um
        options[-1:] = [options[-1][:-1]] * (len(options[-1]) > 2)
    return [sys.executable, *options]


def for_module(words: list[str]) -> list[str]:
    # Only its outermost package, since nothing of the program's may run here.
    package = words[0].partition(".")[0] or words[0]
    here = importlib.machinery.PathFinder.find_spec(package, [os.getcwd()])
    if here is None and importlib.util.find_spec(package) is None:
        raise InvalidValueError(f"there is no module '{words[0]}'")
    return [*_python(), "-m", *words]


def for_script(words: list[str]) -> list[str]:
    if not os.path.exists(words[0]):
        raise FileError(f"there is no script '{words[0]}'. To run a program, give --exec")
    # A pipe can be read only once.
    is_stored = os.path.isfile(words[0]) or os.path.isdir(words[0])
    finder = pkgutil.get_importer(words[0]) if is_stored else None
    if finder is not None and finder.find_spec("__main__") is None:
        raise FileError(f"there is no __main__.py in '{words[0]}'")
    return [*_python(), *["--"] * words[0].startswith("-"), *words]


def _is_static(path: str) -> bool:
    with open(path, "rb") as file:
        if not (header := file.read(64)).startswith(_ELF_64) or len(header) < 64:
            return False
        start, size, count = struct.unpack("=32xQ14xHH6x", header)
        table = os.pread(file.fileno(), size * count, start)
    kinds = (table[at : at + 4] for at in range(0, len(table), size or 1))
    return struct.pack("=I", _INTERPRETER_SEGMENT) not in kinds


def for_program(words: list[str]) -> list[str]:
    if (path := shutil.which(words[0])) is None:
        raise FileError(f"there is no program '{words[0]}', or it may not be executed")
    if os.access(path, os.R_OK) and _is_static(path):
        raise InvalidValueError(f"'{path}' is linked statically, so no budget could hold for it")
    return words
