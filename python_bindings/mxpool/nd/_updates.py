"""The optimisers' steps as operators: nd.sgd_update and its kin."""

import math
from collections.abc import Iterable

from .. import _core
from .._checks import finite
from .._errors import InvalidValueError
from .._transaction import write_watcher
from ._array import NDArray, deliver, handle_of
from ._sparse_arrays import RowSparseNDArray

# The core's methods.
SGD, MOMENTUM, ADAM, ADAGRAD, FTRL, GROUP_ADAGRAD = range(6)
NESTEROV, RMSPROP, CENTRED_RMSPROP, ADADELTA = range(6, 10)
# Of the methods' own settings among the core's rates.
_PLACES = {"momentum": 4, "beta1": 4, "lamda1": 4, "beta2": 5, "beta": 5, "epsilon": 6}


def announce_writes(targets: Iterable[NDArray], grad: NDArray, is_lazy: bool) -> None:
    """Tells whoever watches writes what an update with this gradient is about to change."""
    if (watcher := write_watcher.get()) is not None:
        rows = grad.indices if is_lazy and isinstance(grad, RowSparseNDArray) else slice(None)
        for target in targets:
            with watcher(target, rows):
                pass


def _update(
    method: int,
    arrays: dict[str, NDArray],
    rates: tuple[float, float, float, float],
    own: dict[str, float],
    lazy_update: bool,
    out: NDArray | None,
) -> NDArray:
    """`arrays` are the weight, the gradient and the states."""
    weight, grad, *states = (handle_of(*each) for each in arrays.items())
    lr, wd, rescale, clip = rates
    is_clipped = clip not in (None, math.inf) and finite("clip_gradient", clip) >= 0
    numbers = [finite("lr", lr), finite("wd", wd), finite("rescale_grad", rescale)]
    numbers += [float(clip) if is_clipped else math.inf, 0.0, 0.0, 0.0, math.inf]
    for setting, value in own.items():
        numbers[_PLACES[setting]] = finite(setting, value)
    if out is not None and handle_of("out", out).shape != weight.shape:
        raise InvalidValueError(f"out has shape {out.shape}, but the weight has {weight.shape}")
    result = out if out is not None and out._handle is weight else arrays["weight"].copy()
    announce_writes([result, *list(arrays.values())[2:]], arrays["grad"], lazy_update)
    _core.apply_updates([(method, bool(lazy_update), numbers, result._handle, grad, states, None)])
    return result if result is out else deliver(result, out)


def sgd_update(
    weight: NDArray,
    grad: NDArray,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """The weight after a step of SGD. With `out=weight` the step is made in place."""
    arrays = {"weight": weight, "grad": grad}
    return _update(SGD, arrays, (lr, wd, rescale_grad, clip_gradient), {}, lazy_update, out)


def sgd_mom_update(
    weight: NDArray,
    grad: NDArray,
    mom: NDArray,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """As sgd_update, with momentum. `mom` changes in place."""
    arrays = {"weight": weight, "grad": grad, "mom": mom}
    own = {"momentum": momentum}
    return _update(MOMENTUM, arrays, (lr, wd, rescale_grad, clip_gradient), own, lazy_update, out)


def adam_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """The weight after a step of Adam, whose bias correction belongs in `lr`.

    `mean` and `var` change in place.
    """
    arrays = {"weight": weight, "grad": grad, "mean": mean, "var": var}
    own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
    return _update(ADAM, arrays, (lr, wd, rescale_grad, clip_gradient), own, lazy_update, out)


def ftrl_update(
    weight: NDArray,
    grad: NDArray,
    z: NDArray,
    n: NDArray,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """The weight after a step of Ftrl. `z` and `n` change in place."""
    if finite("lr", lr) == 0:
        raise InvalidValueError("Ftrl divides by lr, which therefore cannot be 0")
    arrays = {"weight": weight, "grad": grad, "z": z, "n": n}
    own = {"lamda1": lamda1, "beta": beta}
    return _update(FTRL, arrays, (lr, wd, rescale_grad, clip_gradient), own, True, out)


def adagrad_update(
    weight: NDArray,
    grad: NDArray,
    history: NDArray,
    lr: float,
    epsilon: float = 1e-7,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """The weight after a step of AdaGrad. `history` changes in place."""
    arrays = {"weight": weight, "grad": grad, "history": history}
    own = {"epsilon": epsilon}
    return _update(ADAGRAD, arrays, (lr, wd, rescale_grad, clip_gradient), own, True, out)


def group_adagrad_update(
    weight: NDArray,
    grad: NDArray,
    history: NDArray,
    lr: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    epsilon: float = 1e-5,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """As sparse.adagrad_update, but `history` has one number for each row."""
    arrays = {"weight": weight, "grad": grad, "history": history}
    own = {"epsilon": epsilon}
    return _update(GROUP_ADAGRAD, arrays, (lr, 0.0, rescale_grad, clip_gradient), own, True, out)
