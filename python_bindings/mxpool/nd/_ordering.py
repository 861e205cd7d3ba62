"""topk and rank. Both run at the call, and never hold the scores."""

import math
from typing import Any, Literal, overload

import numpy as np

from .. import _core
from .._checks import Integer, integer
from .._dtypes import BOOL, INT64
from .._errors import InvalidIndexError, InvalidValueError
from .._registry import settings_as_text
from . import _allowed, _csr, _lists
from ._array import NDArray, handle_or_values, wrap
from ._creation import array, empty
from ._invoke import Operand, deliver_all, invoke, operand
from ._operators import concatenate


def _lists_for(what: str, given: Any, scores: NDArray, axis: Integer | None) -> NDArray | None:
    if given is None:
        return None
    shape = [math.prod(scores.shape)] if axis is None else list(scores.shape)
    axis = integer("axis", axis or 0)
    if not -len(shape) <= axis < len(shape):  # the operator refuses that axis
        return None
    length = shape.pop(axis)
    return _lists.column_lists(what, given, (math.prod(shape), length), scores.context)


def _run(
    name: str, arrays: list[NDArray], exclude: NDArray | None, out: Any = None, **settings: Any
) -> Any:
    text = settings_as_text(settings | {"use_exclude": exclude is not None})
    return invoke(name, arrays if exclude is None else [*arrays, exclude], text, out, None)


def _topk_among(
    data: NDArray, include: NDArray, exclude: NDArray | None, axis: Integer | None, **settings: Any
) -> list[NDArray]:
    lines = data.reshape(-1) if axis is None else data
    order = list(range(lines.ndim))
    order.append(order.pop(axis or 0))
    lines = lines.transpose(order)
    scores, ctx, wanted = lines.reshape(-1, lines.shape[-1]), data.context, settings["ret_typ"]
    # On no rows, the operator only checks its settings.
    _run("topk", [scores[:0]], empty((0, 1), ctx, stype="csr"), **settings)
    k = settings["k"] if settings["k"] > 0 else scores.shape[1]
    parts, ids = [], np.empty((len(scores), k), np.int64)
    for group in _allowed.narrowed(scores, include, exclude, k):
        own = settings | {"k": k, "ret_typ": "both", "dtype": "int64"}
        values, found = _run("topk", [group.scores], group.exclude, **own)
        places = found.asnumpy()
        ids[group.rows] = np.where(places < 0, -1, group.columns[places])
        parts.append(values)

    def restored(rows: NDArray) -> NDArray:
        whole: NDArray = rows.reshape(*lines.shape[:-1], -1).transpose(np.argsort(order).tolist())
        return whole

    if wanted == "mask":
        owners = np.nonzero(ids >= 0)[0]
        ones = np.ones(len(owners), bool), owners, ids[ids >= 0]
        marks = wrap(_csr.from_coordinates(*ones, scores.shape, ctx._key, BOOL))
        return [restored(marks.tostype("default")).reshape(data.shape)]
    best = [] if wanted == "indices" else [concatenate(parts)]
    best += [] if wanted == "value" else [array(ids, ctx, settings["dtype"])]
    return [restored(each).materialize() for each in best]


@overload
def topk(
    data: Operand,
    axis: Integer | None = -1,
    k: Integer = 1,
    ret_typ: Literal["indices", "value", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: Any = "float32",
    out: Any = None,
    name: str | None = None,
    *,
    exclude: Any = None,
    include: Any = None,
) -> NDArray: ...
@overload
def topk(
    data: Operand,
    axis: Integer | None = -1,
    k: Integer = 1,
    *,
    ret_typ: Literal["both"],
    is_ascend: bool = False,
    dtype: Any = "float32",
    out: Any = None,
    name: str | None = None,
    exclude: Any = None,
    include: Any = None,
) -> list[NDArray]: ...
@overload
def topk(
    data: Operand,
    axis: Integer | None = -1,
    k: Integer = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: Any = "float32",
    out: Any = None,
    name: str | None = None,
    *,
    exclude: Any = None,
    include: Any = None,
) -> Any: ...
def topk(
    data: Operand,
    axis: Integer | None = -1,
    k: Integer = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: Any = "float32",
    out: Any = None,
    name: str | None = None,
    *,
    exclude: Any = None,
    include: Any = None,
) -> Any:
    """The best k along an axis, best first: "indices", "value", "both" or "mask".

    Of equal values the lowest index comes first, and NaN comes last. `exclude` holds the columns to
    leave out of each row: a csr array, a SciPy matrix or a list of lists. `include` holds the only
    ones that may appear, in the same forms or as one list for all rows. Slots that are left empty
    hold -1 and -inf, or +inf when ascending.
    """
    data = operand("topk", data)
    excluded = _lists_for("exclude", exclude, data, axis)
    allowed = _lists_for("include", include, data, axis)
    settings = {"k": k, "ret_typ": ret_typ, "is_ascend": is_ascend, "dtype": dtype}
    if allowed is None or data.size == 0:
        return _run("topk", [data], excluded, out, axis=axis, **settings)
    return deliver_all("topk", _topk_among(data, allowed, excluded, axis, **settings), out)


def rank(
    scores: Operand, items: Any, exclude: Any = None, ties: str = "index", *, include: Any = None
) -> NDArray:
    """For each row, the place (from 0) that its item has in topk's order, as int64.

    ties="optimistic" counts only higher scores, and "pessimistic" equal ones too. An item is ranked
    even if `exclude` names it, or `include` does not.
    """
    scores = operand("rank", scores, "scores")
    excluded = _lists_for("exclude", exclude, scores, -1)
    allowed = _lists_for("include", include, scores, -1)
    items = items if isinstance(items, NDArray) or np.ndim(items) else [items]
    items = wrap(handle_or_values(items, INT64))
    if allowed is None or scores.size == 0:
        ranks: NDArray = _run("rank", [scores, items], excluded, ties=ties)
        return ranks
    matrix = scores.reshape(-1, scores.shape[-1])
    ids = _csr.whole_numbers("item", items.reshape(-1))
    rows, length = matrix.shape
    if len(ids) != rows:
        raise InvalidValueError(f"rank: {rows} rows need as many items, not shape {items.shape}")
    if (outside := ids[(ids < -length) | (ids >= length)]).size:
        raise InvalidIndexError(f"rank: item {outside[0]} is not among {length} columns")
    ids, parts = ids % length, []
    for group in _allowed.narrowed(matrix, allowed, excluded, 0, ids):
        places = NDArray(_core.borrow(np.searchsorted(group.columns, ids[group.rows])))
        parts.append(_run("rank", [group.scores, places], group.exclude, ties=ties))
    result: NDArray = concatenate(parts).reshape(items.shape).materialize()
    return result
