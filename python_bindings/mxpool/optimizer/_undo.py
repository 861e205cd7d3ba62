"""Taking back what an update that the user wrote has done to weights and states."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core, _temporary, nd, storage
from .._transaction import Transaction, write_watcher
from ..nd import NDArray
from ..nd._array import is_everything


def keep_all(step: Transaction, state: Any, seen: set[int]) -> Iterator[NDArray]:
    """Notes what the containers in `state` hold, however they nest, and gives the arrays there."""
    if isinstance(state, NDArray):
        yield state
    elif isinstance(state, dict | list | set | tuple) and id(state) not in seen:
        seen.add(id(state))
        if not isinstance(state, tuple):
            step.keep(state)
        for part in state.values() if isinstance(state, dict) else state:
            yield from keep_all(step, part, seen)
    elif isinstance(state, np.ndarray) and state.flags.writeable:
        step.on_failure(np.copyto, state, state.copy())


def _set_aside(values: NDArray) -> NDArray:
    """A copy, which lies in a file if it would crowd the update out of the budget."""
    stats = storage.stats(values.context)
    if values.nbytes <= (stats.budget - stats.in_use) // 4:
        return values.copy()
    with _temporary.folder() as folder:
        nd.save(path := os.path.join(folder, "old"), values)
        mapped: NDArray = nd.load(path)[0]
    return mapped


class _Overwritten:
    """What a write replaces. It is a block around that write."""

    def __init__(self, array: NDArray, key: Any) -> None:
        self._array, self._key, self._old = array, key, _set_aside(array[key])
        self._was_refused = False
        # Writing rows back by their numbers takes a few lists of those, whose room is kept free.
        is_listed = isinstance(key, NDArray)
        self._reserve = nd.empty((4, key.size), array.context, "int64") if is_listed else None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, frames: object) -> None:
        self._was_refused = isinstance(error, MemoryError)

    def restore(self) -> None:
        self._reserve = None
        try:
            if is_everything(self._key) and self._old.context == self._array.context:
                _core.overwrite_all([self._array._handle], [self._old._handle])  # takes no memory
            else:
                self._array[self._key] = self._old
        except MemoryError:
            if not self._was_refused:  # if so, for the same cause, and before it changed anything
                raise


def run_undoably(step: Transaction, written: Any, update: Callable[..., None], *args: Any) -> None:
    """Calls `update`, and keeps for `step` whatever it overwrites in `written`."""
    watched = list(keep_all(step, written, set()))
    outer = write_watcher.get()

    @contextlib.contextmanager
    def keep(array: NDArray, key: Any) -> Iterator[None]:
        with contextlib.ExitStack() as write:
            if outer is not None:
                write.enter_context(outer(array, key))
            if any(array._handle.shares_cell_with(each._handle) for each in watched):
                step.on_failure((old := _Overwritten(array, key)).restore)
                write.enter_context(old)
                if is_everything(key):
                    watched[:] = [each for each in watched if each is not array]
            yield

    context = contextvars.copy_context()  # unlike a `finally`, Ctrl-C cannot skip leaving it
    context.run(write_watcher.set, keep)
    context.run(update, *args)
