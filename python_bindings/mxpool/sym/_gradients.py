"""What Module and a bound symbol share to take a graph's gradients."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._checks import choice
from .._errors import InvalidTypeError, InvalidValueError
from ..nd._array import GRAD_REQS, NDArray, handle_of


def requests_by_name(grad_req: Any, names: Sequence[str], default: str) -> dict[str, str]:
    """Each argument's grad_req, from one for all, a list, or a dict whose gaps `default` fills."""
    if grad_req is None or isinstance(grad_req, str):
        given = [grad_req or "null"] * len(names)
    elif isinstance(grad_req, Mapping):
        given = [grad_req.get(name, default) for name in names]
    elif isinstance(grad_req, list | tuple):
        given = list(grad_req)
    else:
        raise InvalidTypeError(f"grad_req must be text, a list or a dict, not {grad_req!r}")
    if len(given) != len(names):
        raise InvalidValueError(f"grad_req has {len(given)} entries, but the graph takes {names}")
    for request in given:
        choice("grad_req", request, GRAD_REQS)
    return dict(zip(names, given, strict=True))


class PassState(NamedTuple):
    """What a forward pass changes: the random state, and the graph's auxiliary states."""

    random: tuple[int, int]
    states: list[_core.Array]
    values: list[_core.Array]

    @staticmethod
    def of(states: list[_core.Array]) -> "PassState":
        """As they are now. Nothing is copied, since a pass gives the states new memory."""
        return PassState(_core.random_state(), states, [state.materialize() for state in states])

    def restore(self) -> None:
        _core.set_random_state(*self.random)
        _core.overwrite_all(self.states, self.values)


@contextlib.contextmanager
def drawing_again(random: tuple[int, int]) -> Iterator[None]:
    """Inside it, the random numbers are those that followed this state."""
    now = _core.random_state()
    try:
        _core.set_random_state(*random)
        yield
    finally:
        _core.set_random_state(*now)


def head_gradients(out_grads: Any, outputs: int) -> list[_core.Array | None]:
    if out_grads is None:
        return []
    given = [out_grads] if isinstance(out_grads, NDArray) else out_grads
    if not isinstance(given, list | tuple):
        raise InvalidTypeError(f"out_grads must be a list of arrays, not {type(given).__name__}")
    if len(given) > outputs:
        raise InvalidValueError(f"there are {outputs} outputs, but {len(given)} gradients for them")
    return [None if each is None else handle_of("each of out_grads", each) for each in given]
