"""Arrays by key in this process: gradients are pushed to them, and weights pulled."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import nd
from ._checks import choice
from ._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ._transaction import Transaction
from .nd import NDArray
from .nd._array import handle_of
from .nd._files import Path
from .optimizer import Optimizer, Updater
from .optimizer._undo import run_undoably

__all__ = ["KVStore", "create"]

_Key: TypeAlias = int | str
_Keys: TypeAlias = _Key | Sequence[_Key]
_Arrays: TypeAlias = NDArray | Sequence[NDArray] | Sequence[Sequence[NDArray]]
_TYPES = ("local", "device", "local_update_cpu", "local_allreduce_cpu", "local_allreduce_device")


def _pairs(keys: Any, arrays: Any, what: str) -> list[tuple[_Key, NDArray]]:
    """Each array with its key. A key may have a list of arrays."""
    if isinstance(keys, list | tuple):
        if not isinstance(arrays, list | tuple) or len(arrays) != len(keys):
            raise InvalidValueError(f"for {len(keys)} keys, {what} must be a list of as many")
        return [pair for each in zip(keys, arrays, strict=True) for pair in _pairs(*each, what)]
    if not isinstance(keys, int | str | np.integer):
        raise InvalidTypeError(f"a key is an integer or text, not {keys!r:.80}")
    listed = arrays if isinstance(arrays, list | tuple) else [arrays]
    for array in listed:
        handle_of(what, array)
    return [(keys if isinstance(keys, str) else int(keys), array) for array in listed]


class KVStore:
    """A store for one process. Each array stays on the device that it came from."""

    def __init__(self, name: str = "local") -> None:
        if isinstance(name, str) and name.lower().startswith("dist"):
            raise UnsupportedError(
                f"the kvstore {name!r} is distributed, but mxpool trains in one process; "
                "use 'local' or 'device'"
            )
        choice("the kvstore's type", name, _TYPES)
        self._type = name
        self._arrays: dict[_Key, NDArray] = {}
        self._updater: Callable[[Any, Any, Any], None] | None = None

    @property
    def type(self) -> str:
        """The type that the store was created with."""
        return self._type

    @property
    def rank(self) -> int:
        """Always 0, because one process trains."""
        return 0

    @property
    def num_workers(self) -> int:
        """Always 1, because one process trains."""
        return 1

    def _known(self, keys: Any, arrays: Any, what: str) -> list[tuple[_Key, NDArray]]:
        pairs = _pairs(keys, arrays, what)
        for key, array in pairs:
            if key not in self._arrays:
                raise InvalidValueError(f"the store has no key {key!r}; call init first")
            if array.shape != (shape := self._arrays[key].shape):
                raise InvalidValueError(f"{what} has shape {array.shape}, but {key!r} has {shape}")
        return pairs

    def init(self, key: _Keys, value: _Arrays) -> None:
        """Stores copies under new keys."""
        added: dict[_Key, NDArray] = {}
        for each, array in _pairs(key, value, "value"):
            if each in self._arrays or each in added:
                raise InvalidValueError(f"the key {each!r} is initialised twice")
            added[each] = array.copy()
        self._arrays.update(added)

    def push(self, key: _Keys, value: _Arrays, priority: int = 0) -> None:
        """Sums each key's values. The sum is the optimiser's gradient, or else the new array."""
        parts: dict[_Key, list[NDArray]] = {}
        for each, array in self._known(key, value, "value"):
            parts.setdefault(each, []).append(array.as_in_context(self._arrays[each].context))
        sums = [functools.reduce(operator.add, arrays) for arrays in parts.values()]
        stored = [self._arrays[each] for each in parts]
        if isinstance(self._updater, Updater):
            return self._updater(list(parts), sums, stored)
        with Transaction() as step:
            for each, total, array in zip(parts, sums, stored, strict=True):
                if self._updater is None:
                    total.copyto(array)
                else:
                    run_undoably(step, array, self._updater, each, total, array)
        return None

    def pull(
        self, key: _Keys, out: _Arrays | None = None, priority: int = 0, ignore_sparse: bool = True
    ) -> None:
        """Copies each key's array into its outputs, sparse ones only without `ignore_sparse`."""
        for each, array in self._known(key, out, "out"):
            if array.stype == "default" or not ignore_sparse:
                self._arrays[each].copyto(array)

    def pushpull(
        self, key: _Keys, value: _Arrays, out: _Arrays | None = None, priority: int = 0
    ) -> None:
        """A push, and then a pull into `out`, or into `value` by default."""
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def row_sparse_pull(
        self,
        key: _Keys,
        out: _Arrays | None = None,
        priority: int = 0,
        row_ids: NDArray | Sequence[NDArray] | None = None,
    ) -> None:
        """Makes each output store just these rows. The ids may repeat, and come in any order."""
        pairs = self._known(key, out, "out")
        given: list[Any] = list(row_ids) if isinstance(row_ids, list | tuple) else [row_ids]
        if len(given) not in (1, len(pairs)):
            raise InvalidValueError(f"there are {len(pairs)} outputs, but {len(given)} row_ids")
        for i, (each, array) in enumerate(pairs):
            stored, ids = self._arrays[each], given[i % len(given)]
            handle_of("row_ids", ids)
            if (stored.stype, array.stype) != ("row_sparse", "row_sparse"):
                raise InvalidValueError(
                    f"row_sparse_pull needs row_sparse arrays, but {each!r} is {stored.stype} "
                    f"and out is {array.stype}"
                )
            rows = nd.array(np.unique(ids.asnumpy()), stored.context, ids.dtype)
            nd.sparse.retain(stored, rows, out=array)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """From now on a push is a step of this optimiser."""
        self._updater = Updater(optimizer)

    def _set_updater(self, updater: Callable[[Any, Any, Any], None]) -> None:
        """MXNet's tutorials call this with a function of the key, the sum and the stored array."""
        self._updater = updater

    def _with_states(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise InvalidValueError("the store has no optimiser; call set_optimizer first")
        return self._updater

    def save_optimizer_states(self, fname: Path, dump_optimizer: bool = False) -> None:
        """See Updater.save."""
        self._with_states().save(fname, dump_optimizer)

    def load_optimizer_states(self, fname: Path) -> None:
        """See Updater.load."""
        self._with_states().load(fname)


def create(name: str = "local") -> KVStore:
    """A store of the type "local" or "device", which are alike here."""
    return KVStore(name)
