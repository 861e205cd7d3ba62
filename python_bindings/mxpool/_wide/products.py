"""Products of matrices, and the two gradients of one in a single sweep."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .calls import Call, Declined, Mismatch, broadcast_shape, rule
from .layouts import Layout
from .memory import allocate, borrowed, nodes
from .strides import is_dense
from .tensor import cell_of, is_lazy, value_of
from .values import Value, of_plain, own


class _Factor(NamedTuple):
    """A plain operand as (length, depth)."""

    value: Value
    strides: tuple[int, ...]

    def matches(self, tensor: Tensor) -> bool:
        if (self.value.shape, self.strides, self.value.dtype) != (
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
        ):
            return False
        return self.value.inputs[0].fingerprint == of_plain(tensor).inputs[0].fingerprint


class _Layer(NamedTuple):
    """An expression holds one for each product of plain matrices in it."""

    left: _Factor
    right: _Factor


def _product(a: Tensor, b: Tensor, bias: Value | None) -> Value:
    """In the dtype that it is summed in."""
    left, right = value_of(a), value_of(b)
    if a.dim() == 3 and len(a) == 1:
        shape = (*a.shape[:-1], b.shape[-1])
        return _product(a[0], b[0], bias).reshape(shape)
    product = left.times(right, bias)
    if a.dim() == 3 or is_lazy(a) or is_lazy(b):
        return product
    layer = _Layer(_Factor(left, a.stride()), _Factor(right.permute((1, 0)), b.t().stride()))
    return Value(product.node, [*product.held, layer])


def _is_wanted(edge: tuple[Any, int]) -> bool:
    try:
        return edge[0] is not None and bool(torch._C._will_engine_execute_node(edge[0]))
    except RuntimeError:  # it is a leaf whose gradient autograd.grad returns
        return True


def _with_siblings(wide: Tensor, narrow: Tensor, other: _Factor, with_sums: bool) -> Tensor:
    """`wide @ narrow`. The cell is left with the products that the same node will ask for next."""
    cell, dtype, device = cell_of(wide), wide.dtype, wide.device
    matrix, depth = value_of(wide), narrow.shape[1]
    is_tall = wide.shape[0] > wide.shape[1]
    factors = [value_of(narrow), other.value]
    layouts = [other.strides, narrow.stride()]
    if is_tall:
        matrix, factors, layouts = matrix.permute((1, 0)), factors[::-1], layouts[::-1]
    height, width = matrix.shape
    # A gradient is laid out as its operand is.
    is_by_rows = layouts[1][1] == 1
    long = allocate((width, depth), (depth, 1) if is_by_rows else (1, width), dtype, device)
    short = allocate((height, depth), (depth, 1), matrix.widened().dtype, device)
    left = factors[1].permute((1, 0)).computed()
    from_left = [(borrowed(left), borrowed(long if is_by_rows else long.t()), is_by_rows)]
    if with_sums:
        sums = long.new_empty(1, width)
        from_left.append((borrowed(left.new_ones(1, height)), borrowed(sums), False))
    nodes.multiply_both_ways(matrix.bound(), factors[0].bound(), borrowed(short), from_left)
    if with_sums:
        whole = wide.t() if is_tall else wide
        cell.known["sum", Layout.of(whole), 0] = own(sums)
    asked, sibling = (long, short.to(dtype)) if is_tall else (short.to(dtype), long)
    cell.known["product", Layout.of(wide.t())] = other, sibling
    return asked


def _as_gradient(wide: Tensor, narrow: Tensor) -> Tensor | None:
    """`wide @ narrow`, if it is one of the two gradients of a product that `wide` was made from."""
    node, value = torch._C._current_autograd_node(), value_of(wide)
    if known := cell_of(wide).known.pop(("product", Layout.of(wide)), None):
        return known[1] if known[0].matches(narrow) else None
    if node is None or node.name() not in ("MmBackward0", "AddmmBackward0"):
        return None
    *bias, first, second = map(_is_wanted, node.next_functions)
    layers = [each for each in value.held if isinstance(each, _Layer)]
    if not (first and second and layers and is_dense(narrow)):
        return None
    for one, other in (pair for layer in layers for pair in (layer, layer[::-1])):
        if other.value.shape[0] == len(wide) and one.matches(narrow):
            return _with_siblings(wide, narrow, other, any(bias))
    return None


def _checked(call: Call, a: Tensor, b: Tensor) -> Any:
    if a.dim() < 2 or b.dim() < 2:
        raise Mismatch
    dtype = call.miniature().dtype
    if a.shape[-1] != b.shape[-2] or a.shape[:-2] != b.shape[:-2]:
        raise Mismatch
    if not dtype.is_floating_point or 0 in a.shape + b.shape:
        raise Declined
    return dtype


@rule("mm bmm")
def _matrix_product(call: Call) -> Any:
    a, b = call["self"], call["mat2"]
    dtype = _checked(call, a, b)
    if call.name == "mm" and is_lazy(a) != is_lazy(b) and dtype == a.dtype:
        found = _as_gradient(a, b) if is_lazy(a) else _as_gradient(b.t(), a.t())
        if found is not None:
            return (found if is_lazy(a) else found.t()).contiguous()
    return _product(a, b, None).to(dtype)


@rule("addmm baddbmm")
def _product_and_sum(call: Call) -> Value:
    added, a, b = list(call.arguments.values())[:3]
    dtype, shape = _checked(call, a, b), (*a.shape[:-1], b.shape[-1])
    if broadcast_shape(added.shape, shape) != shape:
        raise Mismatch
    alpha, beta, term = call["alpha"], call["beta"], value_of(added).widened()
    if alpha == 0:
        raise Declined
    if (alpha, beta) == (1, 1) and term.shape[-1:] == shape[-1:] == (term.numel,):
        return _product(a, b, term.reshape(shape[-1:])).to(dtype)
    product = _product(a, b, None) if alpha == 1 else _product(a, b, None) * alpha
    return (product if beta == 0 else product + (term if beta == 1 else term * beta)).to(dtype)


@rule("mv dot")
def _with_vector(call: Call) -> Value:
    a, b = call.arguments.values()
    dtype = call.miniature().dtype
    if a.shape[-1] != len(b):
        raise Mismatch
    if not dtype.is_floating_point or a.numel() == 0:
        raise Declined
    product = value_of(a).rows().times(value_of(b).reshape((len(b), 1)))
    return product.to(dtype).reshape(a.shape[:-1])
