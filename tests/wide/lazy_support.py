import contextlib
from unittest import mock

import torch  # noqa: F401

import mxpool as mx
from mxpool import _wide
from mxpool._adapters import torch_gate
from mxpool._wide import policy, tensor, values
from mxpool._wide.memory import serving

is_lazy = _wide.is_lazy


@contextlib.contextmanager
def eagerly():
    """PyTorch as it is, with ample memory."""
    laziness, budget = torch_gate._laziness, mx.storage.stats(mx.cpu()).budget
    torch_gate.set_laziness(torch_gate.NOWHERE)
    mx.plugins.torch.install(budget=max(budget, 4 << 30))
    try:
        yield
    finally:
        torch_gate.set_laziness(laziness, _fewest[-1])
        _restore_budget(budget)


def _restore_budget(budget):
    mx.storage.empty_cache(mx.cpu())
    mx.plugins.torch.install(budget=budget)


_fewest = [None]


@contextlib.contextmanager
def wide_from(size, times_inputs=0):
    """Any tensor of over `size` bytes is wide, whatever the budget."""
    with (
        mock.patch.object(policy, "is_large", lambda own, device: own > size),
        mock.patch.object(policy, "SEVERAL", times_inputs),
        mock.patch.object(torch_gate, "_may_be_wide", return_value=True),
    ):
        _fewest.append(size // 8)
        torch_gate.set_laziness(torch_gate.ON_HOST, _fewest[-1])
        try:
            yield
        finally:
            _fewest.pop()
            torch_gate.set_laziness(torch_gate.ON_HOST, _fewest[-1])


def as_lazy(plain):
    """A lazy leaf with the same values, sizes and strides, if mxpool can hold it."""
    if not (plain.is_cpu and tensor.is_ours(plain)) or plain.numel() == 0 or plain.dim() > 16:
        return plain
    with serving("a test"):
        count = plain.untyped_storage().nbytes() // plain.itemsize
        is_whole = plain.is_contiguous() and plain.numel() == count
        memory = plain.detach() if is_whole else plain.detach().as_strided((count,), (1,), 0)
        whole = tensor.lazy(values.own(memory.clone()), memory.stride())
        view = whole.as_strided(plain.shape, plain.stride(), plain.storage_offset())
    return view.requires_grad_(plain.requires_grad)


def as_plain(value):
    """Without storing the tensor."""
    if not is_lazy(value):
        return value
    with serving("a test"):
        return tensor.cell_of(value).copy_of(tensor.Layout.of(value))


def peak_during(work):
    """The result, and the most that the pool held meanwhile beyond what it held before."""
    mx.storage.reset_peak(mx.cpu())
    before = mx.storage.stats(mx.cpu()).in_use
    result = work()
    return result, mx.storage.stats(mx.cpu()).peak_in_use - before
