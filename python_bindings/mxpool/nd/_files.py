"""nd.load and nd.save."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _archives, _core
from .._errors import InvalidTypeError
from .._transaction import save_together
from . import _numpy_files, _safetensors
from ._array import NDArray, handle_of, wrap

Path = str | os.PathLike[str]


def load(fname: Path, mmap: bool = True, keep_dtype: bool = False) -> dict[Any, NDArray] | Any:
    """The arrays in a file, on the host: a dictionary if they have names, and else a list.

    It reads .params, .npy, .npz, safetensors, and the parameters in SageMaker's model.tar.gz.
    Large arrays stay in the file, outside the budget, unless `mmap` is false. bfloat16
    becomes float32, unless `keep_dtype`.
    """
    return load_wanted(fname, bool(mmap), lambda name: True, bool(keep_dtype))


def load_frombuffer(buf: bytes) -> dict[Any, NDArray] | Any:
    """As `load`, from the bytes of a file."""
    if not isinstance(buf, bytes | bytearray | memoryview):
        raise InvalidTypeError(f"load_frombuffer takes bytes, not {type(buf).__name__}")
    with tempfile.NamedTemporaryFile(prefix="buffer-") as file:
        file.write(buf)
        file.flush()
        return load(file.name, mmap=False)


def load_wanted(
    fname: Path, mmap: bool, wants: Callable[[str], bool], keeps_dtype: bool = False
) -> dict[Any, NDArray] | Any:
    """As `load`, but of arrays that have names it touches only those that `wants` chooses."""
    with _archives.Opener() as files:
        path, start = files.params(fname), b""
        if os.path.isfile(path) and os.access(path, os.R_OK):  # else the core says what is wrong
            with open(path, "rb") as file:
                start = file.read(16)
        if _safetensors.is_one(start):
            return _safetensors.load(path, mmap, wants, keeps_dtype)
        if _numpy_files.is_one(start):
            return _numpy_files.load(path, mmap, wants)
        handles, names = _core.load_params(
            path, mmap, keeps_dtype, lambda name: wants(_as_text(name))
        )
    arrays = [wrap(handle) for handle in handles]
    return dict(zip(map(_as_text, names), arrays, strict=True)) if names else arrays


def _as_text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def save(fname: Path, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Writes a file that MXNet loads. An existing file is replaced only by a complete one."""
    save_together(lambda: write(fname, data))


def write(
    fname: Path, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]
) -> _core.AtomicFile:
    names: list[str] = []
    if isinstance(data, Mapping):
        names, data = list(data), list(data.values())
    elif not isinstance(data, list | tuple):
        data = [data]  # type: ignore[list-item]
    for name in names:
        if not isinstance(name, str):
            raise InvalidTypeError(f"the names of arrays must be text, not {name!r}")
    return _core.write_params(
        os.fspath(fname), [handle_of("what is saved", array) for array in data], names
    )
