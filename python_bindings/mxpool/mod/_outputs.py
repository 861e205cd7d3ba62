"""A Module's lazy outputs, stored or dropped before an update so that none holds old weights."""

from collections.abc import Sequence
from typing import Any, NoReturn

from .._errors import MXNetError
from ..metric._facts import WideOutput, facts_of
from ..nd import NDArray


class _Dropped(WideOutput):
    """An output too large to keep. It has a shape and perhaps facts, but reading it raises."""

    __slots__ = ("_shape",)

    def __init__(self, array: NDArray) -> None:
        self._shape, self.facts = array.shape, facts_of(array)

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


def settled(array: NDArray) -> NDArray:
    """Detaches a lazy result from the weights: stores it if it is small, and else drops it."""
    if isinstance(array, _Dropped) or not array.is_lazy:
        return array
    return _Dropped(array) if array._handle.is_wide else array.materialize()


def for_users(arrays: Sequence[NDArray], merge_multi_context: bool) -> list[Any]:
    """The outputs as plain arrays. Raises if one of them was dropped."""
    plain = [NDArray(each._handle) if isinstance(each, WideOutput) else each for each in arrays]
    return plain if merge_multi_context else [[each] for each in plain]
