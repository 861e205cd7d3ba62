"""The built-in optimisers. With lazy updates, a row_sparse gradient changes only its own rows."""

import math
from typing import Any

from .._checks import finite
from .._errors import InvalidValueError
from ..nd import NDArray, _updates
from ._base import Index, register
from ._native import NativeOptimizer, Rule, limit_of, zeros_for


def not_negative(what: str, value: float, below: float = math.inf) -> float:
    number = finite(what, value)
    if not 0 <= number < below:
        wanted = "at least 0" + (f" and below {below}" if below < math.inf else "")
        raise InvalidValueError(f"{what} is {value}, but must be {wanted}")
    return number


@register
class SGD(NativeOptimizer):
    """Stochastic gradient descent, with momentum if that is not 0."""

    _is_master_last = True

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = not_negative("momentum", momentum)
        self.lazy_update = lazy_update

    def create_state(self, index: Index, weight: NDArray) -> NDArray | None:
        return zeros_for(weight) if self.momentum else None

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        has_momentum = state is not None or self.momentum
        return Rule(_updates.MOMENTUM if has_momentum else _updates.SGD, lr, self.momentum)


@register
class Adam(NativeOptimizer):
    """Adam. Its bias correction counts the updates of the weight, not those of the row."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1 = not_negative("beta1", beta1, below=1)
        self.beta2 = not_negative("beta2", beta2, below=1)
        self.epsilon = not_negative("epsilon", epsilon)
        self.lazy_update = lazy_update

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        t = self._index_update_count[index]
        if not (0 <= self.beta1 < 1 and 0 <= self.beta2 < 1 and t > 0):  # each can be set or loaded
            raise InvalidValueError(f"Adam cannot take step {t} with {self.beta1=}, {self.beta2=}")
        lr *= math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        return Rule(_updates.ADAM, lr, self.beta1, self.beta2, self.epsilon)


@register
class AdaGrad(NativeOptimizer):
    """Divides each element's step by the root of the sum of its gradients' squares."""

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = not_negative("eps", eps)

    def create_state(self, index: Index, weight: NDArray) -> NDArray:
        return zeros_for(weight)

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        return Rule(_updates.ADAGRAD, lr, epsilon=self.float_stable_eps)


@register
class Ftrl(NativeOptimizer):
    """Follow the regularised leader, whose `lamda1` drives weights to exactly 0."""

    def __init__(
        self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any
    ) -> None:
        # As in MXNet, a scheduler keeps its own base_lr.
        super().__init__(**kwargs)
        self.lr = finite("learning_rate", learning_rate)
        self.lamda1 = not_negative("lamda1", lamda1)
        self.beta = not_negative("beta", beta)

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        if lr == 0:
            raise InvalidValueError(
                f"Ftrl divides by the learning rate, which is 0 for "
                f"{self.idx2name.get(index, index)!r}"
            )
        return Rule(_updates.FTRL, lr, self.lamda1, self.beta)


@register
class NAG(NativeOptimizer):
    """SGD with Nesterov's momentum, which changes every row. Without momentum it is SGD."""

    _is_master_last = True

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = not_negative("momentum", momentum)
        self.lazy_update = not self.momentum

    def create_state(self, index: Index, weight: NDArray) -> NDArray | None:
        return zeros_for(weight) if self.momentum else None

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        has_momentum = state is not None or self.momentum
        return Rule(_updates.NESTEROV if has_momentum else _updates.SGD, lr, self.momentum)


@register
class RMSProp(NativeOptimizer):
    """Divides each step by the root of a moving mean of squares, or `centered` of the variance."""

    lazy_update = False

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1 = not_negative("gamma1", gamma1, below=1)
        self.gamma2 = not_negative("gamma2", gamma2)
        self.epsilon = not_negative("epsilon", epsilon)
        self.centered = centered
        self.clip_weights = None if clip_weights is None else finite("clip_weights", clip_weights)

    def create_state(self, index: Index, weight: NDArray) -> tuple[NDArray, ...]:
        return tuple(zeros_for(weight) for _ in range(3 if self.centered else 1))

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        method = _updates.CENTRED_RMSPROP if self.centered else _updates.RMSPROP
        return Rule(method, lr, self.gamma1, self.gamma2, self.epsilon, limit_of(self.clip_weights))


@register
class AdaDelta(NativeOptimizer):
    """Sizes each step by moving means of the squares of gradients and steps, with no learning rate.

    A variable's `lr_mult` scales its step.
    """

    lazy_update = False

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho = not_negative("rho", rho, below=1)
        self.epsilon = not_negative("epsilon", epsilon)

    def _rule(self, index: Index, lr: float, wd: float, state: Any) -> Rule:
        scale = self._multiplier_of("lr_mult", index)
        return Rule(_updates.ADADELTA, scale, self.rho, epsilon=self.epsilon)
