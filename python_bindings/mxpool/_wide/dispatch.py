"""Serves an operator: as a view, by a rule, or by PyTorch's kernel on stored operands."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._adapters import torch_gate
from .._errors import InvalidValueError
from . import policy
from .calls import (
    RULES,
    Call,
    Declined,
    Entries,
    Laid,
    Mismatch,
    Rule,
    functional_form,
    map_tensors,
    tensors_in,
    written_by,
)
from .cells import NO_MEMORY, may_stay_lazy
from .composites import copy_of_view
from .layouts import Layout
from .memory import note, serving
from .pointwise import is_pointwise, pointwise
from .strides import dense_strides, distinct, is_dense
from .tensor import (
    WideTensor,
    as_view,
    cell_of,
    is_large,
    is_lazy,
    is_ours,
    lazy,
    readable,
    shared,
    stored,
    value_of,
)
from .values import Value, constant

_KEYS = torch._C.DispatchKey
# Their schemas do not say that they give views.
_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_IN_PLACE_VIEWS = {"t_", "transpose_", "squeeze_", "unsqueeze_", "as_strided_"}
# With the pointwise ones, the operators whose result may be wide when their operands are not.
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "_euclidean_dist", "_cdist_forward"}
_BEARERS = _PRODUCTS | {"embedding", "index_select", "index", "repeat", "eye", "zeros"}
# These read no values.
_QUESTIONS = {"is_same_size", "is_set_to", "_has_same_storage_numel", "record_stream"}
_QUESTIONS |= {"rand_like", "randn_like"}


@functools.cache
def _is_composite(op: Any) -> bool:
    """Such an operator arrives whole only where autograd is off."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return bool(has("CompositeImplicitAutograd") and not has("CPU"))


def dispatch(op: Any, args: Sequence[Any], kwargs: dict[str, Any], may_bear: bool = False) -> Any:
    """With `may_bear`, a wide result of plain operands stays lazy too."""
    call = Call.of(op, args, kwargs)
    with serving(f"{op.namespace}.{call.name}"):
        if _is_composite(op):
            return _decomposed(call)
        if op.namespace != "aten":  # it may write, whatever its schema says
            return _by_pytorch(call, list(call.arguments))
        if call.name in _QUESTIONS and not written_by(op):
            return _bare(call)
        if op.is_view or call.name in _VIEWS | _IN_PLACE_VIEWS:
            return _view(call)
        try:
            return _by_rule(call, may_bear)
        except (Declined, InvalidValueError):  # the second for the engine's rank and depth
            pass
        return _by_pytorch(call, written_by(op))


def _decomposed(call: Call) -> Any:
    args, kwargs = call.split()
    try:
        with torch_gate.births(True):
            return call.op._op_dk(_KEYS.CompositeImplicitAutograd, *args, **kwargs)
    except RuntimeError as error:  # a few such operators read memory themselves
        if NO_MEMORY not in str(error) or written_by(call.op):
            raise
    return _by_pytorch(call, list(call.arguments))


def _bare(call: Call) -> Any:
    """Runs on the tensors' own storages, whether or not those have memory."""
    with torch._C._DisableTorchDispatch():
        return call.run()


def _view(call: Call) -> Any:
    base = call.tensors()[0]
    if not is_lazy(base):
        stored(base)
    result = _bare(call)
    if not is_lazy(base):
        return result
    is_inside = not call.name.startswith("as_strided")
    if result is base:
        base._part = base._part if is_inside else None
        return base
    if any(each.dtype != base.dtype or not is_ours(each) for each in tensors_in(result)):
        stored(base)
        return _bare(call)
    return map_tensors(lambda ghost: as_view(base, ghost, is_inside), result)


def _by_pytorch(call: Call, written: list[str]) -> Any:
    """An operator that may resize a tensor gets the tensor itself, and others a plain stand-in."""
    stand_ins = []
    may_resize = torch.Tag.inplace_view in call.op.tags

    def writable(tensor: Tensor) -> Tensor:
        plain = stored(tensor) if may_resize else shared(tensor)
        stand_ins.append((plain, tensor))
        return plain if is_lazy(tensor) else tensor

    outs = [each.name for each in call.op._schema.arguments if each.is_out]
    for each in (tensor for name in outs for tensor in tensors_in(call[name])):
        stored(each)
    given = {name: map_tensors(writable, call[name]) for name in written}
    others = {k: v for k, v in call.arguments.items() if k not in given}
    given |= Call(call.op, others).mapped(stored if may_resize else readable).arguments
    result = _bare(call.where(**given))
    return next((tensor for plain, tensor in stand_ins if plain is result), result)


@functools.cache
def _rule_for(op: Any) -> Rule | None:
    name = op.overloadpacket.__name__
    if torch.Tag.view_copy in op.tags and name.endswith("_copy") and not name.startswith("_"):
        return copy_of_view
    return RULES.get(name) or (pointwise if is_pointwise(op) else None)


