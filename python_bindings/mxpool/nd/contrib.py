"""Operators from MXNet's contrib namespace."""

from typing import Any

from .._checks import Integer
from .._errors import InvalidValueError
from .._registry import settings_as_text
from ._array import NDArray, deliver, wrap
from ._invoke import Operand, invoke, operand, operands
from ._python_operators import FUNCTIONS
from ._updates import group_adagrad_update

__all__ = ["SparseEmbedding", "allclose", "group_adagrad_update", "isfinite", "isinf", "isnan"]


def SparseEmbedding(
    data: Operand,
    weight: Operand,
    input_dim: Integer,
    output_dim: Integer,
    dtype: Any = None,
    deterministic: bool = False,
    out: NDArray | None = None,
    name: str | None = None,
    *,
    mode: str | None = None,
) -> NDArray:
    """The same as nd.Embedding with sparse_grad=True."""
    settings = {
        "input_dim": input_dim,
        "output_dim": output_dim,
        "dtype": dtype,
        "sparse_grad": True,
        "mode": mode,
    }
    rows: NDArray = invoke("Embedding", [data, weight], settings_as_text(settings), out, name)
    return rows


def isnan(data: Operand) -> NDArray:
    """Whether each value is NaN."""
    return wrap(FUNCTIONS["isnan"](operand("isnan", data)._handle, 0))


def isinf(data: Operand) -> NDArray:
    """Whether each value is infinite."""
    return wrap(FUNCTIONS["isinf"](operand("isinf", data)._handle, 0))


def isfinite(data: Operand) -> NDArray:
    """Whether each value is neither NaN nor infinite."""
    return wrap(FUNCTIONS["isfinite"](operand("isfinite", data)._handle, 0))


def allclose(
    a: Operand,
    b: Operand,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = True,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """One int32: 1 if |a - b| is at most atol + rtol * |b| everywhere, else 0."""
    a, b = operands("allclose", {"a": a, "b": b})
    if a.shape != b.shape:
        raise InvalidValueError(f"allclose: shapes {a.shape} and {b.shape} differ")
    a, b = (each.tostype("default").astype("float64") for each in (a, b))
    is_close = (a == b) | ((abs(a - b) <= abs(b) * rtol + atol) & isfinite(b))
    if equal_nan:
        is_close = is_close | (isnan(a) & isnan(b))
    return deliver(((~is_close).sum() == 0).astype("int32").reshape(()), out)
