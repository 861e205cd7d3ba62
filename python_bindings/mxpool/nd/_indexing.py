"""Spells out a Python index axis by axis, by NumPy's rules except that no result has rank 0."""

import math
import operator
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import _core
from .._dtypes import BOOL, ROWS, readable
from .._errors import InvalidIndexError, InvalidTypeError, InvalidValueError
from ._sources import BLOCK, blocks, working_array

Choice: TypeAlias = tuple[int, int, int, _core.Array | None]
# The array, with the axes that lists choose from merged into one; the choices; and their shape.
Selection: TypeAlias = tuple[_core.Array, list[Choice], tuple[int, ...]]
_Indices: TypeAlias = npt.NDArray[np.int64]
_Entry: TypeAlias = int | range | _Indices | None

_ELLIPSIS_MARK = range(-1, -1)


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


def _from_range(key: range) -> _Indices:
    indices = working_array((len(key),), np.int64)
    for first in range(0, len(key), BLOCK):
        part = key[first : first + BLOCK]
        indices[first : first + len(part)] = part.start + part.step * np.arange(len(part))
    return indices


def _as_numpy(key: Any) -> npt.NDArray[Any]:
    if isinstance(key, range) and key[BLOCK:]:
        return _from_range(key)
    if hasattr(key, "iter_chunks"):
        if key.size <= BLOCK:
            return readable(key._handle)
        key = key if ROWS[key._handle.dtype].npy else key.astype(np.float32)
        values = working_array(key.shape, key.dtype)
        for index, block in key.iter_chunks():
            values[index] = block
        return values
    try:
        return np.asarray(key)
    except ValueError:
        raise InvalidIndexError(f"the index list {key!r:.80} is ragged") from None


def on_host(key: Any) -> Any:
    """NumPy's copy of one of our arrays, if that is a short list of indices. Else the array."""
    handle = key._handle
    is_list = len(handle.shape) == 1 and handle.shape[0] <= BLOCK and handle.dtype != BOOL
    return readable(handle) if is_list else key


def _from_list(key: Any, axis: int, size: int) -> _Indices:
    values = _as_numpy(key)
    if values.dtype.kind not in "iuf" or (values.ndim == 0 and not hasattr(key, "shape")):
        raise InvalidIndexError(
            f"cannot index with {key!r:.80}; use integers, slices, None, ..., lists or masks"
        )
    indices = working_array(values.shape or (1,), np.int64)
    if values.size == 0:
        return indices
    lowest, highest = values.min().item(), values.max().item()
    if values.dtype == np.float32 and size > 2**24 and max(-lowest, highest) > 2**24:
        raise InvalidIndexError(
            f"index {max(-lowest, highest):.0f} is a float32 beyond 2^24, where indices get "
            "rounded; make them with dtype='int64'"
        )
    for extreme in (lowest, highest):
        whole = float(np.trunc(extreme)) if values.dtype.kind == "f" else extreme
        if not -size <= whole < size:
            raise _out_of_bounds(whole, axis, size)
    np.copyto(indices, values, casting="unsafe")
    if lowest < 0:
        indices %= size
    return indices


def _is_integer(key: Any) -> bool:
    if hasattr(key, "iter_chunks"):
        return not key.shape and not ROWS[key._handle.dtype].is_float and key._handle.dtype != BOOL
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def as_mask(key: Any) -> Any:
    """An array of bools with at least one axis, ours or NumPy's, or None for any other key."""
    if hasattr(key, "iter_chunks"):
        return key if key._handle.dtype == BOOL and key.shape else None
    first = key
    while isinstance(first, list) and first:
        first = first[0]
    mask = _as_numpy(key) if isinstance(key, list) and isinstance(first, bool | np.bool_) else key
    return mask if isinstance(mask, np.ndarray) and mask.dtype == bool and mask.ndim else None


def check_mask(mask: tuple[int, ...], axes: tuple[int, ...]) -> None:
    if mask != axes[: len(mask)]:
        raise InvalidIndexError(f"a mask of shape {mask} does not fit axes of shape {axes}")


