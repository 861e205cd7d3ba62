"""Which arrays are masks. A comparison keeps its operands' dtype, so only its origin tells."""

import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from .. import _core, _registry
from .._errors import InvalidIndexError

if TYPE_CHECKING:
    from ._array import NDArray


class Mark:
    """On a mask and its views, so that a write through any of them ends it for all."""

    __slots__ = ("holds",)

    def __init__(self) -> None:
        self.holds = True


_TESTS = (
    *("equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"),
    *("logical_and", "logical_or", "logical_xor"),
)
_MAKERS = {
    "logical_not",
    *(form.format(test) for test in _TESTS for form in ("broadcast_{}", "_{}", "_{}_scalar")),
}
# Masks give a mask: "and" and "or" written as arithmetic, "any" and "all", and mere moves.
_COMBINERS = {
    *("broadcast_add", "broadcast_mul", "broadcast_maximum", "broadcast_minimum", "max", "min"),
    *("elemwise_add", "elemwise_mul", "_maximum", "_minimum", "Concat", "stack", "where"),
}
_MOVERS = {
    *("BlockGrad", "Flatten", "Reshape", "SliceChannel", "SwapAxis", "_copy", "broadcast_axis"),
    *("broadcast_like", "broadcast_to", "expand_dims", "repeat", "reshape_like", "slice"),
    *("slice_axis", "slice_like", "squeeze", "take", "tile", "transpose"),
}
# With these scalars, 0 and 1 stay 0 and 1.
_NEUTRAL = {
    **dict.fromkeys(("_mul_scalar", "_div_scalar", "_rminus_scalar"), ("1", "1.0")),
    **dict.fromkeys(("_plus_scalar", "_minus_scalar"), ("0", "0.0")),
}
# NumPy's copies of masks, by their id, since they take no attributes.
_NUMPY_COPIES: "weakref.WeakValueDictionary[int, npt.NDArray[Any]]" = weakref.WeakValueDictionary()
# The names and aliases that can give a mask from an array that is none.
SOURCES = frozenset(
    name for name in _core.operator_names() if _registry.operator(name).name in {*_MAKERS, "topk"}
)


def is_mask(array: Any) -> bool:
    mark = getattr(array, "_mask", None)
    return isinstance(mark, Mark) and mark.holds


def note_copy(array: "NDArray", values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """`values`, which NumPy got from `array`, remembered if that is a mask."""
    if array._mask and array._mask.holds:
        _NUMPY_COPIES[id(values)] = values
    return values


def is_numpy_mask(values: Any) -> bool:
    """Booleans, or a mask's copy or a view of that, unless other numbers were written to it."""
    if not isinstance(values, np.ndarray):
        return False
    if values.dtype.kind == "b":
        return True
    is_copy = id(values) in _NUMPY_COPIES or id(values.base) in _NUMPY_COPIES
    return is_copy and bool(values.min(initial=0) >= 0 and values.max(initial=0) <= 1)


def is_given_by(operator: str, inputs: list["NDArray"], settings: dict[str, str]) -> bool:
    if operator in _MAKERS:
        return True
    if operator == "topk":
        return settings.get("ret_typ") == "mask"
    if operator in _COMBINERS:
        return all(map(is_mask, inputs))
    is_neutral = settings.get("scalar") in _NEUTRAL.get(operator, ())
    return (is_neutral or operator in _MOVERS) and is_mask(inputs[0])


def note_write(target: "NDArray", value: Any, is_whole: bool) -> None:
    """A mask stays one under another's values, or where part of it is set to 0 or 1."""
    if is_mask(value):
        if is_whole and not is_mask(target):
            target._mask = Mark()
    elif target._mask and (is_whole or not isinstance(value, int | float) or value not in (0, 1)):
        target._mask.holds = False


def _fits(shape: tuple[int, ...], axes: tuple[int, ...]) -> bool:
    """Whether it is the shape of the first axes, or broadcasts to it as a column or a row does."""
    if math.prod(shape) == 1:
        return shape == axes[: len(shape)]
    padded = axes + (1,) * len(shape)
    return all(size in (1, axis) for size, axis in zip(shape, padded, strict=False))


def refuse_as_index(key: Any, axes: tuple[int, ...]) -> None:
    """Raises for a mask that fits the first of these axes. Any other may well mean ids 0 and 1."""
    is_numbers = isinstance(key, np.ndarray) and key.dtype.kind != "b"  # booleans are never ids
    if (is_mask(key) or (is_numbers and is_numpy_mask(key))) and _fits(key.shape, axes):
        raise InvalidIndexError(
            f"this index of shape {key.shape} is a comparison's result: MXNet reads it as the ids "
            "0 and 1, NumPy as a mask; use mx.nd.where(mask, x, y) to replace values, "
            "np.flatnonzero(mask) to select rows, or mask.astype('int64') for ids"
        )
