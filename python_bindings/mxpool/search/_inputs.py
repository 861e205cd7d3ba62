"""Arguments of a search, as the core takes them. Dense arrays are not copied."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import _core
from .._checks import choice, integer
from .._dtypes import FLOAT32, dtype_code
from .._errors import InvalidTypeError, InvalidValueError
from ..context import cpu
from ..nd import NDArray, _csr, _foreign, _lists, _sources
from ..nd._array import wrap

Floats: TypeAlias = npt.NDArray[np.floating[Any]]
Ids: TypeAlias = _lists.Ids
Request: TypeAlias = tuple[_core.Array | None, _core.Array | None, int]

# As the core numbers them.
METRICS = ("dot", "cosine", "l2")


def metric_number(name: str) -> int:
    return choice("metric", name, METRICS)


def _sparse(source: Any, metric: int) -> _core.Array:
    """SciPy's or PyTorch's. The dot product has no use for more than float32."""
    if source.ndim not in (1, 2):
        raise InvalidValueError(f"sparse vectors cannot have the shape {tuple(source.shape)}")
    shape, key = (1, *source.shape)[-2:], cpu()._key

    def code(values: Any) -> int:
        return FLOAT32 if METRICS[metric] == "dot" else _sources.own_dtype(values)

    if _csr.is_scipy(source):
        csr = source if source.ndim == 2 else source.reshape(shape)
        return _csr.from_scipy(csr, key, code(_sources.as_numbers(np.empty(0, source.dtype))))
    if str(source.layout) == "torch.sparse_csr":
        parts = source.detach().values(), source.col_indices(), source.crow_indices()
        data, columns, starts = map(_sources.as_numbers, parts)
        return _csr.from_parts(data, columns, starts, shape, key, code(data))
    entries = source.detach().to_sparse_coo().coalesce()
    if entries.dense_dim() > 0:
        entries = entries.to_dense().to_sparse_coo()
    data, places = _sources.as_numbers(entries.values()), _sources.as_numbers(entries.indices())
    rows = places[0] if source.ndim == 2 else np.zeros_like(places[0])
    return _csr.from_coordinates(data, rows, places[-1], shape, key, code(data))


def _dense(source: Any) -> _core.Array:
    if isinstance(source, NDArray):
        return source._handle
    if isinstance(source, np.ndarray) and _sources.can_borrow(source):
        return _sources.borrow(source)
    if hasattr(source, "topk") and not hasattr(source, "shape"):
        raise InvalidTypeError("this takes an array, not an Index; give the index's table")
    if (found := _foreign.float_matrix(source) or _foreign.beyond_numpy(source)) is not None:
        return found
    values = _sources.as_numbers(source)
    return _sources.borrowed(values, _sources.own_dtype(values))


def vectors(source: Any, metric: int, may_be_one: bool = True) -> _core.Array:
    """If it `may_be_one`, one vector counts as one row."""
    if _csr.is_scipy(source) or (_sources.is_tensor(source) and "sparse" in str(source.layout)):
        return _sparse(source, metric)
    array = _dense(source)
    return array.view((1, *array.shape)) if may_be_one and len(array.shape) == 1 else array


def count_of(array: _core.Array) -> int:
    """Of its rows. The core refuses any but a matrix."""
    return array.shape[0] if array.shape else 0


def bias_of(source: Any, count: int) -> _core.Array | None:
    if source is None:
        return None
    if isinstance(source, str):
        raise InvalidTypeError(
            f"bias must be numbers, not text; for a metric, write metric={source!r}"
        )
    array = _dense(source)
    if array.shape == ():
        return wrap(array).detach().reshape(1).broadcast_to((count,))._handle
    return array.view((count,)) if array.shape == (count, 1) else array


def thresholds_of(source: Any) -> _core.Array:
    if source is None or isinstance(source, str | bool):
        raise InvalidTypeError(f"the threshold must be a number or an array, not {source!r}")
    return _dense(source)


def ids_of(source: Any) -> _core.Array:
    return _core.borrow(np.ascontiguousarray(_csr.whole_numbers("id", source)))


def k_of(k: Any) -> int:
    if (whole := integer("k", k)) < 1:
        raise InvalidValueError(f"k is {whole}, but must be at least 1")
    return whole


def request(queries: _core.Array, items: int, exclude: Any, include: Any, dtype: Any) -> Request:
    shape = count_of(queries), items
    excluded, included = (
        _lists.column_lists(what, given, shape, cpu())
        for what, given in (("exclude", exclude), ("include", include))
    )
    return (
        None if excluded is None else excluded._handle,
        None if included is None else included._handle,
        dtype_code(dtype),
    )


def on_host(best: tuple[_core.Array, _core.Array]) -> tuple[Floats, Ids]:
    return NDArray(best[0]).asnumpy(), NDArray(best[1]).asnumpy()
