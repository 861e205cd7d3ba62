"""topk and rank. Both run at the call, and never hold the scores."""

import math
from typing import Any

import numpy as np

from .._checks import dtype_code, integer
from .._registry import settings_as_text
from . import _csr
from ._array import NDArray, handle_of, handle_or_values, invoke, wrap


def _exclusions(exclude: Any, scores: NDArray, axis: int | None) -> list[NDArray]:
    handle = handle_of("the scores", scores)
    shape = [math.prod(handle.shape)] if axis is None else list(handle.shape)
    axis = integer("axis", axis or 0)
    if exclude is None or not -len(shape) <= axis < len(shape):  # the operator refuses that axis
        return []
    length = shape.pop(axis)
    return [wrap(_csr.exclusions(exclude, (math.prod(shape), length), handle.context))]


def topk(
    data: NDArray,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: Any = "float32",
    out: Any = None,
    name: str | None = None,
    *,
    exclude: Any = None,
) -> Any:
    """The best k along an axis, best first: "indices", "value", "both" or "mask".

    Of equal values the lowest index comes first, and NaN comes last. `exclude` holds the columns to
    leave out of each row: a csr array, a SciPy matrix or a list of lists. Slots that it leaves
    empty hold -1 and -inf, or +inf when ascending.
    """
    excluded = _exclusions(exclude, data, axis)
    settings = {"axis": axis, "k": k, "ret_typ": ret_typ, "is_ascend": is_ascend, "dtype": dtype}
    text = settings_as_text(settings | {"use_exclude": bool(excluded)})
    return invoke("topk", [data, *excluded], text, out, name)


def rank(scores: NDArray, items: Any, exclude: Any = None, ties: str = "index") -> NDArray:
    """For each row, the place (from 0) that its item has in topk's order, as int64.

    ties="optimistic" counts only higher scores, and "pessimistic" equal ones too. An item is ranked
    even if `exclude` names it.
    """
    excluded = _exclusions(exclude, scores, -1)
    items = items if isinstance(items, NDArray) or np.ndim(items) else [items]
    arrays = [scores, wrap(handle_or_values(items, dtype_code(np.int64))), *excluded]
    text = settings_as_text({"ties": ties, "use_exclude": bool(excluded)})
    result: NDArray = invoke("rank", arrays, text, None, None)
    return result
