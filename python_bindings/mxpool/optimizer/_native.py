"""Optimisers that compute in the C++ core, so that a step updates all its weights or none."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._checks import finite
from .._errors import InvalidValueError
from .._transaction import Transaction
from ..nd import NDArray, zeros
from ..nd._array import handle_of
from ..nd._updates import announce_writes
from ._base import Index, Optimizer


class Rule(NamedTuple):
    """The core's method, and its rates as ops/families/optimizer/step_kernel.h names them."""

    method: int
    lr: float
    first: float = 0.0
    second: float = 0.0
    epsilon: float = 0.0
    clip_weight: float = math.inf


def zeros_for(weight: NDArray, shape: tuple[int, ...] | None = None) -> NDArray:
    """A state of zeros. For a row_sparse weight, it stores no row until that row is updated.

    It is never narrower than float32: in float16, the square of an ordinary gradient is 0.
    """
    dtype = np.float64 if weight.dtype == np.float64 else np.float32
    return zeros(shape or weight.shape, weight.context, dtype, weight.stype)


def limit_of(clip: float | None) -> float:
    return clip if clip and clip > 0 else math.inf


class NativeOptimizer(Optimizer):
    """The base of the built-in optimisers. A subclass defines `_rule`."""

    lazy_update = True

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        raise NotImplementedError

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_for(weight), zeros_for(weight)  # what most of the methods keep

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """One step, which changes `weight` and `state` in place."""
        with Transaction() as step:
            self._keep(step)
            step.commit(_core.apply_updates, [self._prepare(index, weight, grad, state, None)])

    def _step(
        self,
        step: Transaction,
        indices: Sequence[Index],
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: Sequence[Any],
    ) -> None:
        kind = type(self)
        if (
            kind.update is not NativeOptimizer.update
            or kind.update_multi_precision is not Optimizer.update_multi_precision
        ):
            return super()._step(step, indices, weights, grads, states)
        updates = []
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            master, own = self._in_own_order(state) if self._has_master(weight) else (None, state)
            updates.append(self._prepare(index, weight, grad, own, master))
        return step.commit(_core.apply_updates, updates)

    def _prepare(
        self, index: Index, weight: NDArray, grad: NDArray, state: Any, master: NDArray | None
    ) -> "_core._Update":
        self._update_count(index)
        wd, rescale = self._get_wd(index), self.rescale_grad
        method, lr, *own = self._rule(index, self._get_lr(index), wd, state)
        if not math.isfinite(lr + wd + rescale):
            for what, value in (("the learning rate", lr), ("wd", wd), ("rescale_grad", rescale)):
                finite(what, value)
        parts = () if state is None else state if isinstance(state, tuple | list) else (state,)
        if len(parts) != (count := _core.states_of(method)):
            raise InvalidValueError(
                f"this {type(self).__name__} keeps {count} arrays for each weight, but "
                f"the state of {self.idx2name.get(index, index)!r} has {len(parts)}"
            )
        update = (
            method,
            bool(self.lazy_update),
            [lr, wd, rescale, limit_of(self.clip_gradient), *own],
            handle_of("a weight", weight),
            handle_of("a gradient", grad),
            [handle_of("a state", part) for part in parts],
            None if master is None else handle_of("a master copy", master),
        )
        announce_writes((weight, *parts), grad, self.lazy_update)
        return update
