"""Operators from MXNet's contrib namespace."""

from typing import Any

from .._checks import Integer
from .._errors import InvalidValueError
from ._array import NDArray, deliver
from ._operands import Operand, operand, operands
from ._operators import Embedding as _Embedding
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
) -> NDArray:
    """The same as nd.Embedding with sparse_grad=True."""
    return _Embedding(data, weight, input_dim, output_dim, dtype, True, out)


def isnan(data: Operand) -> NDArray:
    """1 where a value is NaN, else 0."""
    data = operand("isnan", data)
    return data != data


def isinf(data: Operand) -> NDArray:
    """1 where a value is infinite, else 0."""
    data = operand("isinf", data)
    return isnan(data - data) & (data == data)


def isfinite(data: Operand) -> NDArray:
    """1 where a value is neither NaN nor infinite, else 0."""
    data = operand("isfinite", data)
    return data - data == 0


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
    return deliver(((1 - is_close).sum() == 0).astype("int32").reshape(()), out)
