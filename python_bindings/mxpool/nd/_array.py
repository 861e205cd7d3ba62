"""The array class. Its logic is the core's; this adds Python's and MXNet's conventions."""

import math
import operator
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np
import numpy.typing as npt

from .. import _core, _registry
from .._arithmetic import Arithmetic
from .._checks import DTYPES, STYPES, Integer, choice, dtype_code, integer, shape_tuple
from .._errors import InvalidTypeError, InvalidValueError
from .._transaction import writing
from .._warnings import warn
from ..context import _DEVICE_TYPES, Context, _key_of
from . import _dask, _fractions, _indexing, _masks, _numpy_protocol, _pickling, _sources
from ._classes import BY_STYPE
from ._classes import wrap as wrap
from ._operands import Operand, operands
from ._printing import format_values
from ._python_operators import floor_divide, invert, left_to_numpy, logical, matmul, methods

if TYPE_CHECKING:
    from ._sparse_arrays import CSRNDArray, RowSparseNDArray
    from ._stubs import Methods
else:
    Methods = Arithmetic  # the package adds the registry's operators on import

_Self = TypeVar("_Self", bound="NDArray")

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
GRAD_REQS = ("null", "write", "add")
_FIRST_INTEGER = DTYPES.index(np.uint8)  # the floats come before it


