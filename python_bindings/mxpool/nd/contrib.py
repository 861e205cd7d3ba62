"""Operators from MXNet's contrib namespace."""

from typing import Any

from .._checks import Integer
from ._array import NDArray
from ._operands import Operand
from ._operators import Embedding as _Embedding
from ._updates import group_adagrad_update

__all__ = ["SparseEmbedding", "group_adagrad_update"]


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
