"""Exact search in tables of vectors, dense or sparse, from mxpool, NumPy, SciPy or PyTorch."""

from ._evaluation import evaluate
from ._index import Index
from ._scan import topk, within

__all__ = ["Index", "evaluate", "topk", "within"]
