"""A pooled GPU storage manager with lazy sparse operators, under MXNet's names."""

from . import (
    _core,
    attribute,
    autograd,
    base,
    callback,
    context,
    initializer,
    io,
    kvstore,
    lr_scheduler,
    metric,
    mod,
    model,
    nd,
    operator,
    optimizer,
    plugins,
    random,
    search,
    storage,
    sym,
    test_utils,
)
from . import initializer as init
from . import kvstore as kv
from . import mod as module
from . import nd as ndarray
from . import sym as symbol
from ._errors import MXNetError, OutOfMemoryError
from .attribute import AttrScope
from .context import Context, cpu, cpu_pinned, current_context, gpu

__version__: str = _core.version

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "OutOfMemoryError",
    "attribute",
    "autograd",
    "base",
    "callback",
    "context",
    "cpu",
    "cpu_pinned",
    "current_context",
    "gpu",
    "init",
    "initializer",
    "io",
    "kv",
    "kvstore",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "nd",
    "ndarray",
    "operator",
    "optimizer",
    "plugins",
    "random",
    "search",
    "storage",
    "sym",
    "symbol",
    "test_utils",
]
