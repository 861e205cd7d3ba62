"""Arrays that cross between MXNet and mxpool, without a copy where that is safe."""

import ctypes
import math
import sys
from typing import Any

import numpy as np

from .. import _core
from .._errors import InvalidTypeError, InvalidValueError
from ..context import Context
from ..nd._array import NDArray, handle_of
from ..nd._creation import array as copy_of
from ..nd._sparse_arrays import CSRNDArray, RowSparseNDArray

_MXNET_MOST_ELEMENTS = 2**31 - 2


def _cannot_be_shared(a: Any) -> bool:
    """MXNet's DLPack has no bools, scalars or empty arrays."""
    return bool(a.dtype == np.bool_ or 0 in a.shape or not a.shape)


def _is_to_be_copied(a: Any, copy: bool | None) -> bool:
    """oneDNN rearranges a layer's weight in place, merely on reading it, and any float32 array on
    the host can be reshaped into one."""
    return bool(a.dtype == np.float32 and a.context.device_type != "gpu") if copy is None else copy


def _borrow(a: Any) -> _core.Array:
    """Shares an MXNet array's memory. For a row_sparse array, that is its stored rows."""
    import mxnet

    # Asking for the address turns oneDNN's blocked layouts into the plain one.
    address = ctypes.c_void_p()
    if a.stype == "default":
        mxnet.base.check_call(mxnet.base._LIB.MXNDArrayGetData(a.handle, ctypes.byref(address)))
    return _core.borrow(mxnet.nd.to_dlpack_for_read(a))


def wrap(a: Any, copy: bool | None = None) -> NDArray:
    """An MXNet array, dense or row_sparse, as an mxpool array, after MXNet's pending writes.

    A row_sparse array, and a float32 one on the host, is copied unless `copy=False`, since a write
    of MXNet's can move the first, and a layer can rearrange the second. Others are shared unless
    `copy=True`.
    """
    mxnet = sys.modules.get("mxnet")
    if mxnet is None or not isinstance(a, mxnet.nd.NDArray):
        raise InvalidTypeError(f"wrap takes an MXNet NDArray, not {type(a)}")
    if a.stype == "csr":
        raise InvalidTypeError("wrap takes dense and row_sparse arrays, not csr; use tostype")
    a.wait_to_read()
    ctx = Context("gpu" if a.context.device_type == "gpu" else "cpu", a.context.device_id)
    if a.stype == "row_sparse":
        rows = a.indices.asnumpy()
        values = _borrow(a) if rows.size else copy_of(a.data.asnumpy(), ctx, a.dtype)._handle
        sparse = RowSparseNDArray(_core.share_row_sparse(a.shape, values, _core.borrow(rows)))
        return sparse if copy is False else sparse.copy()
    if _cannot_be_shared(a):
        return copy_of(a.asnumpy(), ctx, a.dtype)
    dense = NDArray(_borrow(a))
    return dense.copy() if _is_to_be_copied(a, copy) else dense


def unwrap(a: NDArray, copy: bool | None = None) -> Any:
    """An mxpool array as an MXNet array. `copy` is as in `wrap`, but a sparse array is copied."""
    import mxnet

    handle = handle_of("the argument of unwrap", a)
    if math.prod(a.shape) > _MXNET_MOST_ELEMENTS:
        raise InvalidValueError(
            f"MXNet's arrays end at 2^31 elements, and this has shape {a.shape}; unwrap a slice"
        )
    ctx = mxnet.Context(a.context.device_type, a.context.device_id)
    if isinstance(a, CSRNDArray):
        triple = a.data.asnumpy(), a.indices.asnumpy(), a.indptr.asnumpy()
        return mxnet.nd.sparse.csr_matrix(triple, a.shape, ctx, a.dtype)
    if isinstance(a, RowSparseNDArray):
        if len(a.indices) == 0:
            return mxnet.nd.sparse.zeros("row_sparse", a.shape, ctx, a.dtype)
        parts = unwrap(a.data, False), unwrap(a.indices, False)
        return mxnet.nd.sparse.row_sparse_array(parts, a.shape, ctx, a.dtype)
    if _cannot_be_shared(a):
        with mxnet.util.np_shape(True):
            return mxnet.nd.array(a.asnumpy(), ctx, a.dtype)
    return mxnet.nd.from_dlpack(
        _core.export_for_mxnet(a.copy()._handle if _is_to_be_copied(a, copy) else handle)
    )
