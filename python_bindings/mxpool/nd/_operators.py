"""Operators, with MXNet's signatures. `name` has no effect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core, _custom
from .._checks import Integer, ShapeLike, integer
from .._errors import InvalidTypeError, InvalidValueError
from .._registry import settings_as_text
from ._array import NDArray
from ._invoke import Operand, invoke, operand


def linear_cross_entropy(
    data: Operand,
    weight: Operand,
    label: Operand,
    bias: "Operand | None" = None,
    ignore_label: int | None = None,
    out: NDArray | None = None,
    name: str | None = None,
    *,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
) -> NDArray:
    """For each row, minus its label's log-probability under softmax(data . weight^T + bias).

    Neither it nor its gradients hold the scores. A row whose label is `ignore_label` gives 0.
    `label_smoothing` is the share of each target that is spread over all classes. With `softcap=c`,
    a score s becomes c * tanh(s / c).
    """
    options = {"label_smoothing": label_smoothing, "softcap": softcap}
    settings = settings_as_text({"no_bias": bias is None, "ignore_label": ignore_label, **options})
    inputs = [data, weight, label, bias]
    losses: NDArray = invoke("linear_cross_entropy", inputs, settings, out, name)
    return losses


def concatenate(arrays: Sequence[Operand], axis: Integer = 0, always_copy: bool = True) -> NDArray:
    """`concat` of a list. Without `always_copy`, a single array is returned as it is."""
    if not isinstance(arrays, list | tuple):
        raise InvalidTypeError(f"concatenate takes a list of arrays, not {type(arrays).__name__}")
    if not always_copy and len(arrays) == 1 and isinstance(arrays[0], NDArray):
        return arrays[0]
    joined: NDArray = invoke(
        "Concat", list(arrays), {"dim": str(integer("axis", axis))}, None, None
    )
    return joined


def moveaxis(tensor: Operand, source: ShapeLike, destination: ShapeLike) -> NDArray:
    """The values with some axes moved to other places, and the rest in their old order."""
    try:
        return np.moveaxis(operand("moveaxis", tensor), source, destination)  # type: ignore[type-var]
    except ValueError as error:
        raise InvalidValueError(f"moveaxis: {error}") from None


def Custom(*data: Operand, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
    """Runs the operator that mx.operator registered as `op_type`. Inputs may go by name."""
    named = _custom.take_named_inputs(kwargs)
    settings = settings_as_text(kwargs)
    inputs = _custom.arranged(settings, data, named)
    # One by one, since only the operator knows which of its inputs share a dtype.
    arrays = [operand(settings["op_type"], array, key) for key, array in inputs.items()]
    return invoke("Custom", arrays, settings, out, name)


def waitall() -> None:
    """Waits for the work queued on every device. Computes nothing that is lazy."""
    _core.wait_all()
