"""Taking back what an update that the user wrote has done to weights and states."""

import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from .. import nd, storage
from .._transaction import Transaction, write_watcher
from ..nd import NDArray
from ..nd._array import is_everything


def _arrays_in(state: Any) -> Iterator[NDArray]:
    if isinstance(state, NDArray):
        yield state
    elif isinstance(state, dict | tuple | list):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _arrays_in(part)


def _set_aside(values: NDArray) -> NDArray:
    """A copy, which lies in a file if it would crowd the update out of the budget."""
    stats = storage.stats(values.context)
    if values.nbytes <= (stats.budget - stats.in_use) // 4:
        return values.copy()
    with tempfile.TemporaryDirectory() as folder:
        nd.save(path := os.path.join(folder, "old"), values)
        mapped: NDArray = nd.load(path)[0]
    return mapped


def run_undoably(step: Transaction, written: Any, update: Callable[..., None], *args: Any) -> None:
    """Calls `update`, and keeps whatever it overwrites of the arrays in `written` for `step`."""
    watched = list(_arrays_in(written))
    outer = write_watcher.get()

    def keep(array: NDArray, key: Any) -> None:
        if outer is not None:
            outer(array, key)
        if any(array._handle.shares_cell_with(each._handle) for each in watched):
            step.on_failure(array.__setitem__, key, _set_aside(array[key]))
            if is_everything(key):
                watched[:] = [each for each in watched if each is not array]

    try:
        write_watcher.set(keep)
        update(*args)
    finally:
        write_watcher.set(outer)
