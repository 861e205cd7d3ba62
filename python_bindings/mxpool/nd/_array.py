"""The array class. Its logic is the core's; this adds Python's and MXNet's conventions."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

import numpy as np

from .. import _core
from .._arithmetic import Arithmetic
from .._checks import STYPES, choice, shape_tuple
from .._dtypes import BOOL, INT64, ROWS, dtype_code
from .._errors import InvalidTypeError, InvalidValueError
from .._transaction import writing
from .._warnings import warn
from ..context import Context, _key_of
from . import _dask, _indexing, _numpy_protocol, _sources
from ._python_operators import FUNCTIONS, require_lossless
from ._readable import Readable

if TYPE_CHECKING:
    from ._sparse_arrays import CSRNDArray, RowSparseNDArray
    from ._stubs import Methods
else:
    Methods = Arithmetic  # the package adds the registry's operators on import

_Self = TypeVar("_Self", bound="NDArray")
_Method = Callable[["NDArray", Any], "NDArray"]

GRAD_REQS = ("null", "write", "add")
# By the core's code for the storage type. Each class enters itself.
_BY_STYPE: dict[int, type["NDArray"]] = {}


def _in_place(name: str) -> _Method:
    function = FUNCTIONS[name]

    def update(self: "NDArray", other: Any) -> Any:
        if isinstance(other, NDArray):
            return self._take(function(self._handle, other._handle))
        given = _sources.as_numbers(other) if hasattr(other, "__array__") else other
        result = self._combine(name, given, False)
        return result if result is NotImplemented else self._take(result._handle)

    return update


def _methods(name: str) -> tuple[_Method, _Method, _Method]:
    """An operator, its reflection and its update."""
    return (
        lambda self, other: self._combine(name, other, False),
        lambda self, other: self._combine(name, other, True),
        _in_place(name),
    )


class NDArray(Readable, Methods):
    """An array on a device. It holds values, or an expression that computes any part of them."""

    __slots__ = ()
    __module__ = "mxpool.nd"

    def __init_subclass__(cls, stype: str | None = None) -> None:
        if stype is not None:
            _BY_STYPE[STYPES.index(stype)] = cls

    def __iter__(self) -> Iterator["NDArray"]:
        return (self[row] for row in range(len(self)))

    def _combine(self, name: str, other: Any, reflected: bool) -> Any:
        own = self._handle
        given = (
            other._handle if isinstance(other, NDArray) else _sources.operand(other, own.context)
        )
        if given is None:
            # Python would call a list unequal.
            if isinstance(other, list | tuple) and not reflected:
                raise InvalidTypeError(f"{name} takes no {type(other).__name__}; use mx.nd.array")
            return NotImplemented
        return wrap(FUNCTIONS[name](given, own) if reflected else FUNCTIONS[name](own, given))

    def _take(self, result: _core.Array) -> "NDArray":
        own = self._handle
        if result.dtype != own.dtype:
            require_lossless(result, own)
        with writing(self):
            own.overwrite(result)
        return self

    __iadd__, __isub__, __imul__ = map(_in_place, ("add", "subtract", "multiply"))
    __itruediv__, __imod__ = map(_in_place, ("divide", "modulo"))
    __matmul__, __rmatmul__, __imatmul__ = _methods("matmul")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _methods("floor_divide")
    __and__, __rand__, __iand__ = _methods("bitwise_and")
    __or__, __ror__, __ior__ = _methods("bitwise_or")
    __xor__, __rxor__, __ixor__ = _methods("bitwise_xor")

    def __neg__(self) -> "NDArray":
        return wrap(FUNCTIONS["negative"](self._handle, 0))

    def __abs__(self) -> "NDArray":
        return wrap(FUNCTIONS["abs"](self._handle, 0))

    def __invert__(self) -> "NDArray":
        return wrap(FUNCTIONS["invert"](self._handle))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        out = kwargs.get("out", [None])[0]
        is_plain = method == "__call__" and len(kwargs) == isinstance(out, NDArray)
        result = (
            _numpy_protocol.ufunc_result(ufunc, inputs, self._handle.context) if is_plain else None
        )
        if result is None:
            return _numpy_protocol.ufunc_on_copies(ufunc, method, inputs, kwargs)
        return wrap(result) if out is None else out._take(result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = _numpy_protocol.call(function, args, kwargs, self._handle.context)
        return wrap(result) if isinstance(result, _core.Array) else result

    @property
    def T(self) -> "NDArray":
        """The axes in reverse order."""
        return NDArray(_core.transpose(self._handle, ())) if self.ndim > 1 else self

    def __getitem__(self, key: Any) -> "NDArray":
        if is_everything(key):
            return self
        key = _indexing.on_host(key) if isinstance(key, NDArray) else key
        if (part := self._handle.select_plainly(key)) is not None:
            return NDArray(part)
        source, choices, shape = _indexing.select(self._handle, key)
        return NDArray(source.select(choices, shape))

    def __setitem__(self, key: Any, value: Any) -> None:
        own = self._handle
        is_whole = _sources.needs_blocks(value) and is_everything(key) and value.shape == self.shape
        # A value may be a view of memory that is shared, and must then be copied first.
        with writing(self, key):
            if is_whole and not own.is_external and not self.is_lazy:
                try:
                    _sources.fill(own, value)
                except KeyboardInterrupt:  # must not leave it half written
                    _sources.fill(own, value)
                    raise
                return
            values = handle_or_values(value, own.dtype)
            index = _indexing.on_host(key) if isinstance(key, NDArray) else key
            if own.assign_plainly(index, values):
                return
            if not values.shape and (mask := _indexing.as_mask(key)) is not None:
                # One number under a mask needs no list of places.
                _indexing.check_mask(mask.shape, own.shape)
                shape = mask.shape + (1,) * (self.ndim - mask.ndim)
                is_set = _core.reshape(handle_or_values(mask, BOOL), shape)
                index, values = ..., _core.where(is_set, values.astype(own.dtype), own)
            source, choices, shape = _indexing.select(own, ... if is_everything(index) else index)
            source.assign(choices, shape, values)

    def any(self, axis: Any = None, keepdims: bool = False) -> "NDArray":
        """Whether any value is not 0, as in NumPy."""
        return cast(NDArray, np.any(self, axis, keepdims=keepdims))

    def all(self, axis: Any = None, keepdims: bool = False) -> "NDArray":
        """Whether no value is 0, as in NumPy."""
        return cast(NDArray, np.all(self, axis, keepdims=keepdims))

    def reshape(self, *dims: Any, shape: Any = None, reverse: bool = False) -> "NDArray":
        """A view in another shape, which may use MXNet's codes 0, -1, -2, -3 and -4."""
        if bool(dims) == (shape is not None):
            raise InvalidTypeError("reshape takes one shape")
        codes = shape_tuple(shape if not dims else dims[0] if len(dims) == 1 else dims)
        return NDArray(self._handle.reshape(codes, bool(reverse)))

    def astype(self: _Self, dtype: Any, copy: bool = True) -> _Self:
        """The values in another dtype. Without `copy`, this array if it has that dtype."""
        code = dtype_code(dtype)
        if not copy and code == self._handle.dtype:
            return self
        return type(self)(self._handle.astype(code))

    @overload
    def tostype(self, stype: Literal["row_sparse"]) -> "RowSparseNDArray": ...
    @overload
    def tostype(self, stype: Literal["csr"]) -> "CSRNDArray": ...
    @overload
    def tostype(self, stype: str) -> "NDArray": ...
    def tostype(self, stype: str) -> "NDArray":
        """The values in another storage type: "default", "row_sparse" or "csr"."""
        return wrap(self._handle.tostype(choice("stype", stype, STYPES)))

    def materialize(self: _Self) -> _Self:
        """A stored array with these values. Writing to either leaves the other as it is."""
        return type(self)(self._handle.materialize())

    def _copy_on(self: _Self, context: tuple[int, int]) -> _Self:
        return type(self)(self._handle.copy_to(context, self._handle.dtype))

    def copy(self: _Self) -> _Self:
        """A stored copy on the same device."""
        return self._copy_on(self._handle.context)

    def __copy__(self: _Self) -> _Self:
        return self.copy()

    def __deepcopy__(self: _Self, memo: object) -> _Self:
        return self.copy()

    @overload
    def copyto(self: _Self, other: Context) -> _Self: ...
    @overload
    def copyto(self, other: "NDArray") -> "NDArray | bool": ...
    def copyto(self, other: "Context | NDArray") -> "NDArray | bool":
        """Copies to a new array on a context, or into an array of the same shape."""
        if isinstance(other, Context):
            return self._copy_on(other._key)
        if not isinstance(other, NDArray):
            raise InvalidTypeError(
                f"copyto takes a context or an array, not {type(other).__name__}"
            )
        if other is self:
            warn("an array was copied onto itself")
            return False
        return deliver(self, other)

    def as_in_context(self: _Self, context: Context) -> _Self:
        """This array if it is on `context` already, and else a stored copy there."""
        key = _key_of(context)
        if key == self._handle.context:
            return self
        return self._copy_on(key)

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Makes this array a variable, whose `grad` each backward pass writes or adds to.

        By default the gradient is dense unless this array is row_sparse. It takes no memory yet.
        """
        request, handle = choice("grad_req", grad_req, GRAD_REQS), self._handle
        kind = stype or ("row_sparse" if self.stype == "row_sparse" else "default")
        grad = no_gradient(handle, kind)
        mark_variable(handle, grad if request else None, grad_req == "add")

    @property
    def grad(self) -> "NDArray | Any":  # Any for None, which callers then need not rule out
        """The gradient that backward passes fill, or None before `attach_grad`."""
        handle = _core.grad_of(self._handle)
        return None if handle is None else wrap(handle)

    def detach(self: _Self) -> _Self:
        """The same array, through which no gradient flows."""
        return type(self)(_core.detached(self._handle))

    def backward(
        self, out_grad: "NDArray | None" = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Sends a gradient, of ones by default, back to the variables. See autograd.backward."""
        given = None if out_grad is None else handle_of("out_grad", out_grad)
        _core.backward([self._handle], [given], bool(retain_graph), [])

    def to_dask(self, chunks: Any = "auto") -> Any:
        """These values as a dask.array. Each worker computes its blocks inside its own budget."""
        return _dask.to_dask(NDArray(self._handle.tostype(0)), chunks)