class NDArray(Methods):
    """An array on a device. It holds values, or an expression that computes any part of them."""

    __slots__ = ("__weakref__", "_handle", "_mask")
    __module__ = "mxpool.nd"
    _broadcasts = True

    def __init_subclass__(cls, stype: str | None = None) -> None:
        if stype is not None:
            BY_STYPE[STYPES.index(stype)] = cls

    def __init__(self, handle: _core.Array) -> None:
        if not isinstance(handle, _core.Array):
            raise InvalidTypeError("make arrays with mx.nd.array, zeros and the like")
        self._handle = handle
        self._mask: _masks.Mark | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._handle.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all elements. A lazy array would take them only if it were stored."""
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def dtype(self) -> type[np.generic]:
        """The elements' type, such as np.float32."""
        return DTYPES[self._handle.dtype]

    @property
    def stype(self) -> str:
        """The storage type: "default", "row_sparse" or "csr"."""
        return STYPES[self._handle.stype]

    @property
    def context(self) -> Context:
        """The device that the array is on."""
        device_typeid, device_id = self._handle.context
        return Context(_DEVICE_TYPES[device_typeid - 1], device_id)

    @property
    def ctx(self) -> Context:
        """The same as `context`."""
        return self.context

    @property
    def is_lazy(self) -> bool:
        """Whether the array holds an expression instead of stored values.

        Which results are lazy may change between releases.
        """
        return self._handle.is_lazy

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidTypeError("an array of shape () has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["NDArray"]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        size = math.prod(self.shape)
        if size > 1:
            raise InvalidValueError(f"the truth of an array of shape {self.shape} is ambiguous")
        return size == 1 and bool(self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def _apply(self, operator: str, others: list[Any], settings: dict[str, str]) -> "NDArray":
        result: NDArray = invoke(operator, [self, *others], settings, None, None)
        return result

    def _needs_gradient(self) -> bool:
        return _core.is_recorded(self._handle)

    def _adopted(self, operator: str, other: Any) -> Any:
        if not isinstance(other, np.ndarray | np.generic) or not self._needs_gradient():
            return other
        if isinstance(other, np.generic):
            return other.item()
        return operands(operator, {"lhs": self, "the NumPy array": other})[1]

    def _updated(self, name: str, other: Any) -> Any:
        """As _combine, but for NumPy's arrays too, or NumPy's result would replace this array."""
        result = self._combine(name, other, False)
        if result is not NotImplemented or not hasattr(other, "__array__"):
            return result
        values, code = _sources.as_numbers(other), self._handle.dtype
        is_cut = code >= _FIRST_INTEGER and values.dtype.kind == "f"
        if is_cut and (name == "divide" or not _sources.holds_exactly(np.int64, values)):
            _fractions.warn_of(f"fractions are dropped from these {values.dtype} values", code)
        return self._combine(name, NDArray(_sources.borrowed(values, code).astype(code)), False)

    def _in_place(self, name: str, other: Any) -> Any:
        result = self._updated(name, other)
        return result if result is NotImplemented else self._take(result)

    def __iadd__(self, other: object) -> Any:
        return self._in_place("add", other)

    def __isub__(self, other: object) -> Any:
        return self._in_place("subtract", other)

    def __imul__(self, other: object) -> Any:
        return self._in_place("multiply", other)

    def __itruediv__(self, other: object) -> Any:
        return self._in_place("divide", other)

    def __imod__(self, other: object) -> Any:
        return self._in_place("modulo", other)

    def __ipow__(self, other: object) -> Any:
        """A new array, as in MXNet."""
        return self._updated("power", other)

    def _take(self, result: "NDArray") -> "NDArray":
        return deliver(result, self)

    __matmul__, __rmatmul__, __imatmul__ = methods("@", matmul, operator.matmul)
    __floordiv__, __rfloordiv__, __ifloordiv__ = methods("//", floor_divide, operator.floordiv)
    __and__, __rand__, __iand__ = logical("&", "logical_and", operator.and_)
    __or__, __ror__, __ior__ = logical("|", "logical_or", operator.or_)
    __xor__, __rxor__, __ixor__ = logical("^", "logical_xor", operator.xor)
    __ilshift__, __irshift__ = left_to_numpy(operator.lshift), left_to_numpy(operator.rshift)
    __invert__ = invert

    def _viewed(self, handle: _core.Array) -> "NDArray":
        """A view of this array, which is a mask for as long as this one is."""
        view = NDArray(handle)
        view._mask = self._mask
        return view

    def _copied(self, copy: _Self) -> _Self:
        """`copy`, as a mask if this array is one."""
        if self._mask and self._mask.holds:
            copy._mask = _masks.Mark()
        return copy

    @property
    def T(self) -> "NDArray":
        """The axes in reverse order."""
        return self._apply("transpose", [], {}) if self.ndim > 1 else self

    def _tag(self) -> str:
        return f"<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __repr__(self) -> str:
        return f"\n{format_values(self._handle)}\n{self._tag()}"

    def __getitem__(self, key: Any) -> "NDArray":
        if is_everything(key):
            return self
        source, choices, shape = _indexing.select(self._handle, key)
        return self._viewed(source.select(choices, shape))

    def __setitem__(self, key: Any, value: Any) -> None:
        is_whole = _sources.needs_blocks(value) and is_everything(key) and value.shape == self.shape
        # A value may be a view of memory that is shared, and must then be copied first.
        with writing(self, key):
            if is_whole and not self._handle.is_external and not self.is_lazy:
                _sources.fill(self._handle, value)
            else:
                index = ... if is_everything(key) else key
                source, choices, shape = _indexing.select(self._handle, index)
                source.assign(choices, shape, handle_or_values(value, self._handle.dtype))
        if self._mask or (isinstance(value, NDArray) and value._mask):
            _masks.note_write(self, value, key is ... or is_everything(key))

    def reshape(self, *dims: Any, shape: Any = None, reverse: bool = False) -> "NDArray":
        """A view in another shape, which may use MXNet's codes 0, -1, -2, -3 and -4."""
        if bool(dims) == (shape is not None):
            raise InvalidTypeError("reshape takes one shape")
        codes = shape_tuple(shape if not dims else dims[0] if len(dims) == 1 else dims)
        return self._viewed(self._handle.reshape(codes, bool(reverse)))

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
        return self._copied(wrap(self._handle.tostype(choice("stype", stype, STYPES))))

    def take(
        self,
        indices: Operand,
        axis: Integer = 0,
        mode: str = "clip",
        out: "NDArray | None" = None,
        name: str | None = None,
    ) -> "NDArray":
        """This array with one axis replaced by the entries that `indices` name."""
        settings = {"axis": str(integer("take: axis", axis)), "mode": str(mode)}
        result: NDArray = invoke("take", [self, indices], settings, out, name)
        return result

    def materialize(self: _Self) -> _Self:
        """A stored array with these values. Writing to either leaves the other as it is."""
        return self._copied(type(self)(self._handle.materialize()))

    def explain(self, k: int = 10) -> str:
        """Describes the expression, the cost of reading it all, and how topk would run on it.

        It computes nothing. The text is for people, and may change between releases.
        """
        return self._handle.explain(integer("k", k))

    def _copy_on(self: _Self, context: tuple[int, int]) -> _Self:
        return self._copied(type(self)(self._handle.copy_to(context, self._handle.dtype)))

    def copy(self: _Self) -> _Self:
        """A stored copy on the same device."""
        return self._copy_on(self._handle.context)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce(self._handle)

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
        same = type(self)(_core.detached(self._handle))
        same._mask = self._mask
        return same

    def backward(
        self, out_grad: "NDArray | None" = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Sends a gradient, of ones by default, back to the variables. See autograd.backward."""
        given = None if out_grad is None else handle_of("out_grad", out_grad)
        _core.backward([self._handle], [given], bool(retain_graph), [])

    def wait_to_read(self) -> None:
        """Waits for the work queued on the array's device. Computes nothing that is lazy."""
        self._handle.wait()

    def asnumpy(self) -> npt.NDArray[Any]:
        """A copy of all values as a NumPy array, outside the budget."""
        return _masks.note_copy(self, _core.to_numpy(self._handle))

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if math.prod(self.shape) != 1:
            raise InvalidValueError(f"an array of shape {self.shape} is not a scalar")
        return self.asnumpy().flat[0]

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.asscalar().item()

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self.asnumpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            raise InvalidValueError("NumPy gets a copy this way; np.from_dlpack shares the memory")
        values = _numpy_protocol.values_of(self._handle, dtype)
        return _masks.note_copy(self, values) if dtype is None else values

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if hasattr(function, "_implementation"):
            return _numpy_protocol.call(function, args, kwargs, NDArray)
        # The others make an array, and were given this one as `like`.
        return NDArray(_numpy_protocol.stored(function(*args, **kwargs), self._handle.context))

    def to_dask(self, chunks: Any = "auto") -> Any:
        """These values as a dask.array. Each worker computes its blocks inside its own budget."""
        return _dask.to_dask(NDArray(self._handle.tostype(0)), chunks)

    def iter_chunks(self) -> Iterator[tuple[tuple[slice, ...], npt.NDArray[Any]]]:
        """Yields (index, block): the NumPy values of self[index], covering it in row-major order.

        A block stays valid for as long as it is referenced.
        """
        return _chunks_of(_core.Chunks(self._handle))

    def to_npy(self, path: str | os.PathLike[str]) -> None:
        """Writes a .npy file tile by tile. An existing file is replaced only by a complete one."""
        self._handle.save_npy(os.fspath(path))

    def __dlpack_device__(self) -> tuple[int, int]:
        context = self.context
        return (
            (_DLPACK_CUDA, context.device_id) if context.device_type == "gpu" else (_DLPACK_CPU, 0)
        )

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares the memory. The values are complete on return, whatever `stream` is.

        Read-only memory and a part of a lazy array are copied, unless `copy` is false.
        """
        if self.stype != "default":
            raise BufferError("DLPack has no sparse arrays; export .data and .indices")
        device = self.__dlpack_device__() if dl_device is None else tuple(dl_device)
        moves = device != self.__dlpack_device__()
        if moves and (copy is False or device != (_DLPACK_CPU, 0)):
            raise BufferError(f"cannot export an array on {self.context} to {dl_device}")
        if stream is not None and (self.context.device_type != "gpu" or stream == 0 or stream < -1):
            raise InvalidValueError(
                f"DLPack allows no stream={stream} for an array on {self.context}"
            )
        array = self.copyto(Context("cpu")) if moves else self
        versioned = max_version is not None and max_version[0] >= 1
        return _core.export(array._handle, versioned, copy if copy is None else bool(copy), moves)

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule over the values, which its receiver must not write to."""
        return self.__dlpack__()

    def to_dlpack_for_write(self) -> Any:
        """A DLPack capsule through which this array can be written to.

        A read-only array first moves to memory of its own, so that it sees the writes.
        """
        _core.make_writable(self._handle)
        return self.__dlpack__()


BY_STYPE[STYPES.index("default")] = NDArray


def is_everything(key: Any) -> bool:
    if isinstance(key, slice):
        return key.start is None and key.stop is None and key.step is None
    return isinstance(key, tuple) and not key


def _chunks_of(chunks: _core.Chunks) -> Iterator[tuple[tuple[slice, ...], npt.NDArray[Any]]]:
    yield from iter(chunks.next, None)


def handle_of(what: str, array: Any) -> _core.Array:
    if not isinstance(array, NDArray):
        raise InvalidTypeError(
            f"{what} must be an NDArray, not {type(array).__name__}; use mx.nd.array"
        )
    return array._handle


def no_gradient(of: _core.Array, stype: str) -> _core.Array:
    """Zeros of this storage type that store no value."""
    shape, context, dtype = of.shape, of.context, of.dtype
    if choice("stype", stype, STYPES) == 0:
        return _core.constant(context, shape, dtype)
    ids = _core.borrow(np.empty(0, np.int64))
    if stype == "row_sparse":
        return _core.row_sparse(
            shape, _core.empty(context, (0, *shape[1:]), dtype), ids, context, dtype
        )
    starts = _core.constant(ids.context, (math.prod(shape[:1]) + 1,), ids.dtype)
    return _core.csr(shape, _core.empty(context, (0,), dtype), ids, starts, context, dtype)


def mark_variable(handle: _core.Array, grad: _core.Array | None, accumulates: bool) -> None:
    if handle.dtype >= _FIRST_INTEGER:
        name = np.dtype(DTYPES[handle.dtype])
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
        result._handle.copy_into(target)
    if result._mask or out._mask:
        _masks.note_write(out, result, is_whole=True)
    return out


def deliver_all(name: str, results: list[NDArray], out: Any) -> Any:
    """Honours an `out` that may be a list. A single result comes alone, and several as a list."""
    if out is not None:
        targets = out if isinstance(out, list | tuple) else [out]
        if len(targets) != len(results):
            raise InvalidValueError(
                f"{name} has {len(results)} results, but out has {len(targets)}"
            )
        results = [deliver(*pair) for pair in zip(results, targets, strict=True)]
    return results[0] if len(results) == 1 else results


def shared(array: NDArray, what: str = "the array") -> NDArray:
    """Another array with these values, which copies nothing until one of the two is written to."""
    return wrap(_core.share(handle_of(what, array)))


def invoke(name: str, inputs: list[Any], settings: dict[str, str], out: Any, _: str | None) -> Any:
    """Runs an operator of the registry. Several results come as a list."""
    op = _registry.operator(name)
    given = inputs[:-1] if op.takes_label and not _core.is_recording() else list(inputs)
    while given and given[-1] is None:
        given.pop()
    handles = [array._handle for array in given if isinstance(array, NDArray)]
    if len(handles) < len(given):
        keys = op.inputs or [f"input {place}" for place in range(len(given))]
        given = operands(name, dict(zip(keys, given, strict=False)))
        handles = [array._handle for array in given]
    results = [wrap(handle) for handle in op.run(handles, settings)]
    if not handles:
        return deliver_all(name, results, out)
    if (dtype := handles[0].dtype) >= _FIRST_INTEGER:
        _fractions.check(op.name, dtype, settings)
    if (given[0]._mask or name in _masks.SOURCES) and _masks.is_given_by(op.name, given, settings):
        for result in results:
            result._mask = _masks.Mark()
    return deliver_all(name, results, out)


def invoke_reshaping(
    name: str, inputs: list[Any], settings: dict[str, str], out: Any, _: str | None
) -> Any:
    """For the methods that take `inplace`, which asks for a view."""
    wants_view = _registry.take_inplace(settings)
    result = invoke(name, inputs, settings, out, None)
    return inputs[0]._viewed(inputs[0]._handle.view(result.shape)) if wants_view else result