def _by_rule(call: Call, may_bear: bool) -> Any:
    written = written_by(call.op)
    op = functional_form(call.op) if written else call.op
    rule = op and _rule_for(op)
    tensors = call.tensors()
    targets = [each for name in written for each in tensors_in(call[name])]
    lazies = [x for x in tensors if is_lazy(x) and (is_large(x) or any(x is t for t in targets))]
    may_bear = may_bear and not written and (rule is pointwise or call.name in _BEARERS)
    if not rule or not (lazies or may_bear) or not all(map(is_ours, tensors)):
        raise Declined
    devices = {each.device for each in tensors if each.dim() > 0 or not each.is_cpu}
    if len(devices) > 1 or not all(map(torch_gate.serves, devices)):
        raise Declined
    outs = {each.name for each in call.op._schema.arguments if each.is_out}
    pure = Call(op, {name: each for name, each in call.arguments.items() if name not in outs})
    pure = pure.mapped(lambda x: x if any(x is each for each in lazies) else readable(x))
    if written == ["self"] and not is_lazy(targets[0]):
        pure.target = pure["self"]
    try:
        result = rule(pure)
        if written:
            return _assign(pure, targets, result)
    except Mismatch:
        _raise_any_complaint(pure, call)
        raise
    if not lazies:
        return _born(pure, result)
    widest = max(each.numel() for each in lazies)
    if type(result) is tuple:
        return tuple(_made(pure, each, widest) for each in result)
    return _made(pure, result, widest)


def _raise_any_complaint(pure: Call, call: Call) -> None:
    """PyTorch checks its arguments before it reads them, so it needs no memory to complain."""
    if not any(map(is_lazy, pure.tensors())):
        return
    is_safe = written_by(call.op) == ["self"] and is_lazy(call["self"])
    try:
        _bare(call.where(**pure.arguments) if is_safe else pure)
    except RuntimeError as error:
        if not any(words in str(error) for words in (NO_MEMORY, "allocate", "out of memory")):
            raise error from None


def _laid(call: Call, result: Any) -> Laid:
    if isinstance(result, Entries):
        return Laid(value_of(call["self"]).patch(result.numbers, result.values), result.strides)
    return result if isinstance(result, Laid) else Laid(result, dense_strides(result.shape))


def _made(call: Call, result: Any, widest_operand: int) -> Any:
    if not isinstance(result, Value | Laid | Entries):
        return result
    value, strides = _laid(call, result)
    is_plain_gradient = value.numel < widest_operand and policy.is_plain_gradient(value.shape)
    if not policy.is_large(value.nbytes, value.device) or is_plain_gradient:
        return value.computed(strides)
    if may_stay_lazy(value, is_reduced=value.numel < widest_operand):
        return lazy(value, strides)
    note("stored for", value.shape, value.dtype)
    return value.computed(strides)


def _born(call: Call, result: Any) -> Any:
    if isinstance(result, Tensor):
        return result
    if not isinstance(result, Value | Laid):
        raise Declined
    value, strides = _laid(call, result)
    of_inputs = sum(distinct(each).nbytes for each in call.tensors())
    is_wide = policy.is_wide(value.nbytes, of_inputs, value.device, call.name in _PRODUCTS)
    if not (is_wide and torch_gate.serves(value.device)):
        raise Declined
    if policy.is_plain_gradient(value.shape):
        raise Declined
    _watch_sharing()
    note("lazy from", value.shape, value.dtype)
    return lazy(value, strides)


def _assign(call: Call, targets: list[Tensor], result: Any) -> Any:
    if len(targets) != 1 or type(result) is tuple:
        raise Declined
    target = targets[0]
    if result is call.target or result is target:
        return target
    layout = Layout.of(target)
    if layout.may_repeat() or layout.distinct() != layout:
        raise Mismatch
    if isinstance(result, Entries) and call["self"] is target:
        cell_of(target).patch(layout, result.numbers, result.values)
        return target
    value = value_of(result) if isinstance(result, Tensor) else _laid(call, result).value
    is_cast = value.dtype != target.dtype
    if is_cast and not (is_pointwise(call.op) and torch.can_cast(value.dtype, target.dtype)):
        raise Mismatch
    if value.shape != layout.shape:
        raise Mismatch
    value = value.to(target.dtype)
    if is_lazy(target):
        cell_of(target).write(layout, value)
        return target
    plain = stored(target)
    may_overlap = call.target is not None and is_pointwise(call.op)
    # Asking for the address also tells those who read this memory that it will be written to.
    is_direct = plain.data_ptr() % plain.itemsize == 0 and is_dense(plain)
    met = [each for each in value.inputs if each.overlaps(plain)]
    if is_direct and len(met) <= may_overlap and not any(each.is_secured for each in met):
        value.write_to(plain)
    else:
        plain.copy_(value.computed())
    return target


def spread(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Serves the `expand`, `zeros` or `new_zeros` that begins a lazy tensor's gradient."""
    call = Call.of(op, args, kwargs)
    with serving(f"aten.{call.name}"):
        shape, is_expanded = tuple(call["size"]), call.name == "expand"
        small = distinct(call.run()) if is_expanded else call.where(size=[]).run()
        is_served = is_ours(small) and torch_gate.serves(small.device) and policy.was_lazy(shape)
        if not is_served or small.shape == shape:
            return call.run()
        if is_expanded:
            return lazy(value_of(small), dense_strides(small.shape)).expand(shape)
        return lazy(constant(shape, 0, small.dtype, small.device), dense_strides(shape))


def _before_sharing(proceed: Any, *tensors: Tensor) -> Any:
    """`a.data = b` asks this first, and then takes the storage without any operator."""
    with serving("setting .data"):
        return proceed(*map(stored, tensors))


@functools.cache
def _watch_sharing() -> None:
    op = torch.ops.aten._has_compatible_shallow_copy_type.default
    torch_gate.intercept(op, "PythonTLSSnapshot", _before_sharing)


@torch_gate.untraced
def _dispatch_of_tensor(_: type, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Any other kind of tensor has its turn first."""
    return dispatch(op, args, kwargs or {}) if set(types) <= {WideTensor} else NotImplemented


WideTensor.__torch_dispatch__ = classmethod(_dispatch_of_tensor)
