"""Optimisers from MXNet's contrib namespace."""

from typing import Any

from .._errors import InvalidValueError
from ..nd import NDArray, _updates
from ._base import Index, register
from ._methods import not_negative
from ._native import NativeOptimizer, Rule, zeros_for

__all__ = ["GroupAdaGrad"]


@register
class GroupAdaGrad(NativeOptimizer):
    """AdaGrad with one number of state for each row, or for each element of a vector."""

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = not_negative("eps", eps)

    def create_state(self, index: Index, weight: NDArray) -> NDArray:
        return zeros_for(weight, (len(weight) if weight.shape else 1, 1))

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        if wd:
            raise InvalidValueError(f"GroupAdaGrad has no weight decay, but wd is {wd}")
        return Rule(_updates.GROUP_ADAGRAD, lr, epsilon=self.float_stable_eps)
