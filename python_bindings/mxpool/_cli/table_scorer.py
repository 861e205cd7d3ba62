"""Scores users against items from their tables, with no graph."""

import dataclasses
import os
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from .. import nd, search
from .._dtypes import is_narrow_float
from .._errors import FileError, InvalidValueError
from ..context import Context
from ..nd import NDArray, _files
from .batches import Batch, Inputs
from .scoring import Request, Scorer, Scores, Side

Span = tuple[int, int | None]
_Arrays = dict[str, Any]  # an NDArray, or None if it was not asked for
# An index takes a byte for each value, and at most this for each item while it is built.
_INDEX_BYTES_PER_ITEM = 64


def _arrays_in(path: str, names: Collection[str | None]) -> _Arrays:
    """Only the arrays of these names are loaded. None stands for a file's only array."""
    arrays: _Arrays = {}

    def wants(name: str) -> bool:
        arrays[name] = None
        is_named = name in names or name.removeprefix("arg:") in names
        return is_named or (None in names and len(arrays) == 1)

    loaded = _files.load_wanted(path, True, wants)
    loaded = loaded if isinstance(loaded, dict) else {str(i): each for i, each in enumerate(loaded)}
    return arrays | loaded


class Place(NamedTuple):
    """Of an array: a file, and its name there."""

    path: str
    name: str | None

    @staticmethod
    def of(text: str) -> "Place":
        """FILE[:NAME]. Both may have colons of their own, so the file that exists decides."""
        for end in (len(text), *(place for place, each in enumerate(text) if each == ":")):
            if os.path.isfile(text[:end]):
                return Place(os.path.abspath(text[:end]), text[end + 1 :] or None)
        raise FileError(f"there is no file '{text.partition(':')[0]}'")

    def __str__(self) -> str:
        return f"'{self.path}:{self.name}'" if self.name else f"'{self.path}'"

    def among(self, arrays: _Arrays) -> NDArray:
        names = [name for name in (self.name, f"arg:{self.name}") if name and name in arrays]
        if self.name is None and len(arrays) == 1:
            names = list(arrays)
        if not names:
            fault = f"no array named '{self.name}'" if self.name else f"{len(arrays)} arrays"
            known = ", ".join(list(arrays)[:12]) + ", ..." * (len(arrays) > 12)
            raise InvalidValueError(f"'{self.path}' has {fault}; FILE:NAME takes one of: {known}")
        array: NDArray = arrays[names[0]]
        return array if array.stype == "default" else array.tostype("default")

    def table(self, arrays: _Arrays) -> NDArray:
        array = self.among(arrays)
        if array.ndim != 2 or array.size == 0:
            raise InvalidValueError(
                f"{self} must have a vector in each row, not shape {array.shape}"
            )
        return array

    def vector(self, arrays: _Arrays, count: int) -> NDArray:
        array = self.among(arrays)
        if array.shape not in ((count,), (count, 1)):
            raise InvalidValueError(f"{self} must have shape ({count},), not {array.shape}")
        return array.reshape(count)


@dataclasses.dataclass(frozen=True)
class Tables:
    users: Place
    items: Place
    bias: Place | None
    metric: str

    def paths(self) -> list[str]:
        return sorted({place.path for place in (self.users, self.items, self.bias) if place})

    def load(self, device: Context) -> Scorer:
        places = [place for place in (self.users, self.items, self.bias) if place]
        files = {
            path: _arrays_in(path, [place.name for place in places if place.path == path])
            for path in self.paths()
        }
        users, items = (place.table(files[place.path]) for place in (self.users, self.items))
        if users.shape[1] != items.shape[1]:
            raise InvalidValueError(
                f"the users of {self.users} have {users.shape[1]} values each, "
                f"but the items of {self.items} have {items.shape[1]}"
            )
        bias = self.bias.vector(files[self.bias.path], len(items)) if self.bias else None
        return _TableScorer(users, items, bias, self.metric, device)


