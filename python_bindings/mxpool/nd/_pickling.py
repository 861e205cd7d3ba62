"""Pickles hold an array's expression, step by step, and refer to the files that it maps."""

import os
from typing import Any

import numpy as np

from .. import _core
from .._dtypes import ROWS
from .._errors import InvalidValueError
from ._array import NDArray, wrap

_FORMAT = 1


def _step(step: tuple[Any, ...]) -> tuple[Any, ...]:
    if isinstance(step[0], str):
        return step
    stored, place = step
    if place is None or not os.path.exists(place[0]):  # as after unpacking an archive
        # As bytes, because NumPy 1 cannot read the pickles of NumPy 2.
        values = _core.to_numpy(stored).tobytes()
        return "values", stored.context, stored.shape, stored.dtype, values
    path, fingerprint, offset = place
    return "file", os.fsdecode(path), fingerprint, offset, stored.shape, stored.dtype


def reduce(array: NDArray) -> tuple[Any, ...]:
    handle = array._handle
    return restore, (_FORMAT, handle.stype, [_step(step) for step in _core.take_apart(handle)])


def open_same_file(path: str, fingerprint: int) -> _core.MappedFile:
    file = _core.MappedFile(path)
    if file.fingerprint() != fingerprint:
        raise InvalidValueError(
            f"'{path}' is not the file that was read before: its size, "
            "time of change or contents differ"
        )
    return file


def restore(version: int, stype: int, steps: list[tuple[Any, ...]]) -> NDArray:
    """Pickles name this function, so it must stay where it is."""
    if version != _FORMAT:
        raise InvalidValueError(f"this pickle has format {version}, and needs a later mxpool")
    made: list[_core.Array] = []
    files: dict[tuple[str, int], _core.MappedFile] = {}
    for kind, *parts in steps:
        if kind == "values":
            context, shape, code, raw = parts
            values = np.require(np.frombuffer(raw, f"u{ROWS[code].itemsize}"), requirements="A")
            made.append(_core.borrow(values.reshape(shape), code).copy_to(context, code))
        elif kind == "file":
            path, fingerprint, offset, shape, code = parts
            if (path, fingerprint) not in files:
                files[path, fingerprint] = open_same_file(path, fingerprint)
            made.append(files[path, fingerprint].array(offset, shape, code, True, True))
        else:
            context, shape, code, numbers, inputs = parts
            own_stype = stype if len(made) + 1 == len(steps) else 0
            arrays = [made[number] for number in inputs]
            made.append(_core.put_together(kind, context, shape, code, numbers, arrays, own_stype))
    return wrap(made[-1])
