"""Checkpoints: a graph in PREFIX-symbol.json, and its parameters in PREFIX-0000.params."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from . import _archives, _core, nd, storage, sym
from ._checks import integer
from ._errors import InvalidValueError, OutOfMemoryError
from ._transaction import save_together
from .context import cpu
from .nd import _files

__all__ = ["BatchEndParam", "load_checkpoint", "load_params", "save_checkpoint"]

_Path = str | os.PathLike[str]
_Params = dict[str, nd.NDArray]

# Shares of the host's budget: the most for one file that is read in unasked, and the most that may
# be in use afterwards, so that many small models leave room to work.
_SMALL_SHARE, _FULL_SHARE = 1 / 16, 1 / 2


class BatchEndParam(NamedTuple):
    """What a callback gets after a batch."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def _symbol_path(prefix: _Path) -> str:
    return f"{os.fspath(prefix)}-symbol.json"


def _params_path(prefix: _Path, epoch: int) -> str:
    return f"{os.fspath(prefix)}-{integer('epoch', epoch):04d}.params"


def _states_path(prefix: _Path, epoch: int) -> str:
    return f"{_params_path(prefix, epoch).removesuffix('.params')}.states"


def _is_small(path: _Path) -> bool:
    if not os.path.isfile(path):
        return False  # nd.load says what is wrong with it
    size, stats = os.path.getsize(path), storage.stats(cpu())
    return size <= stats.budget * _SMALL_SHARE and stats.in_use + size <= stats.budget * _FULL_SHARE


def _load(path: _Path, mmap: bool | None, wants: Callable[[str], bool], keeps: bool) -> Any:
    if mmap is None and _is_small(path):
        with contextlib.suppress(OutOfMemoryError):  # the machine may have less than the budget
            return _files.load_wanted(path, False, wants, keeps)
    return _files.load_wanted(path, mmap is None or bool(mmap), wants, keeps)


def _read_params(
    path: _Path,
    mmap: bool | None = True,
    epoch: int | None = None,
    wants: Callable[[str], bool] = lambda name: True,
    graph: sym.Symbol | None = None,
) -> tuple[_Params, _Params]:
    """A name without "arg:" or "aux:" counts as an argument's. `epoch` chooses in an archive.

    bfloat16 becomes float32, unless the `graph` names floats other than float32 itself.
    """
    keeps = graph is not None and _core.names_other_floats(graph._outputs)
    with _archives.Opener() as files:
        loaded = _load(files.params(path, epoch), mmap, wants, keeps)
    if loaded and not isinstance(loaded, dict):
        raise InvalidValueError(f"the arrays in '{path}' have no names, so they are no checkpoint")
    groups: dict[str, _Params] = {"arg": {}, "aux": {}}
    for key, array in (loaded or {}).items():
        kind, name = key.split(":", 1) if ":" in key else ("arg", key)
        groups.get(kind, {})[name] = array
    return groups["arg"], groups["aux"]


def _paths(prefix: _Path, epoch: int) -> tuple[_Path, _Path]:
    """Where the graph and the parameters are. An archive holds both."""
    apart = _symbol_path(prefix), _params_path(prefix, epoch)
    return (prefix, prefix) if _archives.is_archive(prefix) else apart


def _write_params(
    path: _Path, arg_params: Mapping[str, nd.NDArray], aux_params: Mapping[str, nd.NDArray] | None
) -> _core.AtomicFile:
    groups = {"arg": arg_params, "aux": aux_params or {}}
    return _files.write(
        path, {f"{kind}:{name}": array for kind in groups for name, array in groups[kind].items()}
    )


def _checkpoint_writers(
    prefix: _Path,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, nd.NDArray],
    aux_params: Mapping[str, nd.NDArray] | None,
    remove_amp_cast: bool,
) -> Iterator[Callable[[], _core.AtomicFile]]:
    yield lambda: _write_params(_params_path(prefix, epoch), arg_params, aux_params)
    if symbol is not None:
        yield lambda: symbol._write(_symbol_path(prefix), remove_amp_cast)


def load_params(prefix: _Path, epoch: int, mmap: bool | None = None) -> tuple[_Params, _Params]:
    """The arguments and the auxiliary states.

    `mmap` is as in nd.load. By default a file that is small beside the budget is read in, so that
    it may be overwritten, and a larger one is mapped.
    """
    return _read_params(_paths(prefix, epoch)[1], mmap, epoch)


def load_checkpoint(
    prefix: _Path, epoch: int, mmap: bool | None = None
) -> tuple[sym.Symbol, _Params, _Params]:
    """The graph, the arguments and the auxiliary states. `mmap` is as in load_params.

    `prefix` may also be the path of SageMaker's model.tar.gz.
    """
    graph, params = _paths(prefix, epoch)
    with _archives.Opener() as files:
        symbol = sym.load(files.graph(graph))
        return symbol, *_read_params(files.params(params, epoch), mmap, graph=symbol)


def save_checkpoint(
    prefix: _Path,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, nd.NDArray],
    aux_params: Mapping[str, nd.NDArray] | None,
    remove_amp_cast: bool = False,
) -> None:
    """Writes the graph and the parameters, in files that `load_checkpoint` and MXNet read.

    If that fails, an earlier checkpoint of the same name stays whole.
    """
    save_together(
        *_checkpoint_writers(prefix, epoch, symbol, arg_params, aux_params, remove_amp_cast)
    )