_BY_STYPE[STYPES.index("default")] = NDArray


def wrap(handle: _core.Array) -> NDArray:
    return _BY_STYPE[handle.stype](handle)


def is_everything(key: Any) -> bool:
    if isinstance(key, slice):
        return key.start is None and key.stop is None and key.step is None
    return isinstance(key, tuple) and not key


def handle_of(what: str, array: Any) -> _core.Array:
    if not isinstance(array, NDArray):
        raise InvalidTypeError(
            f"{what} must be an NDArray, not {type(array).__name__}; use mx.nd.array"
        )
    return array._handle


def no_gradient(of: _core.Array, stype: str) -> _core.Array:
    return unstored_zeros(of.shape, of.context, of.dtype, stype)


def unstored_zeros(
    shape: tuple[int, ...], context: tuple[int, int], dtype: int, stype: str
) -> _core.Array:
    if choice("stype", stype, STYPES) == 0:
        return _core.full(shape, 0, dtype, context)
    ids = _core.borrow(np.empty(0, np.int64))
    if stype == "row_sparse":
        rows = _core.empty(context, (0, *shape[1:]), dtype)
        return _core.row_sparse(shape, rows, ids, context, dtype)
    starts = _core.full((math.prod(shape[:1]) + 1,), 0, INT64, ids.context)
    return _core.csr(shape, _core.empty(context, (0,), dtype), ids, starts, context, dtype)


def mark_variable(handle: _core.Array, grad: _core.Array | None, accumulates: bool) -> None:
    if not ROWS[handle.dtype].is_float:
        name = ROWS[handle.dtype].name
        raise InvalidValueError(f"only floats have gradients, and this array is {name}")
    _core.mark_variable(handle, grad, accumulates)


def handle_or_values(source: Any, dtype: int) -> _core.Array:
    if isinstance(source, NDArray):
        return source._handle
    return _sources.borrowed(_sources.as_numbers(source), dtype)


def deliver(result: NDArray, out: NDArray | None) -> NDArray:
    """Honours an operator's `out` argument."""
    if out is None:
        return result
    target = handle_of("out", out)
    with writing(out):
        target.overwrite(result._handle)
    return out


def shared(array: NDArray, what: str = "the array") -> NDArray:
    """Another array with these values, which copies nothing until one of the two is written to."""
    return wrap(_core.share(handle_of(what, array)))
