"""The inputs that stay the same for all of a row's items."""

from collections.abc import Mapping, Set
from typing import Any

from ... import nd
from ..._errors import InvalidTypeError, InvalidValueError
from ...context import cpu
from ...io import DataBatch
from ...nd import NDArray
from .._feeding import described, limited


def _named(batch: Any, source: Any, names: list[str], over: str) -> dict[str, Any]:
    given = [entry[0] for entry in described("provide_data", batch, source)]
    others = [name for name in names if name != over]
    if not set(given) >= set(others):
        given = others if len(batch.data) == len(others) else names
    if len(given) != len(batch.data):
        raise InvalidValueError(f"the batch has {len(batch.data)} arrays, but must give {others}")
    arrays = dict(zip(given, batch.data, strict=True))
    return {name: arrays[name][: len(arrays[name]) - (batch.pad or 0)] for name in others}


def as_array(source: Any) -> NDArray:
    if isinstance(source, NDArray):
        return source
    if str(getattr(source, "dtype", "")).endswith("bool") and source.ndim == 1:
        raise InvalidTypeError("predict_all takes ids, not a mask; use np.flatnonzero(mask)")
    return nd.array(sorted(source) if isinstance(source, Set) else source, cpu())


def rows_of(eval_data: Any, names: list[str], over: str) -> dict[str, NDArray]:
    """From an iterator, a batch, a dictionary or one array. They need not have `over`."""
    others = [name for name in names if name != over]
    if over not in names or not others:
        raise InvalidValueError(f"over must be one of two or more inputs, {names}, not {over!r}")
    batches: list[Mapping[str, Any]]
    if isinstance(eval_data, Mapping) or hasattr(eval_data, "columns"):
        batches = [dict(eval_data)]
    elif isinstance(eval_data, DataBatch):
        batches = [_named(eval_data, None, names, over)]
    elif hasattr(eval_data, "reset"):
        batches = [_named(each, eval_data, names, over) for each in limited(eval_data, None, True)]
    elif len(others) == 1:
        batches = [{others[0]: eval_data}]
    else:
        raise InvalidTypeError(f"eval_data must be an iterator, or a dictionary with {others}")
    if not batches or not batches[0].keys() >= set(others):
        raise InvalidValueError(f"eval_data must give rows of {others}")
    rows = {}
    for name in others:
        parts = [as_array(batch[name]) for batch in batches]
        rows[name] = parts[0] if len(parts) == 1 else nd.concat(*parts, dim=0)
    lengths = {name: array.shape[:1] for name, array in rows.items()}
    if len(set(lengths.values())) > 1 or set(lengths.values()) & {(), (0,)}:
        shapes = {name: array.shape for name, array in rows.items()}
        raise InvalidValueError(f"the inputs must have equally many rows, and some, not {shapes}")
    return rows
