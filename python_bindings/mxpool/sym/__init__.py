"""Graphs, and the operators that build them."""

import types as _types
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any
from typing import cast as _cast

from .. import _arithmetic, _core, _custom, _registry
from . import _symbol
from ._creation import arange, full, ones, zeros
from ._symbol import Group, Symbol, load, load_json, var

Variable = var

_generated = _registry.functions(_symbol.compose, __name__)
_loss = _generated["linear_cross_entropy"]


def _linear_cross_entropy(
    data: Symbol,
    weight: Symbol | None = None,
    label: Symbol | None = None,
    bias: Symbol | None = None,
    ignore_label: int | None = None,
    **kwargs: _Any,
) -> Symbol:
    """As nd.linear_cross_entropy. Without `bias` it has none."""
    kwargs.setdefault("no_bias", bias is None)
    losses: Symbol = _loss(data, weight, label, bias, ignore_label=ignore_label, **kwargs)
    return losses


def _custom_node(*data: Symbol, name: str | None = None, **kwargs: _Any) -> Symbol:
    """As nd.Custom. An input that is left out becomes a variable."""
    named = _custom.take_named_inputs(kwargs)
    settings = _registry.settings_as_text((kwargs.pop("attr", None) or {}) | kwargs)
    name = _symbol.next_name("Custom") if name is None else name
    inputs = [
        var(f"{name}_{key}") if given is None else given
        for key, given in _custom.arranged(settings, data, named).items()
    ]
    return _symbol.compose("Custom", inputs, settings, None, name)


linear_cross_entropy, Custom = _linear_cross_entropy, _custom_node
_generated |= {"linear_cross_entropy": linear_cross_entropy, "Custom": Custom}
_internal = _types.SimpleNamespace(**_generated)
_contrib = _types.SimpleNamespace(SparseEmbedding=_generated["_contrib_SparseEmbedding"])
_sparse = _types.SimpleNamespace(
    retain=_generated["_sparse_retain"],
    **{_name: _generated[_name] for _name in _core.sparse_functions},
)
contrib, sparse = _cast("_stubs.Contrib", _contrib), _cast("_stubs.Sparse", _sparse)
_elementwise = _arithmetic.functions(__name__)
_generated |= {_name: _elementwise[_name] for _name in ("maximum", "minimum", "power")}
_generated["pow"] = _generated["power"]
_added = sorted(_name for _name in _generated if not _name.startswith("_") and _name != "rank")
globals().update({_name: _generated[_name] for _name in _added})
for _name, _method in _registry.methods(__name__, _generated, _symbol.compose_reshaping).items():
    setattr(Symbol, _name, _method)
Symbol.reshape = _generated["reshape"]  # type: ignore[method-assign]

__all__ = ["Group", "Symbol", "Variable", "contrib", "load", "load_json", "sparse", "var"]
__all__ += ["arange", "full", "ones", "zeros"]
__all__ += _added

if _TYPE_CHECKING:
    from . import _stubs
    from ._stubs import *  # noqa: F403
