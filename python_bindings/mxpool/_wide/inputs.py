"""The plain tensors that expressions read, as they were when an expression was kept.

A small one is copied. A large one is read where it lies, and its fingerprint shows any write to it.
Just before PyTorch writes to it or shares it with NumPy, it gets a spare copy if there is room.
"""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._adapters import torch_gate
from .._hooks import hook_before_write
from .memory import CODES, borrowed, context_of, is_only_reading, nodes, only_reading, unseen

MOST_COPIED = 16 << 20
_COPIES_IN_BUDGET = 32
# After this many reads, a copy is cheaper than more fingerprints.
_MANY_READS = 64

_watched: "weakref.WeakValueDictionary[int, Input]" = weakref.WeakValueDictionary()


def has_room(size: int, context: tuple[int, int]) -> bool:
    """For a spare copy."""
    return bool(size <= nodes.room(context) / 2)


class Input:
    """A contiguous tensor. Nobody else can write to one that `is_own`."""

    def __init__(self, tensor: Tensor, is_own: bool) -> None:
        self.context = context_of(tensor.device)
        self.node = nodes.placeholder(tensor.shape, CODES[tensor.dtype], self.context)
        self.nbytes: int = tensor.nbytes
        self._tensor = tensor
        self._is_own = is_own
        self.is_secured = False
        self._copy: _core.Array | None = None
        self._spare: Any = None
        self._is_spare_checked = False
        self._reads = 0

    @functools.cached_property
    def fingerprint(self) -> int:
        return int(nodes.fingerprint(self._copy or borrowed(self._tensor)))

    def secure(self) -> None:
        """From now on, `values` gives the present ones or raises."""
        if self._is_own or self.is_secured:
            self.is_secured = True
            return
        if self.nbytes <= min(MOST_COPIED, nodes.budget(self.context) // _COPIES_IN_BUDGET):
            self._copy, self._tensor = nodes.copy(borrowed(self._tensor)), None
        else:
            self.fingerprint  # noqa: B018
            _watched[id(self)] = self
            torch_gate.call_before_write(_BEFORE_WRITE)
            torch._C._set_warn_deprecated_on_mutable_data_ptr(self._tensor)
        self.is_secured = True

    def overlaps(self, tensor: Tensor) -> bool:
        """Whether a read may take values from the memory of `tensor`."""
        if self._is_own or self._copy is not None:
            return False
        with only_reading():
            start, storage = self._tensor.data_ptr(), tensor.untyped_storage()
            return bool(-self.nbytes < start - storage.data_ptr() < storage.nbytes())

    def make_spare(self) -> None:
        """Whether it still has the old values is checked only if it is read."""
        if self._spare and self._spare.get():
            return
        if self._is_there() and has_room(self.nbytes, self.context):
            self._is_spare_checked = False
            self._spare = nodes.spare_copy(nodes.of_array(borrowed(self._tensor)))

    def _is_there(self) -> bool:
        end = self._tensor.storage_offset() * self._tensor.itemsize + self.nbytes
        return bool(self._tensor.untyped_storage().nbytes() >= end)

    def values(self) -> _core.Array:
        if self._copy is not None:
            return self._copy
        if self._is_own or not self.is_secured:
            return borrowed(self._tensor)
        self._reads += 1
        if self._reads == _MANY_READS:
            self.make_spare()
        spare: _core.Array | None = self._spare and self._spare.get()
        if spare and (self._is_spare_checked or nodes.fingerprint(spare) == self.fingerprint):
            self._is_spare_checked = True
            return spare
        if (
            self._is_there()
            and nodes.fingerprint(own := borrowed(self._tensor)) == self.fingerprint
        ):
            return own
        raise RuntimeError(
            f"this tensor is computed when it is read, and its input of shape "
            f"{tuple(self._tensor.shape)} has been written to since it was made. mxpool could not "
            "keep a copy of that input. Read the tensor before the write, raise the budget, or run "
            "with --eager"
        )


@torch_gate.untraced
def _before_some_write() -> None:
    """PyTorch does not say which of the marked storages it is about to write to."""
    if is_only_reading():
        return
    if not _watched:
        torch_gate.call_before_write(None)
    with unseen():
        for each in list(_watched.values()):
            each.make_spare()


_BEFORE_WRITE = hook_before_write(_before_some_write)
