"""What a lazy tensor and its views share: an expression for their memory, until that is stored."""

from typing import Any

import torch
from torch import Tensor

from . import policy
from .layouts import Layout, view_of, written
from .memory import borrowed, nodes, note
from .strides import distinct
from .values import Value

# A write of up to this many elements is computed, and joins the others in one step.
FEW = 1 << 16
_BYTES_PER_ENTRY = 12
# A tensor that so many operators have read whole, as in a solver's loop, is worth a spare copy.
_MANY_READS = 12
NO_MEMORY = (
    "this tensor is wide, so mxpool computes it when it is read, and it has no memory that C++ "
    "code could be given. Run with --eager, or install(lazy=False)"
)
_STILL_SHARED = (
    "this moves a wide tensor to memory of its own, and a part that was shared by numpy(), DLPack "
    "or data_ptr() would not follow. Copy or delete that array first, or run with --eager"
)
_WRITTEN_TWICE = (
    "two arrays that share parts of this wide tensor have both changed one element, and which came "
    "last is not known. Use the tensor between such writes, or run with --eager"
)


def may_stay_lazy(value: Value, is_reduced: bool = False) -> bool:
    """Whether an expression is not too deep, and holds much less than its values would take.

    What its operands hold already does not count, unless it is a reduction of them, which would be
    costly to compute again. Two large inputs may be a student's table and its teacher's.
    """
    added = [each.nbytes for each in value.inputs if is_reduced or not each.is_secured]
    others = sorted(each.nbytes for each in value.inputs)[:-2]
    size = value.numel * (4 if value.dtype == torch.bool else value.dtype.itemsize)
    is_wide = policy.is_several_times(size, max([sum(others) // 4, *added]))
    return is_wide and value.node.depth <= policy.MOST_DEPTH


def packed_copy(memory: Value, layout: Layout) -> Tensor:
    strides = layout.packed_strides()
    once = view_of(memory, layout.distinct()).computed([stride or 1 for stride in strides])
    return once.as_strided(layout.shape, strides)


def _merged(writes: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The places in order, each with the last value that it was given."""
    places, order = torch.cat([places for places, _ in writes]).sort(stable=True)
    is_last = torch.cat([places[1:] != places[:-1], places.new_ones(1, dtype=torch.bool)])
    return places[is_last], torch.cat([values for _, values in writes])[order[is_last]]


class _Window:
    """A copy of a view that other code may read and write, and which is kept in step."""

    def __init__(self, memory: Value, layout: Layout) -> None:
        self.tensor = packed_copy(memory, layout)
        self._users_when_idle = self._users()
        self._seen = self._fingerprint()
        self.is_pinned = False  # its address was given out

    def _users(self) -> int:
        return int(torch._C._storage_Use_Count(self.tensor.untyped_storage()._cdata))

    def _fingerprint(self) -> int:
        count = distinct(self.tensor).numel()
        return int(nodes.fingerprint(borrowed(self.tensor.as_strided((count,), (1,)))))

    def is_idle(self) -> bool:
        return not self.is_pinned and self._users() <= self._users_when_idle

    def has_changed(self) -> bool:
        return self._seen != self._fingerprint()

    def changes(self, memory: Value, layout: Layout) -> tuple[Tensor, Tensor]:
        """The numbers of the elements whose bits differ from the expression's, and their values."""
        now, before = (distinct(each) for each in (self.tensor, packed_copy(memory, layout)))
        bits = getattr(torch, f"int{8 * now.itemsize}")
        differs = now.view(bits) != before.view(bits)
        return differs.reshape(-1).nonzero().view(-1), now[differs].reshape(-1)

    def refresh(self, memory: Value, layout: Layout) -> None:
        view_of(memory, layout.distinct()).write_to(distinct(self.tensor))
        self._seen = self._fingerprint()


class Cell:
    def __init__(self, memory: Value) -> None:
        self.numel, self.dtype, self.device = memory.numel, memory.dtype, memory.device
        self.storage = torch._C._construct_storage_from_data_pointer(0, self.device, memory.nbytes)
        self.is_lazy = True
        self.version = self._reads = 0
        self.known: dict[Any, Any] = {}  # what rules have worked out about this version
        self._windows: dict[Layout, _Window] = {}
        self._keep(memory)

    def _keep(self, memory: Value) -> None:
        for each in memory.inputs:
            each.secure()
        self._unpatched = self._patched = memory.unreshaped()
        self._entries: list[tuple[Tensor, Tensor]] = []
        self._num_entries = 0
        self._pending: list[tuple[Layout, Tensor, Tensor]] = []

    def _memory(self) -> Value:
        if self._pending:
            merged = _merged([*self._entries, *(each[1:] for each in self._pending)])
            self._entries, self._num_entries, self._pending = [merged], len(merged[0]), []
            self._patched = self._unpatched.patch(*merged)
        return self._patched

    def _memory_near(self, layout: Layout) -> Value:
        """Right only for a view, so that a loop over rows merges the writes to just one."""
        near = [each[1:] for each in self._pending if each[0].may_meet(layout)]
        if 2 * len(near) > len(self._pending) > 1:
            return self._memory()
        return self._patched.patch(*_merged(near)) if near else self._patched

    def whole(self) -> Layout:
        return Layout((self.numel,), (1,), 0)

    def catch_up(self, layout: Layout) -> None:
        """Takes in what was written to the windows, if a view may show any of it."""
        idle = [place for place, window in self._windows.items() if window.is_idle()]
        near = [place for place in self._windows if place in idle or place.may_meet(layout)]
        if any(self._windows[place].has_changed() for place in near):
            changes = [
                (place.distinct(), *window.changes(self._memory(), place))
                for place, window in self._windows.items()
                if window.has_changed()
            ]
            if len(changes) > 1:
                places = torch.cat([place.places(numbers) for place, numbers, _ in changes])
                if len(places.unique()) < len(places):
                    raise RuntimeError(_WRITTEN_TWICE)
            for change in changes:
                self._patch(*change)
            self._changed(self.whole())
        for place in idle:
            del self._windows[place]

    def _changed(self, layout: Layout) -> None:
        self.version += 1
        self.known = {}
        for place, window in self._windows.items():
            if place.may_meet(layout):
                window.refresh(self._memory(), place)

    def read(self, layout: Layout) -> Value:
        self.catch_up(layout)
        if layout.numel < self.numel:
            return view_of(self._memory_near(layout), layout)
        self._reads += 1
        if self._reads % _MANY_READS == 0:
            self._patched, self.known = self._memory().with_spare_copy(), {}
        # With one node for all who read the whole, a tile of it is computed once.
        if layout not in self.known:
            self.known[layout] = view_of(self._memory(), layout)
        whole: Value = self.known[layout]
        return whole

    def copy_of(self, layout: Layout) -> Tensor:
        self.catch_up(layout)
        return packed_copy(self._memory_near(layout), layout)

    def _patch(self, layout: Layout, numbers: Tensor, values: Tensor) -> None:
        if len(numbers) > 0:
            self._pending.append((layout, layout.places(numbers), values))
            self._num_entries += len(numbers)

    def _write(self, layout: Layout, value: Value) -> None:
        is_few = layout.numel <= FEW and layout.numel < self.numel
        memory = None if is_few else written(self._memory(), layout, value)
        if memory is not None:
            self._keep(memory)
        else:
            numbers = torch.arange(layout.numel, device=self.device)
            self._patch(layout, numbers, value.computed().view(-1))
        self._changed(layout)

    def write(self, layout: Layout, value: Value) -> None:
        self.catch_up(self.whole())
        is_light = may_stay_lazy(Value(self._unpatched.node, value.held))
        self._write(layout, value)
        self._store_if_grown(is_light)

    def patch(self, layout: Layout, numbers: Tensor, values: Tensor) -> None:
        """Writes to the elements of a view that have these numbers in row-major order."""
        self.catch_up(self.whole())
        self._patch(layout, numbers, values)
        self._changed(layout)
        self._store_if_grown(True)

    def _store_if_grown(self, is_light: bool) -> None:
        size, of_entries = self.numel * self.dtype.itemsize, self._num_entries * _BYTES_PER_ENTRY
        is_small = may_stay_lazy(self._unpatched) and policy.is_several_times(size, of_entries)
        if not (is_small and is_light) and not self.has_windows():
            self.store()

    def has_windows(self) -> bool:
        self.catch_up(self.whole())
        return bool(self._windows)

    def window(self, layout: Layout, pins: bool) -> Tensor:
        """Plain memory that stands for a view while anything holds it, or if pinned for good."""
        self.catch_up(layout)
        if layout not in self._windows:
            self._windows[layout] = _Window(self._memory(), layout)
        self._windows[layout].is_pinned |= pins
        return self._windows[layout].tensor.detach()

    def store(self) -> None:
        if not self.is_lazy:
            return
        self.catch_up(self.whole())
        if self._windows:
            raise RuntimeError(_STILL_SHARED)
        memory = self._memory()
        self.storage = memory.computed().untyped_storage()
        self.is_lazy, self.known, self._entries = False, {}, []
        del self._unpatched, self._patched, self._pending
        note("stored for", memory.shape, memory.dtype)
