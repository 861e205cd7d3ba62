"""Arrays and their operators."""

import types as _types
from typing import TYPE_CHECKING as _TYPE_CHECKING

from .. import _arithmetic, _core, _registry
from . import _invoke, _pickling, contrib, random, sparse
from ._array import NDArray
from ._creation import arange, array, empty, eye, full, linspace, ones, zeros
from ._files import load, load_frombuffer, save
from ._interop import from_dlpack, from_numpy, to_dlpack_for_read, to_dlpack_for_write
from ._operators import Custom, concatenate, linear_cross_entropy, moveaxis, waitall
from ._ordering import rank, topk
from ._updates import adam_update, ftrl_update, sgd_mom_update, sgd_update
from .random import _random_normal as random_normal
from .random import _random_uniform as random_uniform

normal, uniform = random_normal, random_uniform

__all__ = [
    "Custom",
    "NDArray",
    "adam_update",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "empty",
    "eye",
    "from_dlpack",
    "from_numpy",
    "ftrl_update",
    "full",
    "linear_cross_entropy",
    "linspace",
    "load",
    "load_frombuffer",
    "moveaxis",
    "normal",
    "ones",
    "random",
    "random_normal",
    "random_uniform",
    "rank",
    "save",
    "sgd_mom_update",
    "sgd_update",
    "sparse",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "topk",
    "uniform",
    "waitall",
    "zeros",
]

_generated = _registry.functions(_invoke.invoke, __name__)
_generated |= _arithmetic.functions(__name__, _invoke.operands)
_internal = _types.SimpleNamespace(**_generated)
_added = sorted(_name for _name in _generated if not _name.startswith("_") and _name not in __all__)
globals().update({_name: _generated[_name] for _name in _added})
__all__ += _added
for _name, _method in _registry.methods(__name__, globals(), _invoke.invoke_reshaping).items():
    setattr(NDArray, _name, _method)
NDArray.__reduce__ = _pickling.reduce  # type: ignore[assignment, method-assign]
for _name in (*_core.sparse_functions, "add", "divide", "multiply", "subtract"):
    setattr(sparse, _name, _generated[_name])
    sparse.__all__.append(_name)

if _TYPE_CHECKING:
    from ._stubs import *  # noqa: F403
