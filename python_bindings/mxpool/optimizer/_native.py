"""Optimisers that compute in the C++ core, so that a step updates all its weights or none."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import _core
from .._checks import finite
from .._errors import InvalidValueError
from ..nd import NDArray, zeros
from ..nd._array import handle_of
from ._base import Index, Optimizer

# The core's method, the learning rate, and the method's three own rates.
Rule: TypeAlias = tuple[int, float, float, float, float]
_STATES = (0, 1, 2, 1, 2, 1)  # how many state arrays each method keeps


def zeros_for(weight: NDArray, shape: tuple[int, ...] | None = None) -> NDArray:
    """A state of zeros. For a row_sparse weight, it stores no row until that row is updated."""
    return zeros(shape or weight.shape, weight.context, weight.dtype, weight.stype)


class NativeOptimizer(Optimizer):
    """The base of the built-in optimisers. A subclass defines `_rule`."""

    lazy_update = True

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        raise NotImplementedError

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """One step, which changes `weight` and `state` in place."""
        self._step([index], [weight], [grad], [state])

    def _step(
        self,
        indices: Sequence[Index],
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: Sequence[Any],
    ) -> None:
        counts, num_update = self._index_update_count.copy(), self.num_update
        # A user's scheduler may have state, as MXNet's do, which a failed step must restore.
        schedule = getattr(self.lr_scheduler, "__dict__", {})
        place = schedule.copy()
        done: list[None] = []
        try:
            updates = list(map(self._prepare, indices, weights, grads, states))
            # No Python code runs between the end of the step and its entry in `done`, so Ctrl-C
            # cannot come between them.
            done.extend(map(_core.apply_updates, (updates,)))
        except BaseException:
            if not done:
                self._index_update_count, self.num_update = counts, num_update
                schedule.clear()
                schedule.update(place)
            raise

    def _prepare(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> "_core._Update":
        self._update_count(index)
        wd = self._get_wd(index)
        method, lr, first, second, epsilon = self._rule(index, self._get_lr(index), wd, state)
        rescale, clip = self.rescale_grad, self.clip_gradient
        if not math.isfinite(lr + wd + rescale):
            for what, value in (("the learning rate", lr), ("wd", wd), ("rescale_grad", rescale)):
                finite(what, value)
        parts = () if state is None else state if isinstance(state, tuple | list) else (state,)
        if len(parts) != _STATES[method]:
            raise InvalidValueError(
                f"this {type(self).__name__} keeps {_STATES[method]} arrays for each weight, but "
                f"the state of {self.idx2name.get(index, index)!r} has {len(parts)}"
            )
        return (
            method,
            bool(self.lazy_update),
            [lr, wd, rescale, clip if clip and clip > 0 else math.inf, first, second, epsilon],
            handle_of("a weight", weight),
            handle_of("a gradient", grad),
            [handle_of("a state", part) for part in parts],
        )