@dataclasses.dataclass(frozen=True)
class FactorisationMachine:
    """SageMaker's, over one-hot users and items: w0 + w1[user] + w1[item] + v[user] . v[item]."""

    path: str
    users: Span
    items: Span | None

    def paths(self) -> list[str]:
        return [self.path]

    def _features(self, count: int) -> tuple[slice, slice]:
        users = slice(self.users[0], count if self.users[1] is None else self.users[1])
        start, stop = self.items or ((users.stop, None) if users.start == 0 else (0, users.start))
        items = slice(start, count if stop is None else stop)
        if not all(each.start < each.stop <= count for each in (users, items)) or (
            users.start < items.stop and items.start < users.stop
        ):
            raise InvalidValueError(
                f"the users' features {users.start}:{users.stop} and the items' "
                f"{items.start}:{items.stop} must be separate parts of the model's 0:{count}"
            )
        return users, items

    def load(self, device: Context) -> Scorer:
        needed = "v", "w1_weight", "w0_weight"
        arrays = _arrays_in(self.path, needed)
        have = {name.removeprefix("arg:") for name in arrays}
        if missing := [name for name in needed if name not in have]:
            raise InvalidValueError(
                f"'{self.path}' is no factorisation machine: it lacks {', '.join(missing)}"
            )
        factors = Place(self.path, "v").table(arrays)
        linear = Place(self.path, "w1_weight").vector(arrays, len(factors))
        constant = Place(self.path, "w0_weight").vector(arrays, 1)
        users, items = self._features(len(factors))
        # What a user adds to every score is one more factor, which is 1 for each item.
        own = nd.broadcast_add(linear[users], constant).reshape(-1, 1)
        ones = nd.ones((items.stop - items.start, 1), factors.context, factors.dtype)
        tables = nd.concat(factors[users], own, dim=1), nd.concat(factors[items], ones, dim=1)
        return _TableScorer(*tables, linear[items], "dot", device)


class _TableScorer(Scorer):
    def __init__(
        self, users: NDArray, items: NDArray, bias: NDArray | None, metric: str, device: Context
    ) -> None:
        super().__init__(device)
        self._users, self._metric = users, metric
        self._items = items.as_in_context(device)
        self._bias = None if bias is None else bias.as_in_context(device)
        self.inputs, self.lowest_wins = Inputs({"user": ()}, {"user": len(users)}), metric == "l2"

    def form(self, first: Batch, batch_size: int, may_be_fixed: bool) -> tuple[int, type]:
        return len(self._items), np.float32

    def _best(
        self, batch: Batch, request: Request, exclude: NDArray | None, side: Side | None
    ) -> Scores:
        queries, k = self._users[batch.inputs["user"].ravel()], request.k
        dtype = np.float64 if self._metric == "l2" else np.float32  # as shards must be merged
        if side is None:
            part = slice(request.columns.start, request.columns.stop)
            items, bias = self._items[part], None if self._bias is None else self._bias[part]
            values, found = search.topk(
                queries, items, k, bias, self._metric, exclude, request.allowed, dtype=dtype
            )
        else:
            values, found = side.content.topk(queries, k, exclude, dtype=dtype)
        return Scores(found, values)

    def _prepare(self, batch: Batch, request: Request, room: int) -> Side | None:
        if self._device.device_type == "gpu":
            return None
        table, chosen = self._items, request.items()
        is_float = table.dtype == np.float32 or is_narrow_float(table.dtype)
        is_read_in_place = is_float and not table.is_lazy and request.allowed is None
        widest = 8 if self._metric == "l2" and not is_float else 4
        per_item = table.shape[1] * (1 if is_read_in_place else 1 + widest) + _INDEX_BYTES_PER_ITEM
        if (size := request.item_count() * per_item) > room:
            return None
        bias = None if self._bias is None else self._bias[chosen]
        return Side(size, search.Index(table[chosen], bias, self._metric, copy=False))
