"""Spells out a Python index axis by axis, by NumPy's rules except that no result has rank 0."""

import math
import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import _core
from .._errors import InvalidIndexError, InvalidTypeError, InvalidValueError

Choice: TypeAlias = tuple[int, int, int, _core.Array | None]
_Indices: TypeAlias = npt.NDArray[np.int64]
_Entry: TypeAlias = int | range | _Indices | None

_ELLIPSIS_MARK = range(-1, -1)


class Selection(NamedTuple):
    source: _core.Array  # the array, with the axes that lists choose from merged into one
    choices: list[Choice]
    shape: tuple[int, ...]


def _out_of_bounds(index: Any, axis: int, size: int) -> InvalidIndexError:
    return InvalidIndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def _from_slice(key: slice, axis: int, size: int) -> range:
    try:
        start, stop, step = key.indices(size)
    except TypeError:
        raise InvalidTypeError(f"a slice takes integers, and this one is {key}") from None
    except ValueError:
        raise InvalidValueError(f"the step of {key} is zero") from None
    if (stop - start) * step < 0:
        raise InvalidValueError(f"{key} starts after it stops, on axis {axis} with size {size}")
    return range(start, stop, step)


def _from_list(key: Any, axis: int, size: int) -> _Indices:
    try:
        values = np.asarray(key)
    except ValueError:
        raise InvalidIndexError(f"the index list {key!r:.80} is ragged") from None
    if values.dtype.kind == "b":
        raise InvalidIndexError(
            "a boolean index is ambiguous: MXNet reads it as 0s and 1s, NumPy as a mask; "
            "use np.flatnonzero(mask)"
        )
    if values.dtype.kind not in "iuf" or (values.ndim == 0 and not hasattr(key, "shape")):
        raise InvalidIndexError(
            f"cannot index with {key!r:.80}; use integers, slices, None, ... or lists of integers"
        )
    if values.dtype == np.float32 and size > 2**24 and np.any(np.abs(values) > 2**24):
        raise InvalidIndexError(
            f"index {np.abs(values).max():.0f} is a float32 beyond 2^24, where indices get "
            "rounded; make them with dtype='int64'"
        )
    if values.dtype.kind == "f":
        values = np.trunc(values.astype(np.float64))
    if values.size > 0:
        for extreme in (values.min().item(), values.max().item()):
            if not -size <= extreme < size:
                raise _out_of_bounds(extreme, axis, size)
    indices = np.atleast_1d(values).astype(np.int64)
    indices[indices < 0] += size
    return indices


def _entries(key: Any, shape: tuple[int, ...]) -> list[_Entry]:
    """One for each axis, each new axis, and an ellipsis that stands for no axis."""
    keys = key if isinstance(key, tuple) else (key,)
    ellipses = [part is ... for part in keys].count(True)
    spare = len(shape) - len(keys) + ellipses + [part is None for part in keys].count(True)
    if ellipses > 1:
        raise InvalidIndexError("an index can have only one ellipsis")
    if spare < 0:
        raise InvalidIndexError(f"{len(shape) - spare} indices are too many for shape {shape}")

    entries: list[_Entry] = []
    axis = 0
    for part in keys:
        if part is None:
            entries.append(None)
            continue
        if part is ...:
            entries += [range(size) for size in shape[axis : axis + spare]] or [_ELLIPSIS_MARK]
            axis += spare
            continue
        size = shape[axis]
        if isinstance(part, slice):
            entries.append(_from_slice(part, axis, size))
        elif isinstance(part, int | np.integer) and not isinstance(part, bool):
            index = operator.index(part)
            if not -size <= index < size:
                raise _out_of_bounds(index, axis, size)
            entries.append(index % size)
        else:
            entries.append(_from_list(part, axis, size))
        axis += 1
    return entries + [range(size) for size in shape[axis:]]


def _choices(entries: list[Any]) -> list[Choice]:
    choices: list[Choice] = []
    for entry in entries:
        if isinstance(entry, int):
            choices.append((entry, 1, 1, None))
        elif entry is not None and entry is not _ELLIPSIS_MARK:
            choices.append((entry.start, entry.step if len(entry) > 1 else 1, len(entry), None))
    return choices


def _dims(entries: list[Any]) -> tuple[int, ...]:
    kept = [e for e in entries if e is None or (isinstance(e, range) and e is not _ELLIPSIS_MARK)]
    return tuple([1 if entry is None else len(entry) for entry in kept])


def _select_with_lists(array: _core.Array, entries: list[_Entry]) -> Selection:
    """Merges the axes from the first list to the last, so that one flat list chooses from them."""
    listed = [i for i, entry in enumerate(entries) if isinstance(entry, int | np.ndarray)]
    shapes = [np.shape(entries[i]) for i in listed]  # type: ignore[arg-type]
    try:
        common = np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidIndexError(f"index lists of shapes {shapes} do not broadcast") from None
    # Lists with a slice between them put their axes first in the result.
    first = listed[0] if listed[-1] - listed[0] == len(listed) - 1 else 0
    before, merged, after = (
        entries[:first],
        entries[first : listed[-1] + 1],
        entries[listed[-1] + 1 :],
    )

    begin = end = len(_choices(before))
    ranges = sum(isinstance(e, range) and e is not _ELLIPSIS_MARK for e in merged)
    flat = np.zeros(common + (1,) * ranges, np.int64)
    later_ranges = ranges
    for entry in merged:
        if entry is None or entry is _ELLIPSIS_MARK:
            continue
        if isinstance(entry, range):
            later_ranges -= 1
            index = np.array(entry, np.int64).reshape((len(entry),) + (1,) * later_ranges)
        else:
            index = np.reshape(entry, np.shape(entry) + (1,) * ranges)
        flat = flat * array.shape[end] + index
        end += 1

    shape = array.shape
    source = array.view((*shape[:begin], math.prod(shape[begin:end]), *shape[end:]))
    flat_list: Choice = (0, 1, 0, _core.borrow(flat.ravel()))
    return Selection(
        source,
        [*_choices(before), flat_list, *_choices(after)],
        _dims(before) + common + _dims(merged) + _dims(after),
    )


def select(array: _core.Array, key: Any) -> Selection:
    entries = _entries(key, array.shape)
    for entry in entries:
        if isinstance(entry, np.ndarray):
            return _select_with_lists(array, entries)
    return Selection(array, _choices(entries), _dims(entries) or (1,))
