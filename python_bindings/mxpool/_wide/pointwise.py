"""Elementwise operators: by the engine's functions where they agree, else by PyTorch's kernel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import policy
from .calls import Call, Declined, Laid, Mismatch, broadcast_shape, rule
from .layouts import Layout
from .memory import CODES, Shape
from .strides import dense_strides, rescaled
from .tensor import cell_of, is_lazy, value_of
from .values import Value, apply, by_kernel, constant, select

# PyTorch does not tag these.
_ALSO_POINTWISE = """
    _to_copy clone copy fill zero rsub floor_divide masked_fill gelu gelu_backward softplus
    softplus_backward elu elu_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    hardtanh hardtanh_backward hardshrink hardshrink_backward softshrink softshrink_backward
    leaky_relu leaky_relu_backward mish mish_backward threshold threshold_backward celu
    _prelu_kernel log_sigmoid_backward
"""
_SAME_NAME = (
    "abs exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal tanh sigmoid relu maximum minimum"
)
_TESTS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "lesser",
    "le": "lesser_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "isnan": "isnan",
}
_LOGIC = {
    f"{kind}_{name}": f"logical_{name}"
    for kind in ("logical", "bitwise")
    for name in ("and", "or", "xor", "not")
}


def _scaled(value: Any, factor: float) -> Any:
    return value if factor == 1 else value * factor


def _clamped(value: Value, low: Any = None, high: Any = None) -> Value:
    value = value if low is None else apply("maximum", value, low)
    return value if high is None else apply("minimum", value, high)


def _power(base: Any, exponent: Any) -> Value | None:
    if isinstance(exponent, Value) or exponent not in (0.5, 1, 2):
        return None
    return base if exponent == 1 else apply("square" if exponent == 2 else "sqrt", base)


# Over widened floats and numbers, in the schema's order. None leaves the call to PyTorch's kernel.
_FORMULAS: dict[str, Callable[..., Value | None]] = {
    **{name: functools.partial(apply, name) for name in _SAME_NAME.split()},
    "neg": functools.partial(apply, "negative"),
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "mul": lambda a, b: a * b,
    "div": lambda a, b, rounding_mode=None: None if rounding_mode else a / b,
    "pow": _power,
    "clamp": lambda a, min=None, max=None: _clamped(a, min, max),
    "clamp_min": _clamped,
    "clamp_max": lambda a, high: _clamped(a, None, high),
    "xlogy": lambda a, b: apply("keep_if", a * apply("log", a), a) if a is b else None,
    "tanh_backward": lambda sent, out: sent * (1 - apply("square", out)),
    "sigmoid_backward": lambda sent, out: sent * (1 - out) * out,
    "threshold_backward": lambda sent, a, bar: apply(
        "keep_unless", sent, apply("lesser_equal", a, bar)
    ),
}


@functools.cache
def is_pointwise(op: Any) -> bool:
    if torch.Tag.nondeterministic_seeded in op.tags or [
        str(each.type) for each in op._schema.returns
    ] != ["Tensor"]:
        return False
    return torch.Tag.pointwise in op.tags or op.overloadpacket.__name__ in _ALSO_POINTWISE.split()


def _is_operand(argument: Any) -> bool:
    return isinstance(argument, Tensor) and (argument.dim() > 0 or is_lazy(argument))


def _aligned(values: dict[int, Value], shape: Shape) -> tuple[dict[int, Value], Shape]:
    """As matrices if they can be. A product makes one, so the reshapes between steps cancel."""
    rank = len(shape)
    values = {k: v.reshape((1,) * (rank - v.ndim) + v.shape) for k, v in values.items()}
    leads = {v.shape[:-1] for v in values.values()}
    if rank < 3 or not leads <= {shape[:-1], (1,) * (rank - 1)}:
        return values, shape
    return {k: v.rows() for k, v in values.items()}, (math.prod(shape[:-1]), shape[-1])


def _number(argument: Any, dtype: Any = None) -> Any:
    """As it is once it has the dtype."""
    if dtype is not None:
        return torch.as_tensor(argument, dtype=dtype).item()
    number = argument.item() if isinstance(argument, Tensor) else argument
    return int(number) if isinstance(number, bool) else number


def _by_formula(call: Call, values: dict[int, Value], dtype: Any) -> Value | None:
    args, kwargs = call.split()
    device, name = next(iter(values.values())).device, call.name

    def operand(argument: Any, of: Any, is_rounded: bool = False) -> Any:
        if _is_operand(argument):
            return widened[id(argument)]
        is_number = isinstance(argument, Tensor | int | float)
        return _number(argument, of if is_rounded else None) if is_number else argument

    def whole(argument: Any) -> Value:
        if _is_operand(argument):
            return values[id(argument)].to(dtype)
        return constant((), _number(argument, dtype), dtype, device)

    if name == "where" and _is_operand(args[0]):
        return select(values[id(args[0])], whole(args[1]), whole(args[2]))
    if name == "masked_fill" and _is_operand(args[1]):
        return select(values[id(args[1])], whole(args[2]), whole(args[0]))
    if name in _LOGIC and all(_is_operand(each) and each.dtype == torch.bool for each in args):
        return apply(_LOGIC[name], *(values[id(each)].to(torch.float32) for each in args))
    common = torch.result_type(args[0], args[-1]) if name in _TESTS else dtype
    is_whole = common == torch.int64 and name in (*_TESTS, "add", "sub", "mul")
    if not (common.is_floating_point or is_whole) or any(
        isinstance(each, complex) for each in args
    ):
        return None
    widened: dict[int, Value] = {
        key: value.to(common) if is_whole else value.to(common).widened()
        for key, value in values.items()
    }
    if name in _TESTS:
        return apply(_TESTS[name], *(operand(each, common, True) for each in args))
    is_binary = name in ("add", "sub", "rsub", "mul", "div", "maximum", "minimum")
    needed = args[: 2 if name.endswith("_backward") else 1]
    if name in _FORMULAS and (is_binary or all(map(_is_operand, needed))):
        return _FORMULAS[name](*(operand(each, common) for each in args), **kwargs)
    return None


def _by_pytorch(call: Call, values: dict[int, Value], shape: Shape, dtype: Any) -> Value:
    slots = {k: list(values).index(id(v)) for k, v in call.arguments.items() if _is_operand(v)}
    rest = call.where(**dict.fromkeys(slots)).mapped(Tensor.clone)

    def kernel(*tiles: Tensor) -> Any:
        return rest.where(**{name: tiles[slot] for name, slot in slots.items()}).run()

    return by_kernel(kernel, list(values.values()), shape, dtype)


def pointwise(call: Call) -> Laid:
    operands = [each for each in call.tensors() if _is_operand(each)]
    shape = broadcast_shape(*(each.shape for each in operands))
    like = call.miniature()
    if not operands or 0 in shape or like.dim() != len(shape):
        raise Declined
    values, flat = _aligned({id(each): value_of(each) for each in operands}, shape)
    value = _by_formula(call, values, like.dtype) or _by_pytorch(call, values, flat, like.dtype)
    return Laid.like(like, value.to(like.dtype).expand(flat).reshape(shape))


def converted(value: Value, dtype: Any) -> Value:
    """The engine saturates where PyTorch wraps around, so only floats are left to it."""
    if dtype == value.dtype:
        return value
    if dtype.is_floating_point or value.dtype == torch.bool:
        return value.rows().to(dtype).reshape(value.shape)
    return by_kernel(lambda tile: tile.to(dtype), [value], value.shape, dtype)


def _of_same_kind(result: Tensor, tensor: Tensor) -> Tensor:
    if result.device != tensor.device or result.layout != torch.strided or result.is_pinned():
        raise Declined
    return result


@rule("clone _to_copy")
def _copied(call: Call) -> Laid:
    like = _of_same_kind(call.miniature(), call["self"])
    return Laid.like(like, converted(value_of(call["self"]), like.dtype))


@rule("copy")
def _overwritten(call: Call) -> Any:
    target, source = call["self"], call["src"]
    if broadcast_shape(target.shape, source.shape) != target.shape:
        raise Mismatch
    if (
        is_lazy(target)
        and is_lazy(source)
        and cell_of(target) is cell_of(source)
        and Layout.of(target) == Layout.of(source)
    ):
        return target  # as `x[i] += y` ends
    if source.device != target.device:
        source = source.to(target.device)
    value = converted(value_of(source), target.dtype).expand(target.shape)
    return Laid.like(call.miniature(), value)


def _filled(like: Tensor, shape: Sequence[int], is_set: bool) -> Value:
    return constant(shape, like.reshape(-1)[0].item() if is_set else 0, like.dtype, like.device)


@rule("zero fill zeros_like ones_like full_like empty_like")
def _constant_like(call: Call) -> Laid:
    if call["self"].numel() == 0:
        raise Declined
    given = {"value": call["value"]} if isinstance(call["value"], Tensor) else {}
    if any(map(is_lazy, given.values())):
        raise Declined
    like = _of_same_kind(call.miniature(**given), call["self"])
    return Laid.like(like, _filled(like, call["self"].shape, call.name != "empty_like"))


@rule("new_zeros new_ones new_full new_empty new_empty_strided")
def _new_constant(call: Call) -> Any:
    """Lazy only in a lazy tensor's shape, and not for a buffer that is merely made from one."""
    like, shape = call["self"], call["size"]
    plain = call.where(self=torch.empty(0, dtype=like.dtype, device=like.device))
    strides = call["stride"] or dense_strides(shape)
    if (
        not policy.was_lazy(shape)
        or rescaled(shape, strides, shape) != tuple(strides)
        or 0 in strides
    ):
        return plain.run()
    one = plain.where(size=[1], **({} if call["stride"] is None else {"stride": [1]})).run()
    if one.dtype not in CODES or one.device != like.device or one.layout != torch.strided:
        return plain.run()
    return Laid(_filled(one, shape, not call.name.startswith("new_empty")), strides)
