"""Checkpoints: a graph in PREFIX-symbol.json, and its parameters in PREFIX-0000.params."""

import os
from collections.abc import Mapping

from . import nd, sym
from ._checks import integer
from ._errors import InvalidValueError

__all__ = ["load_checkpoint", "load_params", "save_checkpoint"]

_Path = str | os.PathLike[str]
_Params = dict[str, nd.NDArray]


def _symbol_path(prefix: _Path) -> str:
    return f"{os.fspath(prefix)}-symbol.json"


def _params_path(prefix: _Path, epoch: int) -> str:
    return f"{os.fspath(prefix)}-{integer('epoch', epoch):04d}.params"


def _read_params(path: _Path) -> tuple[_Params, _Params]:
    """A name without "arg:" or "aux:" counts as an argument's."""
    loaded = nd.load(path)
    if loaded and not isinstance(loaded, dict):
        raise InvalidValueError(f"the arrays in '{path}' have no names, so they are no checkpoint")
    groups: dict[str, _Params] = {"arg": {}, "aux": {}}
    for key, array in dict(loaded or {}).items():  # type: ignore[arg-type]
        kind, name = key.split(":", 1) if ":" in key else ("arg", key)
        groups.get(kind, {})[name] = array
    return groups["arg"], groups["aux"]


def _write_params(
    path: _Path, arg_params: Mapping[str, nd.NDArray], aux_params: Mapping[str, nd.NDArray] | None
) -> None:
    groups = {"arg": arg_params, "aux": aux_params or {}}
    nd.save(
        path, {f"{kind}:{name}": array for kind in groups for name, array in groups[kind].items()}
    )


def load_params(prefix: _Path, epoch: int) -> tuple[_Params, _Params]:
    """The arguments and the auxiliary states. Large ones stay in the file."""
    return _read_params(_params_path(prefix, epoch))


def load_checkpoint(prefix: _Path, epoch: int) -> tuple[sym.Symbol, _Params, _Params]:
    """The graph, the arguments and the auxiliary states."""
    return sym.load(_symbol_path(prefix)), *load_params(prefix, epoch)


def save_checkpoint(
    prefix: _Path,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, nd.NDArray],
    aux_params: Mapping[str, nd.NDArray] | None,
) -> None:
    # The large file goes first: if the disk is full, the old pair is still a pair.
    _write_params(_params_path(prefix, epoch), arg_params, aux_params)
    if symbol is not None:
        symbol.save(_symbol_path(prefix))
