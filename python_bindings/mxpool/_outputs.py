"""A Module's lazy outputs, stored or dropped before an update so that none holds old weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from ._errors import MXNetError
from ._executor import stored_bytes
from .nd import NDArray

_MOST_KEPT_BYTES = 16 << 20


class RowFacts(NamedTuple):
    """What the loss of a wide softmax found for each row, given a batch with these labels."""

    log_probabilities: NDArray
    ranks: NDArray
    best_classes: NDArray
    labels: Sequence[NDArray]


class WideOutput(NDArray):
    """An output as passed to metrics. Its `facts` save them another pass over the classes."""

    __slots__ = ("facts",)
    facts: RowFacts | None


class _Dropped(WideOutput):
    """An output too large to keep. It has a shape and perhaps facts, but reading it raises."""

    __slots__ = ("_shape",)

    def __init__(self, array: NDArray) -> None:
        self._shape, self._mask, self.facts = array.shape, None, facts_of(array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def __getattr__(self, name: str) -> NoReturn:
        if name != "_handle":
            raise AttributeError(name)
        raise MXNetError(
            f"update() let go of a result of shape {self._shape}, which was too large to keep "
            "once the weights had changed; read it before update()"
        )


def facts_of(array: Any) -> RowFacts | None:
    return getattr(array, "facts", None) if isinstance(array, WideOutput) else None


def settled(array: NDArray) -> NDArray:
    """Detaches a lazy result from the weights: stores it if it is small, and else drops it."""
    if isinstance(array, _Dropped) or not array._handle.is_lazy:
        return array
    return array.materialize() if stored_bytes(array) <= _MOST_KEPT_BYTES else _Dropped(array)


def for_users(arrays: Sequence[NDArray], merge_multi_context: bool) -> list[Any]:
    """The outputs as plain arrays. Raises if one of them was dropped."""
    plain = [NDArray(each._handle) if isinstance(each, WideOutput) else each for each in arrays]
    return plain if merge_multi_context else [[each] for each in plain]
