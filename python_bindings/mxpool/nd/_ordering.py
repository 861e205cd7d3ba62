"""topk and rank. Both run at the call, and never hold the scores."""

import math
from typing import Any, Literal, overload

import numpy as np

from .._checks import Integer, integer
from .._dtypes import INT64
from .._registry import settings_as_text
from . import _lists
from ._array import NDArray, handle_or_values, wrap
from ._creation import empty
from ._invoke import Operand, invoke, operand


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
    name: str,
    arrays: list[NDArray],
    axis: Integer | None,
    lists: tuple[Any, Any],
    out: Any,
    settings: dict[str, Any],
) -> Any:
    """`lists` are exclude and include. The operator takes the second only after the first."""
    exclude, include = (
        _lists_for(what, given, arrays[0], axis)
        for what, given in zip(("exclude", "include"), lists, strict=True)
    )
    if exclude is None and include is not None:
        exclude = empty((1, 1), include.context, stype="csr")
    uses = {"use_exclude": exclude is not None, "use_include": include is not None}
    inputs = arrays + [each for each in (exclude, include) if each is not None]
    return invoke(name, inputs, settings_as_text(settings | uses), out, None)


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
    leave out of each row: a csr array, a SciPy matrix, a list of lists, one list for all rows, or
    "self" for column i of row i. `include` holds the only ones that may appear, in the same forms.
    Slots that are left empty hold -1 and -inf, or +inf when ascending.
    """
    data = operand("topk", data)
    settings = {"axis": axis, "k": k, "ret_typ": ret_typ, "is_ascend": is_ascend, "dtype": dtype}
    return _run("topk", [data], axis, (exclude, include), out, settings)


def rank(
    scores: Operand, items: Any, exclude: Any = None, ties: str = "index", *, include: Any = None
) -> NDArray:
    """For each row, the place (from 0) that its item has in topk's order, as int64.

    ties="optimistic" counts only higher scores, and "pessimistic" equal ones too. An item is ranked
    even if `exclude` names it, or `include` does not.
    """
    scores = operand("rank", scores, "scores")
    items = items if isinstance(items, NDArray) or np.ndim(items) else [items]
    arrays = [scores, wrap(handle_or_values(items, INT64))]
    ranks: NDArray = _run("rank", arrays, -1, (exclude, include), None, {"ties": ties})
    return ranks
