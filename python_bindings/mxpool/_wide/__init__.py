"""PyTorch's wide tensors as the engine's expressions. See docs/internals/architecture.md.

`_adapters/torch.py` imports this when a result may first be wide.
"""

from . import composites, indexing, lines, pointwise, products, reductions  # noqa: F401
from .dispatch import dispatch, spread
from .tensor import explain, is_lazy

__all__ = ["dispatch", "explain", "is_lazy", "spread"]
