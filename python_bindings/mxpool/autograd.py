"""Gradients of what is computed under `record()`. See docs/training.md."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from . import _core
from ._checks import choice
from ._errors import InvalidValueError, UnsupportedError
from .nd._array import GRAD_REQS, NDArray, handle_of, mark_variable, wrap

__all__ = [
    "Function",
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]

_Arrays = NDArray | Sequence[NDArray]
_HeadGradients = NDArray | Sequence[NDArray | None] | None


def is_recording() -> bool:
    """Whether this thread records what it computes, for a backward pass."""
    return _core.is_recording()


def is_training() -> bool:
    """Whether Dropout and BatchNorm act as in training, on this thread."""
    return _core.is_training()


def set_recording(is_recording: bool) -> bool:
    """For this thread. Returns the setting before."""
    return _core.set_recording(bool(is_recording))


def set_training(train_mode: bool) -> bool:
    """For this thread. Returns the setting before."""
    return _core.set_training(bool(train_mode))


@contextlib.contextmanager
def _scope(recording: bool | None, training: bool) -> Iterator[None]:
    before = is_recording(), is_training()
    try:
        set_training(training)
        set_recording(before[0] if recording is None else recording)
        yield
    finally:
        set_recording(before[0])
        set_training(before[1])


def record(train_mode: bool = True) -> contextlib.AbstractContextManager[None]:
    """Inside it, this thread notes what it computes from variables."""
    return _scope(True, train_mode)


def pause(train_mode: bool = False) -> contextlib.AbstractContextManager[None]:
    """Inside it, nothing is recorded."""
    return _scope(False, train_mode)


def train_mode() -> contextlib.AbstractContextManager[None]:
    """Inside it, Dropout and BatchNorm act as in training."""
    return _scope(None, True)


def predict_mode() -> contextlib.AbstractContextManager[None]:
    """Inside it, Dropout and BatchNorm act as at inference."""
    return _scope(None, False)


def _listed(arrays: Any) -> list[Any]:
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _handles(what: str, arrays: Any) -> list[_core.Array]:
    return [handle_of(what, array) for array in _listed(arrays)]


def _optional_handles(what: str, arrays: Any) -> list[_core.Array | None]:
    return [None if array is None else handle_of(what, array) for array in _listed(arrays)]


def _heads(heads: Any, head_grads: Any) -> tuple[list[_core.Array], list[_core.Array | None]]:
    own = _handles("a head", heads)
    given = [] if head_grads is None else _optional_handles("a head's gradient", head_grads)
    if head_grads is not None and len(given) != len(own):
        raise InvalidValueError(f"there are {len(own)} heads, but {len(given)} gradients for them")
    return own, given


def mark_variables(
    variables: _Arrays, gradients: _Arrays, grad_reqs: str | Sequence[str] = "write"
) -> None:
    """As `attach_grad`, with these arrays to hold the gradients."""
    arrays, grads = _handles("a variable", variables), _handles("a gradient", gradients)
    requests = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else list(grad_reqs)
    if not len(arrays) == len(grads) == len(requests):
        raise InvalidValueError("each variable needs one gradient and one grad_req")
    for array, held, request in zip(arrays, grads, requests, strict=True):
        is_wanted = choice("grad_req", request, GRAD_REQS) != 0
        mark_variable(array, held if is_wanted else None, request == "add")


def backward(
    heads: _Arrays,
    head_grads: _HeadGradients = None,
    retain_graph: bool = False,
    train_mode: bool = True,
) -> None:
    """Writes or adds to the `grad` of each variable that the heads were computed from.

    Each operator is differentiated in the mode that it ran in, whatever `train_mode` is.
    """
    _core.backward(*_heads(heads, head_grads), bool(retain_graph), [])


def grad(
    heads: _Arrays,
    variables: _Arrays,
    head_grads: _HeadGradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[NDArray]:
    """The gradients of some variables or recorded arrays, as a list. No `grad` changes."""
    if create_graph:
        raise UnsupportedError("create_graph is not supported: gradients have no gradients")
    wanted = _handles("a variable", variables)
    found = _core.differentiate(*_heads(heads, head_grads), wanted, bool(retain_graph))
    for number, handle in enumerate(found):
        if handle is None:
            raise InvalidValueError(
                f"the heads were not computed from variable {number}, or it lacks attach_grad()"
            )
    return [wrap(handle) for handle in found if handle is not None]


class Function:
    """An operator of one's own. A subclass defines `forward` and `backward`, on arrays."""

    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *args: Any) -> None:
        """Keeps these arrays as `saved_tensors`, for `backward` to read."""
        self.saved_tensors = args

    def forward(self, *inputs: Any) -> Any:
        """Computes the outputs from the inputs. A subclass must define it."""
        raise NotImplementedError

    def backward(self, *output_grads: Any) -> Any:
        """From a gradient for each output, one for each input."""
        raise UnsupportedError("it defines no backward")

    def __call__(self, *inputs: NDArray) -> Any:
        with pause(is_training()):
            outputs = self.forward(*inputs)
        name = type(self).__name__

        def send_back(sent: list[_core.Array]) -> list[_core.Array | None]:
            try:
                gradients = self.backward(*map(wrap, sent))
            except UnsupportedError as error:
                raise UnsupportedError(f"{name} has no gradient: {error}") from None
            handles = _optional_handles(f"a gradient from {name}", gradients)
            if len(handles) != len(inputs):
                raise InvalidValueError(
                    f"{name} has {len(inputs)} inputs, but gave {len(handles)} gradients"
                )
            return handles

        given = _handles(f"an input of {name}", inputs), _handles(f"an output of {name}", outputs)
        results = [wrap(handle) for handle in _core.record_function(name, *given, send_back)]
        return results[0] if isinstance(outputs, NDArray) else tuple(results)