def _places_of(mask: Any) -> _Indices:
    """Row-major. A lazy mask is computed twice, and never whole."""
    is_ours = hasattr(mask, "iter_chunks")
    count = int(mask.sum() if is_ours else np.count_nonzero(mask))
    places, done, first = working_array((count,), np.int64), 0, 0
    for chunk in (each for _, each in mask.iter_chunks()) if is_ours else [mask]:
        for block in blocks(chunk):
            found = np.flatnonzero(block)
            places[done : done + len(found)] = found + first
            done, first = done + len(found), first + len(block)
    return places


def _without_masks(
    array: _core.Array, keys: tuple[Any, ...]
) -> tuple[_core.Array, tuple[Any, ...]]:
    """Merges the axes under each mask, which becomes a list of places there."""
    masks = [as_mask(key) for key in keys]
    if all(mask is None for mask in masks):
        return array, keys
    spans = [
        int(key is not None and key is not ...) if mask is None else mask.ndim
        for key, mask in zip(keys, masks, strict=True)
    ]
    axis, plain = 0, []
    spare = max(len(array.shape) - sum(spans), 0)
    for key, mask, span in zip(keys, masks, spans, strict=True):
        if mask is not None:
            shape = array.shape
            check_mask(mask.shape, shape[axis:])
            array = array.view((*shape[:axis], math.prod(mask.shape), *shape[axis + span :]))
        plain.append(key if mask is None else _places_of(mask))
        axis += spare if key is ... else min(span, 1)
    return array, tuple(plain)


def _entries(keys: tuple[Any, ...], shape: tuple[int, ...]) -> list[_Entry]:
    """One for each axis, each new axis, and an ellipsis that stands for no axis."""
    marks = [part for part in keys if part is None or part is ...]
    spare = len(shape) - len(keys) + len(marks)
    if marks.count(...) > 1:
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
        elif _is_integer(part):
            index = operator.index(part)
            if not -size <= index < size:
                raise _out_of_bounds(index, axis, size)
            entries.append(index % size)
        else:
            entries.append(_from_list(part, axis, size))
        axis += 1
    return [*entries, *map(range, shape[axis:])]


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


def _flat_indices(indices: list[_Indices], sizes: tuple[int, ...]) -> _Indices:
    """Row-major positions among axes of these sizes. The lists broadcast together."""
    if len(indices) == 1:
        return indices[0]
    flat = working_array(np.broadcast_shapes(*[index.shape for index in indices]), np.int64)
    flat[...] = indices[0]
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat *= size
        flat += index
    return flat


def _select_with_lists(array: _core.Array, entries: list[_Entry]) -> Selection:
    """Merges the axes from the first list to the last, so that one flat list chooses from them."""
    listed = [i for i, entry in enumerate(entries) if isinstance(entry, int | np.ndarray)]
    shapes = [np.shape(entries[i]) for i in listed]  # type: ignore[arg-type]
    try:
        common = np.broadcast_shapes(*shapes) if shapes[1:] else shapes[0]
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
    indices = []
    later_ranges = ranges
    for entry in merged:
        if entry is None or entry is _ELLIPSIS_MARK:
            continue
        if isinstance(entry, range):
            later_ranges -= 1
            index = _from_range(entry).reshape((len(entry),) + (1,) * later_ranges)
        else:
            index = np.reshape(entry, np.shape(entry) + (1,) * ranges)
        indices.append(index)
        end += 1

    shape = array.shape
    flat = _flat_indices(indices, shape[begin:end])
    source = array.view((*shape[:begin], math.prod(shape[begin:end]), *shape[end:]))
    flat_list: Choice = (0, 1, 0, _core.borrow(flat.ravel()))
    choices = [*_choices(before), flat_list, *_choices(after)]
    return source, choices, _dims(before) + common + _dims(merged) + _dims(after)


def select(array: _core.Array, key: Any) -> Selection:
    array, keys = _without_masks(array, key if isinstance(key, tuple) else (key,))
    entries = _entries(keys, array.shape)
    if any(isinstance(entry, np.ndarray) for entry in entries):
        return _select_with_lists(array, entries)
    return array, _choices(entries), _dims(entries) or (1,)
