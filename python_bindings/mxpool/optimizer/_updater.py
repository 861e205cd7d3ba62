"""An optimiser together with its states."""

import os
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core, _temporary
from .._dtypes import is_narrow_float
from .._errors import InvalidTypeError, InvalidValueError
from .._transaction import Transaction, save_together
from ..context import Context
from ..nd import NDArray
from ..nd._array import handle_of
from ..nd._files import Path
from . import _states
from ._base import Index, Optimizer
from ._native import NativeOptimizer


def _stored_on(context: Context, state: Any, widens: bool) -> Any:
    if isinstance(state, NDArray):
        is_narrow = widens and is_narrow_float(state.dtype)
        return (state.astype(np.float32) if is_narrow else state).copyto(context)
    if isinstance(state, dict):
        return {key: _stored_on(context, part, widens) for key, part in state.items()}
    if isinstance(state, tuple | list):
        return type(state)(_stored_on(context, part, widens) for part in state)
    return state


def _settings_of(optimizer: Optimizer) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(optimizer).items()
        if name in ("lr_mult", "wd_mult") or (_states.is_plain(value) and name != "lr_scheduler")
    }


class Updater:
    """Applies an optimiser to weights, and keeps the state of each by its index."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise InvalidTypeError(
                f"an updater needs an Optimizer, not {optimizer!r:.80}; use mx.optimizer.create"
            )
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        # The indices of loaded states that have yet to move to their weight's device.
        self._loaded: set[Index] = set()
        # Those of the others that have a master copy, which a file always holds first.
        self._with_master: set[Index] = set()

    def __call__(
        self,
        index: Index | Sequence[Index],
        grad: NDArray | Sequence[NDArray],
        weight: NDArray | Sequence[NDArray],
    ) -> None:
        """One step for a weight, or for lists of them.

        If the step fails, no weight, state or count has changed.
        """
        lists: tuple[Any, Any, Any] = index, grad, weight
        if not isinstance(index, list | tuple):
            lists = [index], [grad], [weight]
        elif not (isinstance(grad, list | tuple) and isinstance(weight, list | tuple)):
            raise InvalidTypeError("a list of indices needs lists of gradients and of weights")
        elif not len(index) == len(grad) == len(weight):
            raise InvalidValueError(
                f"there are {len(index)} indices, {len(grad)} gradients and {len(weight)} weights"
            )
        with Transaction() as step:
            self._step(step, *lists)

    def _step(
        self,
        step: Transaction,
        indices: Sequence[Index],
        grads: Sequence[NDArray],
        weights: Sequence[NDArray],
    ) -> None:
        optimizer, states = self.optimizer, self.states
        optimizer._keep(step)
        for index, weight in zip(indices, weights, strict=True):
            if index not in states or index in self._loaded:
                handle_of("a weight", weight)
                self._make_state(step, index, weight)
        optimizer._step(step, indices, weights, grads, [states[index] for index in indices])

    def _make_state(self, step: Transaction, index: Index, weight: NDArray) -> None:
        optimizer, states, loaded = self.optimizer, self.states, self._loaded
        has_master = optimizer._has_master(weight)
        if index in loaded:
            step.on_failure(states.__setitem__, index, states[index])
            step.on_failure(loaded.add, index)
            widens = isinstance(optimizer, NativeOptimizer)  # a file may hold float16 states
            state = _stored_on(weight.context, states[index], widens)
            if has_master and not (isinstance(state, tuple) and len(state) == 2):
                raise InvalidValueError(f"the state of {index!r} was saved without multi_precision")
            states[index] = optimizer._in_own_order(state) if has_master else state
            loaded.discard(index)
        else:
            step.on_failure(states.pop, index, None)
            states[index] = optimizer.create_state_multi_precision(index, weight)
        if has_master:
            step.on_failure(self._with_master.discard, index)
            self._with_master.add(index)

    def save(self, fname: Path, dump_optimizer: bool = False) -> None:
        """Writes the states, the counts of updates and the place in the random numbers.

        `dump_optimizer` adds the optimiser's rates and multipliers, but not its scheduler.
        """
        save_together(lambda: self._write(fname, dump_optimizer))

    def _write(self, fname: Path, dump_optimizer: bool = False) -> _core.AtomicFile:
        optimizer = self.optimizer
        saved = _states.Saved(
            type(optimizer).__name__,
            optimizer.num_update,
            optimizer._index_update_count,
            _core.random_state(),
            _settings_of(optimizer) if dump_optimizer else {},
            self.states | {i: optimizer._in_own_order(self.states[i]) for i in self._with_master},
        )
        return _states.write(fname, saved)

    def load(self, fname: Path) -> None:
        """Resumes from what `save` wrote. Each state leaves the file at its weight's next step."""
        self._resume(fname, repr(os.fspath(fname)))

    def _resume(self, fname: Path, what: str) -> None:
        saved, optimizer = _states.read(fname, what), self.optimizer
        if saved.optimizer not in (kind.__name__ for kind in type(optimizer).__mro__):
            raise InvalidValueError(
                f"{what} holds states of {saved.optimizer}, but the optimiser is "
                f"{type(optimizer).__name__}"
            )
        for name in saved.settings.keys() & _settings_of(optimizer).keys():
            setattr(optimizer, name, saved.settings[name])
        optimizer.num_update, optimizer._index_update_count = saved.num_update, saved.counts
        self.states, self._loaded, self._with_master = saved.states, set(saved.states), set()
        _core.set_random_state(*saved.random)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """What `save` writes, as bytes, which lie outside the budget."""
        with _temporary.folder() as folder:
            path = pathlib.Path(folder, "states")
            self.save(path, dump_optimizer)
            return path.read_bytes()

    def set_states(self, states: bytes) -> None:
        """Resumes from what `get_states` gave."""
        if not isinstance(states, bytes | bytearray | memoryview):
            raise InvalidTypeError(f"set_states takes bytes, not {type(states).__name__}")
        with _temporary.folder() as folder:
            path = pathlib.Path(folder, "states")
            path.write_bytes(states)
            self._resume(path, "what set_states was given")


def get_updater(optimizer: Optimizer) -> Updater:
    """A function `updater(index, grad, weight)` that makes the optimiser's steps."""
    return Updater(optimizer)
