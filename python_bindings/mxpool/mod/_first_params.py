"""Parameters for training to start from: initialised, given, or given and grown by more rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _core, nd
from .._checks import STYPES
from .._dtypes import is_float
from .._errors import InvalidTypeError, InvalidValueError
from ..context import Context
from ..initializer import InitDesc
from ..io import DataDesc
from ..nd._array import NDArray, handle_of
from ..sym import Symbol
from ..sym._inference import dtypes_of, is_complete


def _shapes(
    symbol: Symbol, names: Sequence[str], bound: Sequence[DataDesc], given: Mapping[str, NDArray]
) -> dict[str, tuple[int, ...]]:
    """Infers shapes, from a given array only where the graph cannot tell, as it may lack rows."""
    known = {desc.name: desc.shape for desc in bound}
    shapes, _ = _core.infer_shapes(symbol._outputs, known, False)
    known |= {name: given[name].shape for name in given if not is_complete(shapes.get(name))}
    shapes, _ = _core.infer_shapes(symbol._outputs, known, False)
    if unknown := [name for name in names if not is_complete(shapes[name])]:
        raise InvalidValueError(
            f"cannot infer the shapes of {', '.join(unknown)}; give each to its sym.var, "
            "or name it in data_names or label_names"
        )
    return {name: tuple(shapes[name] or ()) for name in names}


def _lacks_rows(array: NDArray, shape: tuple[int, ...]) -> bool:
    return array.ndim == len(shape) and array.shape[1:] == shape[1:] and array.shape < shape


def _with_old_rows(fresh: NDArray, old: NDArray) -> NDArray:
    rows = old.shape[0]
    if fresh.stype == "default":
        fresh[:rows] = old.tostype("default") if old.stype != "default" else old
        return fresh
    old = old.tostype("row_sparse").astype(fresh.dtype, copy=False).as_in_context(fresh.context)
    parts: list[Any] = [old, fresh]
    old_ids, ids = (part.indices.asnumpy() for part in parts)
    first = int(np.searchsorted(ids, rows))
    values = nd.concat(parts[0].data, parts[1].data[first:], dim=0)
    return nd.sparse.row_sparse_array(
        (values, np.concatenate([old_ids, ids[first:]])), fresh.shape, fresh.context, fresh.dtype
    )


def first_params(
    symbol: Symbol,
    fed: Collection[str],
    bound: Sequence[DataDesc],
    ctx: Context,
    initializer: Any,
    given: Mapping[str, NDArray],
) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """The arguments and the auxiliary states, initialised in the order of their names."""
    if not callable(initializer):
        raise InvalidTypeError(f"initializer must be such as mx.init.Xavier(), not {initializer!r}")
    usages, read = _core.usages(symbol._outputs, {}), _core.variables_read(symbol._outputs)
    arguments, states = (
        sorted({n for n in names if n not in fed and (n in read or usages[n].is_parameter)})
        for names in (symbol.list_arguments(), symbol.list_auxiliary_states())
    )
    given = {name: given[name] for name in arguments + states if name in given}
    for name, array in given.items():
        handle_of(f"the parameter '{name}'", array)
    shapes = _shapes(symbol, arguments + states, bound, given)
    floats = {desc.name: desc.dtype for desc in bound if is_float(desc.dtype)}
    dtypes, _ = dtypes_of(symbol, (), floats, True)
    attributes = symbol.attr_dict()

    def made(name: str) -> NDArray:
        old = given.get(name)
        if old is not None and not _lacks_rows(old, shapes[name]):
            return old
        stype = STYPES[usages[name].stype or 0] if old is None else old.stype
        fresh = nd.zeros(shapes[name], ctx, dtypes[name], stype)
        initializer(InitDesc(name, attributes.get(name)), fresh)
        return fresh if old is None else _with_old_rows(fresh, old)

    return {name: made(name) for name in arguments}, {name: made(name) for name in states}
