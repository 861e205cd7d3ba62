"""Operators, with MXNet's signatures. `name` has no effect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core, _custom
from .._checks import Integer, ShapeLike, dtype_code, integer
from .._errors import InvalidTypeError, InvalidValueError
from .._registry import settings_as_text
from ._array import NDArray, deliver, invoke, wrap
from ._operands import Operand, operand, operands


def Embedding(
    data: Operand,
    weight: Operand,
    input_dim: Integer,
    output_dim: Integer,
    dtype: Any = None,
    sparse_grad: bool = False,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """The rows of `weight` that the ids in `data` name, in the weight's dtype.

    A dense weight clips ids that are out of range. A row_sparse one raises, and gives zeros for
    the rows that it does not store.
    """
    dtype_code(dtype)
    if not (isinstance(data, NDArray) and isinstance(weight, NDArray)):
        data, weight = operands("Embedding", {"ids": data, "weight": weight})
    result = _core.embedding(
        data._handle,
        weight._handle,
        integer("Embedding: input_dim", input_dim),
        integer("Embedding: output_dim", output_dim),
        bool(sparse_grad),
    )
    return deliver(NDArray(result), out)


def linear_cross_entropy(
    data: Operand,
    weight: Operand,
    label: Operand,
    bias: "Operand | None" = None,
    ignore_label: int | None = None,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """For each row, minus its label's log-probability under softmax(data . weight^T + bias).

    Neither it nor its gradients hold the scores. A row whose label is `ignore_label` gives 0.
    """
    settings = settings_as_text({"no_bias": bias is None, "ignore_label": ignore_label})
    inputs = [data, weight, label, bias]
    losses: NDArray = invoke("linear_cross_entropy", inputs, settings, out, name)
    return losses


def take(
    a: Operand,
    indices: Operand,
    axis: Integer = 0,
    mode: str = "clip",
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """`a` with one axis replaced by the entries that `indices` name. Modes: clip, wrap, raise."""
    if not isinstance(a, NDArray):
        a, indices = operands("take", {"a": a, "indices": indices})
    return a.take(indices, axis, mode, out)


def reshape(
    data: Operand,
    shape: ShapeLike | None = None,
    reverse: bool = False,
    target_shape: ShapeLike | None = None,
    keep_highest: bool = False,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """As NDArray.reshape, but a new array and not a view."""
    if shape is None and target_shape is not None:
        settings = settings_as_text({"target_shape": target_shape, "keep_highest": keep_highest})
        result: NDArray = invoke("Reshape", [data], settings, out, name)
        return result
    data = operand("reshape", data)
    view = wrap(data._handle).reshape(shape=shape, reverse=reverse)
    return deliver(data._copied(view.astype(view.dtype)), out)


def cast(data: Operand, dtype: Any, out: NDArray | None = None, name: str | None = None) -> NDArray:
    """The values in another dtype."""
    return deliver(wrap(operand("cast", data)._handle).astype(dtype), out)


def cast_storage(
    data: Operand, stype: str, out: NDArray | None = None, name: str | None = None
) -> NDArray:
    """The values in another storage type: "default", "row_sparse" or "csr"."""
    return deliver(wrap(operand("cast_storage", data)._handle).tostype(stype), out)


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
    tensor = operand("moveaxis", tensor)
    try:  # the lengths of this empty array's axes tell them apart
        order = np.moveaxis(np.empty(range(tensor.ndim)), source, destination).shape
    except ValueError as error:
        raise InvalidValueError(f"moveaxis: {error}") from None
    return tensor.transpose(order)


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


Cast = cast
Reshape = reshape
