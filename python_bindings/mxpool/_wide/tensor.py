"""The tensor that stands for an expression, and the ways out of it."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._adapters import torch_gate
from . import policy
from .cells import NO_MEMORY, Cell
from .layouts import Layout
from .memory import CODES, nodes, note, serving
from .strides import is_dense, memory_order
from .values import Value, of_plain

_PLAIN = (Tensor, torch.nn.Parameter)


class _Part:
    """A small view's values, once computed. The views that are made from it share them."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.version = layout, -1
        self.values: Tensor | None = None


class WideTensor(Tensor):  # type: ignore[misc]
    """It has sizes and strides over a storage without memory, until its cell is stored."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    __slots__ = ("_cell", "_part")
    _cell: Cell | None  # None once it has real memory
    _part: _Part | None

    @torch_gate.untraced
    def numpy(self, *, force: bool = False) -> Any:
        return _outside(self, "numpy()").numpy(force=force)

    @torch_gate.untraced
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return _outside(self, "DLPack").__dlpack__(*args, **kwargs)

    @torch_gate.untraced
    def tolist(self) -> Any:
        with serving("tolist()"):
            return readable(self).tolist()

    @torch_gate.untraced
    def data_ptr(self) -> Any:
        with serving("data_ptr()"):
            return (shared(self, pins=True) if is_dense(self) else stored(self)).data_ptr()

    def is_pinned(self, *args: Any, **kwargs: Any) -> Any:
        return not is_lazy(self) and super().is_pinned(*args, **kwargs)

    def as_subclass(self, kind: type) -> Any:
        self.untyped_storage()
        return self.view_as(self).as_subclass(kind)

    @torch_gate.untraced
    def untyped_storage(self) -> Any:
        with serving("untyped_storage()"):
            return stored(self).untyped_storage()

    def storage(self) -> Any:
        self.untyped_storage()
        return super().storage()

    def _typed_storage(self) -> Any:
        """PyTorch asks for it just to learn the dtype and the device."""
        storage = torch._C.TensorBase.untyped_storage(self)
        return torch.TypedStorage(wrap_storage=storage, dtype=self.dtype, _internal=True)

    def is_shared(self) -> bool:
        return not is_lazy(self) and bool(self.untyped_storage().is_shared())

    def share_memory_(self) -> Any:
        self.untyped_storage().share_memory_()
        return self

    @torch_gate.untraced
    def __reduce_ex__(self, protocol: Any) -> Any:
        with serving("pickling"):
            plain = readable(self) if is_large(self) else readable(self).clone()
        return _in_role_of(self, plain).__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        twin = self.detach().requires_grad_(self.requires_grad)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if not self.is_leaf:
            return super().__deepcopy__(memo)  # which raises
        if not is_lazy(self):
            return copy.deepcopy(_outside(self, "a copy"), memo)
        if id(cell := cell_of(self)) not in memo:  # views that are copied together stay views
            with serving("a copy"):
                memo[id(cell)] = lazy(cell.read(cell.whole()), (1,))
            memo.setdefault(id(memo), []).append(cell)
        twin = memo[id(cell)].as_strided(*Layout.of(self)).detach()
        memo[id(self)] = twin.requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __repr__(self, **options: Any) -> str:
        if isinstance(self, torch.nn.Parameter):
            return f"Parameter containing:\n{self.detach().requires_grad_(self.requires_grad)!r}"
        return str(super().__repr__(**options)).replace("Tensor(", "tensor(", 1)

    def __format__(self, specification: str) -> str:
        if self.dim() == 0:
            return format(self.detach().item(), specification)
        return object.__format__(self, specification)


WideTensor.__name__ = "Tensor"  # in PyTorch's messages, and before the printed values


def _in_role_of(tensor: Tensor, plain: Tensor) -> Tensor:
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    kind = torch.nn.Parameter if is_parameter else Tensor
    alias = Tensor._make_subclass(kind, plain, tensor.requires_grad)
    vars(alias).update({name: each for name, each in vars(tensor).items() if name != "_is_param"})
    return alias


def _outside(tensor: Tensor, way: str) -> Tensor:
    with serving(way):
        return _in_role_of(tensor, shared(tensor))


def is_lazy(tensor: Any) -> bool:
    return isinstance(tensor, WideTensor) and tensor._cell is not None and tensor._cell.is_lazy


def is_large(tensor: Tensor) -> bool:
    return policy.is_large(tensor.numel() * tensor.itemsize, tensor.device)


def is_ours(tensor: Tensor) -> bool:
    """Whether the engine can read it."""
    is_usual = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_neg())
    has_kind = type(tensor) in (*_PLAIN, WideTensor) and tensor.dtype in CODES
    has_names = hasattr(tensor, "has_names") and tensor.has_names()
    return bool(has_kind and is_usual and not has_names and not tensor._is_zerotensor())


def cell_of(tensor: Tensor) -> Cell:
    cell: Cell = tensor._cell
    return cell


def as_view(of: Tensor, ghost: Tensor, is_inside: bool = True) -> Tensor:
    """`ghost` is a plain tensor over the storage of `of`, and perhaps within its elements."""
    view = Tensor._make_subclass(WideTensor, ghost)
    view._cell, view._part = of._cell, of._part if is_inside else None
    if is_large(view):
        policy.note_lazy(view.shape)
        view._part = None
    elif view._part is None and not (layout := Layout.of(view)).may_repeat():
        view._part = _Part(layout)
    return view


def lazy(value: Value, strides: Sequence[int]) -> Tensor:
    cell = Cell(value.permute(memory_order(value.shape, strides)))
    ghost = torch.empty(0, dtype=value.dtype, device=value.device)
    ghost.set_(cell.storage, 0, value.shape, strides)
    torch._C._set_storage_data_ptr_access_error_msg(cell.storage._cdata, NO_MEMORY)
    tensor = Tensor._make_subclass(WideTensor, ghost)
    tensor._cell, tensor._part = cell, None
    policy.note_lazy(value.shape)
    return tensor


def stored(tensor: Tensor) -> Tensor:
    """A plain alias. The tensor gets real memory, as its whole cell does."""
    if not isinstance(tensor, WideTensor):
        return tensor
    if tensor._cell is not None:
        tensor._cell.store()
    with torch._C._DisableTorchDispatch():
        if tensor._cell is not None:
            shape, strides, offset = Layout.of(tensor)
            with torch.inference_mode(tensor.is_inference()):
                real = tensor.new_empty(0).set_(tensor._cell.storage, offset, shape, strides)
            tensor.data = real  # set_ would read the old storage
            tensor._cell = tensor._part = None
        return tensor.detach()


def _is_worth_storing(tensor: Tensor) -> bool:
    """If it is most of its cell. Storing would cut off the arrays that share parts of that."""
    cell = cell_of(tensor)
    return 2 * Layout.of(tensor).distinct().numel > cell.numel and not cell.has_windows()


def shared(tensor: Tensor, pins: bool = False) -> Tensor:
    """A plain tensor with which it shares writes."""
    if not is_lazy(tensor) or _is_worth_storing(tensor) or Layout.of(tensor).may_repeat():
        return stored(tensor)
    return cell_of(tensor).window(Layout.of(tensor), pins)


def readable(tensor: Tensor) -> Tensor:
    """A plain tensor with its present values, which must not be written to."""
    if not is_lazy(tensor) or (is_large(tensor) and _is_worth_storing(tensor)):
        return stored(tensor)
    cell, layout, part = cell_of(tensor), Layout.of(tensor), tensor._part
    if part is None or math.prod(layout.shape) == 0:
        if is_large(tensor):
            note("computed for", layout.shape, tensor.dtype)
        return cell.copy_of(layout)
    cell.catch_up(part.layout)
    if part.version != cell.version:
        part.version, part.values = cell.version, None
        if layout.numel < part.layout.numel:  # the rest is computed only for a second read
            return cell.copy_of(layout)
    if part.values is None:
        part.values = cell.copy_of(part.layout)
    return part.values.as_strided(*layout.within(part.layout))


def value_of(tensor: Tensor) -> Value:
    if is_lazy(tensor):
        return cell_of(tensor).read(Layout.of(tensor))
    return of_plain(stored(tensor))


def explain(tensor: Tensor) -> str:
    with serving("explain"):
        if not is_ours(tensor):
            raise TypeError(f"mxpool cannot read a {tensor.layout} tensor of {tensor.dtype}")
        return str(nodes.explain(value_of(tensor).bound(), 10))
